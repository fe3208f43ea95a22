"""`adopt` on ONNX files in the forms that PyTorch and skl2onnx write, and on unfit ones."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

from headrace_common.errors import ConfigError, SettingError
from tests.outside_models import Trial, onnx_churn, write_onnx
from tests.support import customers
from trainer_module.export.outside.pixels import SCALINGS, Pixels
from trainer_module.export.runtime import RefusedInputError

NUMBERS = ["spend", "visits", "churn"]
LIKE_SKL2ONNX = """
(float[n, 1] spend, string[n, 1] plan) => (string[n] label, seq(map(string, float)) chances) {
    pro = ai.onnx.ml.LabelEncoder<keys_strings=["pro"], values_floats=[1.0]>(plan)
    x = Concat<axis=1>(spend, pro)
    label, p = ai.onnx.ml.LinearClassifier<classlabels_strings=["yes", "no"], intercepts=[0.0, 0.0],
        coefficients=[3.0, 2.0, 0.0, 0.0], post_transform="SOFTMAX">(x)
    chances = ai.onnx.ml.ZipMap<classlabels_strings=["yes", "no"]>(p)
}"""


def sigmoid(values):
    return pytest.approx(list(1 / (1 + np.exp(-values))), abs=1e-5)


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path, customers()[NUMBERS])


def test_one_input_gets_the_columns_in_order_but_no_identifier(tmp_path):
    table = customers().assign(id=range(600))[["id", *NUMBERS]]
    trial = Trial(tmp_path, table, id={"is_hidden": True})
    onnx_churn(trial.model)
    assert list(trial.adopt()["probabilities"][:, 1]) == sigmoid(3 * table["spend"])
    assert "in the data's order: spend, visits" in trial.adopted.notes[0]


def test_a_zip_map_gives_the_order_of_its_classes(tmp_path):
    table = (trial := Trial(tmp_path)).table
    write_onnx(trial.model, LIKE_SKL2ONNX)
    expected = sigmoid(3 * table["spend"] + 2 * (table["plan"] == "pro"))
    assert list(trial.adopt()["probabilities"][:, 1]) == expected


def test_a_fixed_batch_size_takes_any_number_of_rows(trial):
    write_onnx(trial.model, "(float[7, 2] x) => (float[7] y) { y = MatMul(x, w) }", w=[3, 0])
    assert list(trial.adopt()["probabilities"][:, 1]) == sigmoid(3 * trial.table["spend"])


def test_a_model_of_doubles_gets_numbers_unrounded(tmp_path):
    values = 1e6 + np.arange(30) / 1000
    trial = Trial(tmp_path, pd.DataFrame({"x": values, "y": values}))
    write_onnx(trial.model, "(double[n] x) => (double[n] y) { y = Identity(x) }")
    assert trial.adopt()["prediction"].tolist() == values.tolist()


def test_a_row_that_the_model_answers_with_nan_is_refused(trial):
    onnx_churn(trial.model)
    trial.adopt()
    with pytest.raises(RefusedInputError, match="NaN or infinity for a row .* no value in spend"):
        trial.served.predict(pa.record_batch({"spend": [1, None], "visits": [1.0, 2]}))


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }", "takes 3 values a row, .* has 2"),
        (
            "(float[n, 2] x) => (float[n, 4] y) { y = Concat<axis=1>(x, x) }",
            '"y" has 4 values for each row, but the label "churn" has 2 classes',
        ),
        (
            "(float[n, 2] x) => (float y) { y = ReduceSum<keepdims=0>(x) }",
            "and not one result a row",
        ),
        (
            "(float[n] spend, float[n] visit) => (float[n] y) { y = Add(spend, visit) }",
            'no column for .* "visit" .* Did you mean "visits"',
        ),
        ("(float[2] x) => (float[2] y) { y = Relu(x) }", "Export it with an axis for rows"),
        ("(float[n] churn) => (float[n] y) { y = Relu(churn) }", '"churn", which is the label'),
        (
            "(int64[n] spend) => (float[n] y) { y = Cast<to=1>(spend) }",
            '"spend" is .* in a row, but the model takes it as int64',
        ),
        (
            "(float[n] spend) => (float[n] y) { mean = ReduceMean(spend) y = Sub(spend, mean) }",
            "another prediction alone than in a batch",
        ),
        ("(float[n] spend) => (float[n] y) { y = Unheard(spend) }", "does not load: .*Unheard"),
    ],
)
def test_an_unfit_model_is_told_the_cause(trial, graph, cause):
    write_onnx(trial.model, graph)
    with pytest.raises(ConfigError, match=cause):
        trial.adopt()


def test_words_are_not_given_to_a_model_of_numbers(tmp_path):
    trial = Trial(tmp_path, customers()[["spend", "plan", "churn"]])
    onnx_churn(trial.model)
    with pytest.raises(ConfigError, match='"plan" is "[a-z]+" in a row, but .* takes a number'):
        trial.adopt()


def png(pixels):
    Image.fromarray(np.uint8(pixels)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_an_image_model_must_state_its_scaling(tmp_path):
    images = [png(np.full((9, 7, 3), level)) for level in (51, 204)]
    table = pd.DataFrame({"image": images * 12, "label": ["dark", "light"] * 12})
    trial = Trial(tmp_path, table, image={"type": "image", "dtype": None})
    graph = """(float[n, 3, 4, 4] x) => (float[n] y) {
        flat = Flatten(x) mean = MatMul(flat, w) y = Sub(mean, half) }"""
    write_onnx(trial.model, graph, w=[1 / 48] * 48, half=0.5)
    with pytest.raises(SettingError, match="signature.pixels: .* 50% with 0..255, 100% with 0..1"):
        trial.adopt()
    assert list(trial.adopt(pixels="0..1")["probabilities"][:2, 1]) == sigmoid(np.r_[-0.3, 0.3])


@pytest.mark.parametrize("crop", [None, 0.8])
def test_pixels_are_those_of_pillow(crop):
    given = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    resized = Image.fromarray(given).resize((30, 20) if crop else (16, 16), Image.BILINEAR)
    expected = np.asarray(resized)[2:18, 7:23] if crop else np.asarray(resized)
    scaling = SCALINGS["imagenet"]
    pixels = Pixels(size=(16, 16), channels="rgb", channels_first=True, scaling=scaling, crop=crop)
    found = pixels.of(np.array([png(given)], object))[0].transpose(1, 2, 0)
    assert 255 * (found * scaling.std + scaling.mean) == pytest.approx(expected, abs=1.01)
