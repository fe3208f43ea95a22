"""The metrics that an EvalConfig's thresholds may name, as TFMA and Keras define them.

They work on the model's probabilities, as TFMA does, and so do not depend on `task.threshold`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_EPSILON = 1e-7  # Keras's.


class Formula(NamedTuple):
    """A metric of two sums. `terms` gives what a row adds to each, from its truth and answer."""

    terms: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | int]]
    value: Callable[[float, float], float] = np.divide


def _count(total: float, _: float) -> float:
    return total


OF_DECISIONS = {
    "binary_accuracy": Formula(lambda t, p: (1 - abs(t - p), 1)),
    "precision": Formula(lambda t, p: (t * p, p), lambda hits, said: hits / said if said else 0),
    "recall": Formula(lambda t, p: (t * p, t)),
    "specificity": Formula(lambda t, p: ((1 - t) * (1 - p), 1 - t)),
    "fall_out": Formula(lambda t, p: ((1 - t) * p, 1 - t)),
    "miss_rate": Formula(lambda t, p: (t * (1 - p), t)),
    "f1_score": Formula(lambda t, p: (2 * t * p, t + p)),
    "true_positives": Formula(lambda t, p: (t * p, 1), _count),
    "false_positives": Formula(lambda t, p: ((1 - t) * p, 1), _count),
    "true_negatives": Formula(lambda t, p: ((1 - t) * (1 - p), 1), _count),
    "false_negatives": Formula(lambda t, p: (t * (1 - p), 1), _count),
}
"""Here the truth and the answer are 1 for the positive class, and else 0."""
OF_NUMBERS = {
    "mean_squared_error": Formula(lambda t, p: ((t - p) ** 2, 1)),
    "root_mean_squared_error": Formula(lambda t, p: ((t - p) ** 2, 1), lambda a, b: (a / b) ** 0.5),
    "mean_absolute_error": Formula(lambda t, p: (abs(t - p), 1)),
    "mean_absolute_percentage_error": Formula(
        lambda t, p: (100 * abs(t - p) / np.maximum(abs(t), _EPSILON), 1)
    ),
    "mean_squared_logarithmic_error": Formula(
        lambda t, p: ((np.log1p(np.maximum(t, 0)) - np.log1p(np.maximum(p, 0))) ** 2, 1)
    ),
    "mean_label": Formula(lambda t, p: (t, 1)),
    "mean_prediction": Formula(lambda t, p: (p, 1)),
    "calibration": Formula(lambda t, p: (p, t)),
}
"""With classes, the answer is the positive class's probability."""
OF_RANKS = ("auc", "auc_precision_recall")
_OF_ALL_CLASSES = ("top_k_categorical_accuracy", "categorical_crossentropy")
COUNTS = dict.fromkeys(
    ("example_count", "weighted_example_count"), Formula(lambda t, p: (np.ones(len(t)), 1), _count)
)
_SYNONYMS = {
    "top_k_categorical_accuracy": ("sparse_top_k_categorical_accuracy",),
    "accuracy": ("acc", "categorical_accuracy", "sparse_categorical_accuracy"),
    "categorical_crossentropy": (
        "sparse_categorical_crossentropy",
        "binary_crossentropy",
    ),
    "precision": ("ppv",),
    "recall": ("tpr",),
    "specificity": ("tnr",),
    "fall_out": ("fpr",),
    "miss_rate": ("fnr",),
    "true_positives": ("tp",),
    "false_positives": ("fp",),
    "true_negatives": ("tn",),
    "false_negatives": ("fn",),
    "mean_squared_error": ("mse",),
    "root_mean_squared_error": ("rmse",),
    "mean_absolute_error": ("mae",),
    "mean_absolute_percentage_error": ("mape",),
    "mean_squared_logarithmic_error": ("msle",),
}
KINDS = (
    *OF_RANKS,
    *OF_DECISIONS,
    *OF_NUMBERS,
    *_OF_ALL_CLASSES,
    *COUNTS,
    "accuracy",
    "r2_score",
)


def kind_named(name: str) -> str | None:
    """Returns the entry of `KINDS` for a name such as `BinaryAccuracy` or `binary_accuracy`."""
    plain = name.lower().replace("_", "")
    fitting = (k for k in KINDS for n in (k, *_SYNONYMS.get(k, ())) if n.replace("_", "") == plain)
    return next(fitting, None)


@dataclass(frozen=True)
class Measure:
    """One of TFMA's metrics, with its options."""

    name: str
    """What the user calls it. Measures with different options have different names."""
    kind: str
    cut: float = 0.5
    """The probability above which a row counts as positive."""
    class_id: int | None = None
    top_k: int = 1

    def problem_with(self, classes: Sequence[str]) -> str | None:
        """Returns why a label with these classes has no such metric, or None if it has."""
        if self.kind in COUNTS:
            return None
        if not classes:
            is_fit = self.kind in (*OF_NUMBERS, "r2_score") and self.class_id is None
            return None if is_fit else "needs classes, but the label is a number"
        if self.kind == "r2_score":
            return "needs a number, but the label has classes"
        if self.class_id is not None:
            if self.kind in (*_OF_ALL_CLASSES, "accuracy"):
                return "covers all classes, and cannot be limited to one"
            is_numbered = all(name.isdigit() for name in classes) and "0" in classes
            if not (str(self.class_id) in classes if is_numbered else len(classes) == 2):
                return "names a class by its id, which needs a label that has that id, from 0 up"
        return None

    def is_pooled(self, classes: Sequence[str]) -> bool:
        """Whether a metric of two classes meets more. TFMA then counts each row once for each."""
        is_binary = self.kind in (*OF_RANKS, *OF_DECISIONS, *OF_NUMBERS)
        return is_binary and self.class_id is None and len(classes) > 2
