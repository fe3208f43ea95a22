"""The models here are rules that read coloured patches, so the evidence has a known place."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import special

from pipeline.serving.batch.heat_maps import heat_maps
from tests import media
from trainer_module.data import arrays
from trainer_module.data.dataset import Label
from trainer_module.metrics.tags import SEPARATOR

RED, GREEN = (0.8, 0.2), (0.06, 0.9)
YES_OR_NO = {"no": 1, "yes": 1}


def picture(height=60, width=90, **patches):
    pixels = media.noise(np.random.default_rng(0), height, width)
    for name, places in patches.items():
        for x, y in places:
            across, down = (
                slice(int((c - 0.05) * n), int((c + 0.05) * n))
                for c, n in ((x, width), (y, height))
            )
            pixels[down, across] = media.COLOURS[name]
    return pixels


def evidence(rows):
    """The shares of red and of green pixels, in hundredths."""
    images = [np.asarray(Image.open(io.BytesIO(cell))) for cell in rows["image"].to_pylist()]
    return 100 * np.array([(image[..., :2] > 150).mean(axis=(0, 1)) for image in images])


def names(*values):
    return np.array([value.encode() for value in values], object)


def classifier(rows):
    yes = special.expit(100 * evidence(rows)[:, 0] - 20).astype(np.float32)  # It rounds to 1.
    return {"probabilities": np.column_stack([1 - yes, yes])}


def test_it_finds_evidence_that_an_image_has_twice_although_the_model_is_certain():
    outputs = {"prediction": names("yes"), "probabilities": np.array([[0.0, 1.0]])}
    image, label = picture(300, 400, red=[RED, GREEN]), Label(name="y", class_counts=YES_OR_NO)
    [found] = heat_maps(classifier, image, outputs, label)
    assert min(found.heat[1, 6], found.heat[7, 0]) > 0.9
    assert abs(found.heat[3:6]).max() < 0.05


def test_each_predicted_tag_has_its_own_map():
    label = Label(name="tags", class_counts={"red": 1, "green": 1}, has_tags=True)
    tags = names(SEPARATOR.join(label.classes))
    maps = heat_maps(
        lambda rows: {"probabilities": special.expit(6 * evidence(rows) - 3)},
        picture(red=[RED], green=[GREEN]),
        {"prediction": tags, "probabilities": np.array([[0.9, 0.95]])},
        label,
    )
    assert [own.target.title for own in maps] == ["green 0.95", "red 0.90"]
    assert np.array([own.peak for own in maps]) == pytest.approx(np.array([GREEN, RED]), abs=0.07)


def test_each_of_several_labels_has_its_own_map_and_a_number_s_has_a_sign():
    def predict(rows):
        red, green = evidence(rows).T
        return {"prediction_angle": -red, "probability_stop": special.expit(6 * green - 3)}

    label = Label.of_several([Label(name="angle"), Label(name="stop", class_counts=YES_OR_NO)])
    outputs = {"prediction_angle": -np.ones(1), "prediction_stop": names("yes")}
    outputs["probability_stop"] = np.array([0.95])
    angle, stop = heat_maps(predict, picture(red=[RED], green=[GREEN]), outputs, label)
    assert np.array([angle.peak, stop.peak]) == pytest.approx(np.array([RED, GREEN]), abs=0.07)
    assert (angle.heat.min(), stop.heat.max()) == (-1, 1)


def test_it_finds_evidence_in_a_fifth_band_beside_missing_values():
    def predict(rows):
        return {"prediction": np.array([np.nansum(a[..., 4]) for a in arrays.of_column(rows[0])])}

    bands = np.zeros((32, 32, 5), np.float32)
    bands[:4], bands[20:24, 8:12, 4] = np.nan, 3000
    [found] = heat_maps(predict, bands, {"prediction": np.ones(1)}, Label(name="yield"))
    assert (32 * found.peak).tolist() == [10, 22]
