"""COCO's mean average precision, for boxes of every area and 100 detections an image."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from trainer_module.data import arrays
from trainer_module.data.dataset import Label
from trainer_module.metrics import names
from trainer_module.metrics.base import ClassScores, Outputs, SparseMetric
from trainer_module.metrics.charts import Chart, Series
from trainer_module.metrics.classification import class_ids
from trainer_module.metrics.sums import Totals

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MISS, _HIT, _IGNORED = range(3)
_PLACES = 3 ** np.arange(len(_OVERLAPS))
_OUTCOMES = 3 ** len(_OVERLAPS)
_SCORES = 2**30  # A float32 from 0 to 1, read as an integer, is below this and keeps its order.
_MOST_CURVES = 8
_THRESHOLDS = np.arange(1000) / 1000


class AveragePrecision(SparseMetric):
    """Mean average precision, from sums that record every match exactly.

    Each class has a column that counts its true boxes, and then one for each score and each
    combination of outcomes at the ten IoU thresholds.
    """

    _CLASS_WIDTH = 1 + _SCORES * _OUTCOMES

    def __init__(self, label: Label) -> None:
        self._label = label
        self.names = names.for_boxes(label.classes)
        self.width = len(label.classes) * self._CLASS_WIDTH

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        truths = zip(arrays.of_column(rows["boxes"]), rows[self._label.name], strict=True)
        by_row = [
            self._columns(boxes, classes.values, {name: o[index] for name, o in outputs.items()})
            for index, (boxes, classes) in enumerate(truths)
        ]
        places = np.repeat(np.arange(len(rows)), [len(columns) for columns in by_row])
        entries = (np.ones(len(places)), (places, np.concatenate(by_row)))
        return sparse.coo_array(entries, shape=(len(rows), self.width))

    def values_of(self, totals: Totals) -> Sequence[float]:
        by_class = self._precisions(totals).mean(axis=2)
        present = by_class[~np.isnan(by_class[:, 0])]
        by_overlap = present.sum(axis=0) / len(present)
        return [by_overlap.mean(), by_overlap[0], by_overlap[5], *by_class.mean(axis=1)]

    def by_class(self, totals: Totals) -> ClassScores:
        starts = range(0, self.width, self._CLASS_WIDTH)
        boxes = np.array([totals.part(start, 1).values.sum() for start in starts])
        scores = self._precisions(totals).mean(axis=(1, 2))
        return ClassScores("ap", self._label.classes, scores, boxes)

    def charts(self, totals: Totals) -> Sequence[Chart]:
        curves = zip(self._label.classes, self._precisions(totals)[:, 0], strict=True)
        series = [
            Series(name=name, x=_RECALLS.tolist(), y=curve.tolist())
            for name, curve in curves
            if not np.isnan(curve[0])
        ]
        title = "Precision at an overlap of 0.5"
        return [Chart(title=title, x_label="Recall", series=series[:_MOST_CURVES])]

    def best_threshold(self, scored: Iterable[tuple[pa.RecordBatch, Outputs]]) -> float | None:
        """Returns the least score to keep for the best F1 over all boxes, at an IoU of 0.5.

        Of equally good thresholds it takes the middle one. It returns None if no box is right.
        """
        truths, counts = 0, np.zeros((3, len(_THRESHOLDS)))
        for rows, outputs in scored:
            cells = self.terms(rows, outputs).tocoo().col.astype(np.int64) % self._CLASS_WIDTH
            truths += int((cells == 0).sum())
            bits, outcomes = np.divmod(cells[cells > 0] - 1, _OUTCOMES)
            scores = bits.astype(np.int32).view(np.float32)
            np.add.at(counts, (outcomes % 3, np.searchsorted(_THRESHOLDS, scores, "right") - 1), 1)
        kept = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
        if not kept[_HIT, 0]:
            return None
        f1 = 2 * kept[_HIT] / (truths + kept[_HIT] + kept[_MISS])
        best = np.flatnonzero(f1 == f1.max())
        return float(_THRESHOLDS[best[len(best) // 2]])

    def _columns(self, truth: np.ndarray, classes: pa.Array, found: Outputs) -> np.ndarray:
        true_ids = class_ids(classes, self._label.classes).astype(np.int64)
        ids = class_ids(found["prediction"], self._label.classes).astype(np.int64)
        scores = np.clip(np.nan_to_num(found["scores"]), 0, 1).astype(np.float32)
        order = np.argsort(-scores, kind="stable")
        order = order[ids[order] < len(self._label.classes)][:100]
        is_crowd = truth[:, 4] > 0
        overlaps = _overlaps(found["boxes"][order], truth[:, :4], is_crowd)
        outcomes = _match(overlaps * (ids[order, None] == true_ids), is_crowd) @ _PLACES
        cells = 1 + scores[order].view(np.int32).astype(np.int64) * _OUTCOMES + outcomes
        counted = true_ids[~is_crowd] * self._CLASS_WIDTH
        return np.concatenate([counted, ids[order] * self._CLASS_WIDTH + cells])

    def _precisions(self, totals: Totals) -> np.ndarray:
        """Returns precision by class, IoU threshold and recall; NaN if a class has no true box."""
        precisions = np.full((len(self._label.classes), len(_OVERLAPS), len(_RECALLS)), np.nan)
        for index, own in enumerate(precisions):
            start = index * self._CLASS_WIDTH
            if (truths := totals.part(start, 1).values.sum()) < 1e-9:
                continue
            cells, counts = totals.part(start + 1, self._CLASS_WIDTH - 1)
            outcomes = cells[::-1] % _OUTCOMES // _PLACES[:, None] % 3
            hits, misses = ((counts[::-1] * (outcomes == o)).cumsum(axis=1) for o in (_HIT, _MISS))
            precision = np.pad(hits / np.maximum(hits + misses, 1e-9), [(0, 0), (0, 1)])
            best_from = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            own[:] = [
                best[np.searchsorted(found / truths, _RECALLS)]
                for best, found in zip(best_from, hits, strict=True)
            ]
        return precisions


def from_score(outputs: Outputs, least: float) -> Outputs:
    """Returns a detector's outputs with "" as the class of each box that scores below `least`."""
    is_kept = outputs["scores"].astype(np.float64) >= least
    return outputs | {"prediction": np.where(is_kept, outputs["prediction"], b"")}


def _overlaps(found: np.ndarray, truth: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
    """Returns intersection over union. With a crowd, it divides by the detection's area."""
    found, truth = found.astype(np.float64)[:, None], truth.astype(np.float64)
    sides = np.minimum(found[..., 2:], truth[:, 2:]) - np.maximum(found[..., :2], truth[:, :2])
    shared = np.maximum(sides, 0).prod(axis=-1)
    own, other = ((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (found, truth))
    return shared / np.maximum(np.where(is_crowd, own, own + other - shared), 1e-12)


def _match(overlaps: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
    """Matches each detection, best score first, to the free true box that it overlaps most."""
    outcomes = np.full((len(overlaps), len(_OVERLAPS)), _MISS)
    is_free = np.tile(~is_crowd, (len(_OVERLAPS), 1))
    for index in np.flatnonzero((overlaps >= _OVERLAPS[0]).any(axis=1)):
        is_near = overlaps[index] >= _OVERLAPS[:, None]
        open_overlaps = overlaps[index] * (is_near & is_free)
        is_hit = open_overlaps.any(axis=1)
        is_free[is_hit, open_overlaps.argmax(axis=1)[is_hit]] = False
        outcomes[index] = np.select([is_hit, (is_near & is_crowd).any(axis=1)], [_HIT, _IGNORED])
    return outcomes
