import numpy as np

from pipeline.evaluation.gate.prediction_mix import mix_of
from pipeline.evaluation.monitoring.prediction_drift import drift_in
from trainer_module.data.dataset import Label

LABEL = Label(name="label", class_counts={"cat": 1, "dog": 1})


def notes(then, now):
    mixes = (mix_of(own, LABEL, len(own["prediction"])) for own in (then, now))
    return " ".join(n for n in drift_in(*mixes, LABEL.classes, "the test") if isinstance(n, str))


def test_the_mix_and_the_embedding_drift_only_beyond_chance():
    random = np.random.default_rng(0)

    def outputs(count, cats=0.5, shift=0):
        names = np.where(random.random(count) < cats, "cat", "dog").astype(object)
        return {"prediction": names, "embedding": random.normal(shift, 1, (count, 16))}

    assert sum(bool(notes(outputs(30), outputs(200))) for _ in range(100)) < 5
    assert "mix of predicted classes" in notes(outputs(100), outputs(200, cats=0.95))
    assert notes(outputs(100), outputs(200, shift=1)).startswith("The embeddings show drift")


def test_a_detector_that_stops_finding_objects_is_noted():
    def outputs(score):
        names, scores = np.array([["cat", "dog", ""]] * 100, object), [[score, score, 0]] * 100
        return {"prediction": names, "scores": np.array(scores), "boxes": np.zeros((100, 12))}

    assert not notes(outputs(0.9), outputs(0.7))
    assert "about 0.2 objects in an image, against 1.8" in notes(outputs(0.9), outputs(0.1))
