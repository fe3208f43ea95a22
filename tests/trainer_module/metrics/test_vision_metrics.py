import numpy as np
import pytest
import tensorflow as tf
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics as reference

from tests.support import batch
from trainer_module.data import arrays
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.detection import AveragePrecision
from trainer_module.metrics.embedding import Spread
from trainer_module.metrics.frames import Frames
from trainer_module.metrics.segmentation import Pixels
from trainer_module.metrics.sums import Sums


def score_in_parts(metric, rows, outputs):
    scorecard = Scorecard([metric])
    parts = (
        scorecard.terms(
            rows[i : i + 7], {name: o[i : i + 7] for name, o in outputs.items()}
        ).merged()
        for i in range(0, len(rows), 7)
    )
    return scorecard.values(sum(parts, Sums.empty()).total())


def test_map_equals_pycocotools_with_crowds_and_empty_images():
    random, classes, images = np.random.default_rng(0), np.array(["a", "b", "c", "never"]), 40
    corners = random.uniform(0, 100, (images, 8, 2))
    truth = np.concatenate(
        [corners, corners + random.uniform(10, 60, corners.shape)], axis=2
    ).astype(np.float32)
    true_ids, is_crowd = random.integers(0, 3, (images, 8)), random.random((images, 8)) < 0.1
    counts = random.integers(0, 9, images)
    found = np.tile(truth, (1, 3, 1)) + random.uniform(-4, 4, (images, 24, 4))
    ids = np.where(
        random.random((images, 24)) < 0.8, np.tile(true_ids, 3), random.integers(0, 4, (images, 24))
    )
    scores = random.random((images, 24)).astype(np.float32)

    def entry(image, box, category, **more):
        bbox = [*map(float, box[:2]), *map(float, box[2:] - box[:2])]
        return {"image_id": image, "category_id": int(category), "bbox": bbox, "area": 1, **more}

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": index} for index in range(4)],
        "annotations": [
            entry(i, truth[i, j], true_ids[i, j], iscrowd=int(is_crowd[i, j]), id=1 + 8 * i + j)
            for i in range(images)
            for j in range(counts[i])
        ],
    }
    coco.createIndex()
    results = [
        entry(i, found[i, j], ids[i, j], score=scores[i, j]) for i, j in np.ndindex(ids.shape)
    ]
    theirs = COCOeval(coco, coco.loadRes(results), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()

    stored = np.dstack([truth, is_crowd]).astype(np.float32)
    rows = batch(
        boxes=[arrays.encode(stored[i, :n]) for i, n in enumerate(counts)],
        classes=[classes[true_ids[i, :n]].tolist() for i, n in enumerate(counts)],
    )
    label = Label(name="classes", class_counts=dict.fromkeys(classes.tolist(), 1))
    outputs = {"prediction": classes[ids], "boxes": found, "scores": scores}
    ours = score_in_parts(AveragePrecision(label), rows, outputs)
    assert 0.05 < ours["map"] < 0.9
    assert [ours["map"], ours["map_50"], ours["map_75"]] == pytest.approx(
        theirs.stats[:3], abs=1e-9
    )
    by_class = theirs.eval["precision"][:, :, :3, 0, -1].mean(axis=(0, 1))
    assert [ours["ap_a"], ours["ap_b"], ours["ap_c"]] == pytest.approx(by_class, abs=1e-9)
    assert np.isnan(ours["ap_never"])


def test_pixel_scores_equal_scikit_learn_s_over_known_pixels():
    random = np.random.default_rng(0)
    masks = random.choice([-1, 2, 5, 9], (10, 6, 6), p=[0.2, 0.5, 0.2, 0.1]).astype(np.int32)
    predicted = np.where(
        (random.random(masks.shape) < 0.6) & (masks > 0),
        masks,
        random.choice([2, 5, 9], masks.shape),
    )
    codes = {"a": 9, "b": 2, "c": 5}
    label = Label(name="mask", class_counts=dict.fromkeys(codes, 1), codes=codes)
    ours = score_in_parts(
        Pixels(label), batch(mask=list(map(arrays.encode, masks))), {"prediction": predicted}
    )
    known = masks[masks >= 0], predicted[masks >= 0]
    assert ours == pytest.approx(
        {
            "miou": reference.jaccard_score(*known, average="macro"),
            "accuracy": reference.accuracy_score(*known),
            "f1": reference.f1_score(*known, average="weighted"),
            "kappa": reference.cohen_kappa_score(*known),
        }
    )


def test_psnr_is_tensorflow_s_at_each_horizon():
    random = np.random.default_rng(0)
    frames = random.integers(20, 200, (9, 4, 16, 16, 3), dtype=np.uint8)
    predicted = frames[:, 1:3] + np.array([2, 20], np.uint8)[:, None, None, None]
    ours = score_in_parts(
        Frames(1, 2), batch(frames=list(map(arrays.encode, frames))), {"prediction": predicted}
    )
    expected = tf.image.psnr(frames[:, 1:3], predicted, 255).numpy().mean(axis=0)
    assert [ours["psnr_1"], ours["psnr_2"], ours["psnr"]] == pytest.approx(
        [*expected, expected.mean()], abs=1e-3
    )
    assert 1 > ours["ssim_1"] > ours["ssim_2"]


def test_spread_tells_a_collapse():
    rows = batch(n=range(8))
    assert score_in_parts(Spread(8), rows, {"embedding": np.eye(8)})["spread"] == pytest.approx(1)
    assert score_in_parts(Spread(8), rows, {"embedding": np.ones((8, 8))})[
        "spread"
    ] == pytest.approx(1 / 8, abs=1e-4)


def test_a_detector_s_threshold_lies_between_its_hits_and_its_false_boxes():
    truth = np.array([[0, 0, 9, 9, 0], [20, 20, 29, 29, 0], [40, 40, 60, 60, 1]], np.float32)
    rows = batch(boxes=[arrays.encode(truth)], y=[["cell"] * 3])
    metric = AveragePrecision(Label(name="y", class_counts={"cell": 2}))

    def threshold(*found):
        outputs = {
            "prediction": np.full((1, len(found)), b"cell", object),
            "boxes": truth[None, [box for box, _ in found], :4],
            "scores": np.array([[score for _, score in found]]),
        }
        return metric.best_threshold([(rows, outputs)])

    # The boxes in the crowd count for nothing, and a second box on one object is false.
    crowd = [(2, 0.8)] * 5
    assert threshold((0, 0.9), *crowd, (1, 0.6), (0, 0.4)) == pytest.approx(0.5, abs=0.002)
    assert threshold(*crowd) is None
