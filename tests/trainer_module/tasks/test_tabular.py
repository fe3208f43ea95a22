import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.support import TINY_TASK, Project, batch, customers
from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.export.served import ServedModel
from trainer_module.tasks.tabular.datetimes import datetime_parts
from trainer_module.tasks.tabular.model import NumberEmbedding
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.tasks.tabular.task import TabularTask


def task_for(class_counts, **settings):
    dataset = Dataset(
        columns=[Column(name="y", type="category", role="label")],
        label=Label(name="y", class_counts=class_counts),
    )
    return TabularTask(TabularSettings(**settings), dataset)


def test_dollars_are_regressed_in_their_own_unit(tmp_path):
    table = customers()
    table["churn"] = [f"${value:,.2f}" for value in 50_000 + 9_000 * table["spend"]]
    project = Project(tmp_path, table[["spend", "visits", "churn"]])
    result = project.run("train.steps=150", "data.known_in_advance=[spend]")
    assert result.metrics["rmse"] < 2_000
    outputs = ServedModel(result.model_dir).predict(batch(spend=[1.0], visits=[3.0]))
    assert outputs == {"prediction": pytest.approx([59_000], rel=0.05)}


@pytest.mark.slow
def test_three_classes_are_learned_from_text_alone(tmp_path):
    random = np.random.default_rng(0)
    kinds = random.choice(["Adelie", "Gentoo", "Chinstrap"], 600)
    filler = [" ".join(random.choice(list("abcdefghijk"), 5)) for _ in kinds]
    notes = [f"{words},\n{kind[::-1].upper()}!" for words, kind in zip(filler, kinds, strict=True)]
    result = Project(tmp_path, pd.DataFrame({"note": notes, "churn": kinds})).run()
    assert result.metrics["accuracy"] > 0.95
    outputs = ServedModel(result.model_dir).predict(batch(note=["an ooTneG", "unseen words"]))
    assert outputs["prediction"][0] == b"Gentoo"
    assert outputs["probabilities"].sum(axis=1) == pytest.approx([1, 1])


def test_a_rare_class_gets_a_threshold_that_is_served(tmp_path):
    table = customers(3000)
    noise = np.random.default_rng(5).logistic(size=len(table))
    table["churn"] = (1.5 * table["spend"] + noise > 4).astype(int)
    result = Project(tmp_path, table, task=TINY_TASK).run()
    model = ServedModel(result.model_dir)
    threshold = model.description.calibration["threshold"]
    outputs = model.predict(
        batch(spend=np.linspace(-2, 3, 200), plan=["pro"] * 200, visits=[1.0] * 200)
    )
    is_positive = outputs["probabilities"][:, 1] >= threshold
    assert threshold < 0.4
    assert 0 < is_positive.sum() < 200
    assert ((outputs["prediction"] == b"1") == is_positive).all()
    assert result.metrics["recall"] > 0


def test_a_model_of_noise_is_rejected(tmp_path):
    table = customers().assign(churn=customers(seed=9)["churn"])
    project = Project(tmp_path, table)
    assert project.run().verdict == "rejected"
    assert "does not clearly beat the constant predictor" in project.last.reasons[0]
    assert project.registry.live() is None


def test_class_and_sample_weights_scale_the_loss():
    rows = {"label": tf.constant([0, 1], tf.int64), "weight": tf.constant([1.0, 3.0])}

    def losses(**settings):
        return task_for({"a": 90, "b": 10}, **settings).loss(
            rows, tf.zeros((2, 2))
        ).numpy() / np.log(2)

    assert losses() == pytest.approx([1, 3])
    assert losses(class_weights={"b": 2}) == pytest.approx([1, 6])
    assert losses(class_weights="balanced") == pytest.approx([100 / 180, 15])


@pytest.mark.parametrize(
    ("counts", "positive"),
    [({"no": 1, "yes": 9}, "yes"), ({"0": 1, "1": 9}, "1"), ({"fraud": 1, "ok": 9}, "fraud")],
)
def test_the_positive_class_is_the_affirmative_or_the_rarer_one(counts, positive):
    assert task_for(counts).positive == positive


def test_another_model_s_probabilities_are_put_in_our_order():
    theirs = task_for({"c": 1, "a": 1}).dataset
    outputs = task_for({"a": 1, "b": 1, "c": 1}).comparable(
        {"probabilities": np.array([[0.2, 0.8]])}, theirs
    )
    assert outputs["probabilities"].tolist() == [[0.8, 0, 0.2]]


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_a_number_is_embedded_as_its_lines_plus_the_pieces_that_it_fills(rows):
    random, layer = np.random.default_rng(0), NumberEmbedding(count=2, bins=5, size=4)
    layer.pieces.assign(random.normal(size=(2, 5, 4)))
    rank, scaled, missing = random.random((3, rows, 2), np.float32)
    pieces = np.tile(np.float32([3, 9]), (rows, 1))
    filled = np.clip((rank * [3, 5])[..., None] - np.arange(5), 0, 1) - 0.5
    plain = np.stack([3 * (rank - 0.5), scaled, missing], axis=-1)
    expected = np.einsum("rnb,nbs->rns", plain, layer.lines.numpy())
    expected += np.einsum("rnb,nbs->rns", filled, layer.pieces.numpy())
    assert layer(rank, pieces, scaled, missing).numpy() == pytest.approx(expected, abs=1e-5)


def test_calendar_parts_equal_pandas():
    times = pd.date_range("1899-12-25", "2101-03-05", periods=500).floor("min")
    days, month, day, weekday, hour = datetime_parts(tf.constant([*times.astype(str), "", "soon"]))
    assert days[:-2].numpy() == pytest.approx(
        (times - pd.Timestamp(0)) / pd.Timedelta(days=1), abs=0.01
    )
    for ours, theirs in ((month, times.month), (day, times.day), (weekday, times.weekday)):
        assert ours[:-2].numpy().tolist() == theirs.tolist()
    assert hour[:-2].numpy() == pytest.approx(times.hour + times.minute / 60, abs=1e-4)
    assert np.isnan(days[-2:]).all()
