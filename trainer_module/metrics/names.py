"""The built-in metrics' names and ranges, for checks that must not import SciPy."""

import math
from collections.abc import Collection, Sequence
from typing import Literal

Objective = Literal["squared", "absolute", "log", "poisson", "tweedie"]
NON_NEGATIVE = ("log", "poisson", "tweedie")

REGRESSION = ("rmse", "mae", "r2")
BY_OBJECTIVE = {
    "squared": "rmse",
    "absolute": "mae",
    "log": "rmsle",
    "poisson": "poisson_deviance",
    "tweedie": "tweedie_deviance",
}
RANKING = ("auc", "pr_auc")
DECISIONS = ("accuracy", "precision", "recall", "f1")
LOG_LOSS = ("log_loss",)
TAG_DECISIONS = ("micro_f1", "macro_f1", "precision", "recall", "exact_match")
NORMALISED_ERROR = "nrmse"
COST, TOP_1_ACCURACY = "cost", "top_1_accuracy"
SAVINGS = "savings"
"""The score of each tag where there are costs."""
THRESHOLD = "threshold"
SCORE_THRESHOLD = "score_threshold"  # A detector's. It is stored beside the graph, not in it.
"""The name of a model's threshold among its constants. That of a label or a tag starts with it."""
INTERVAL = ("coverage", "strict_coverage", "interval_width")
DETECTION = ("map", "map_50", "map_75")
SEGMENTATION = ("miou", "accuracy", "f1", "kappa")
SPREAD = ("spread",)
FRAMES = ("psnr", "ssim")

_RANGES = {
    COST: (0.0, math.inf),
    TOP_1_ACCURACY: (0.0, 1.0),
    **dict.fromkeys(
        (*BY_OBJECTIVE.values(), "pinball", "log_loss", "nrmse", INTERVAL[2]), (0.0, math.inf)
    ),
    **dict.fromkeys(
        (*RANKING, *DECISIONS, *TAG_DECISIONS, *DETECTION, *SPREAD, "miou", "ap", *INTERVAL[:2]),
        (0.0, 1.0),
    ),
    **dict.fromkeys(("kappa", "ssim"), (-1.0, 1.0)),
    "r2": (-math.inf, 1.0),
    "psnr": (0.0, 10 * math.log10(255**2 * 12)),  # A perfect frame still has its rounding error.
}


def range_of(name: str) -> tuple[float, float]:
    """Returns a built-in metric's lowest and highest value, also for `ap_<class>` and the like."""
    known = (own for own in _RANGES if name.startswith(output_name(own, "")))
    return _RANGES.get(name) or _RANGES.get(next(known, ""), (-math.inf, math.inf))


def output_name(name: str, label: str) -> str:
    """Returns what an output, a score or a constant is called for one of several labels or tags."""
    return f"{name}_{label}"


def is_cost(name: str) -> bool:
    """Returns whether this is the metric `cost`, or that of one of several labels."""
    return name == COST or name.startswith(output_name(COST, ""))


def without_decision(metric: str, known: Sequence[str]) -> str:
    """Returns the metric or, in place of `cost`, the known one that judges the probabilities."""
    steady = (name for name in (RANKING[0], TOP_1_ACCURACY, *LOG_LOSS) if name in known)
    return next(steady, metric) if metric == COST else metric


def for_classes(count: int, has_costs: bool = False) -> tuple[str, ...]:
    """Returns the metrics of a label with that many classes. A numeric label has 0 classes."""
    if count == 0:
        return REGRESSION
    usual = (RANKING if count <= 2 else ()) + DECISIONS + LOG_LOSS
    return (COST, *usual, *[TOP_1_ACCURACY] * (count > 2)) if has_costs else usual


def for_number(objective: str | None, quantiles: Sequence[float]) -> tuple[str, ...]:
    """Returns a numeric label's metrics. The objective's own is first, so the gate uses it."""
    each = [f"coverage_{q:g}" for q in quantiles]
    bands = ("pinball", *(INTERVAL if quantiles[1:] else ()), *each) if quantiles else ()
    return tuple(
        dict.fromkeys([*([BY_OBJECTIVE[objective]] if objective else bands), *REGRESSION, *bands])
    )


def coverages(names: Collection[str]) -> list[str]:
    """Returns those of the names that are the coverage of an interval, as `coverage_angle` is."""
    return [name for name in names if f"strict_{name}" in names]


def ranking_problem(name: str, quantiles: Sequence[float]) -> str | None:
    """Says why this metric cannot tell which of two models is better, if it cannot."""
    if quantiles and name.startswith(INTERVAL):
        return (
            f'"{name}" cannot rank models, because an interval can be too wide or too narrow. '
            "Use pinball, which weighs both faults."
        )
    return None


def over_labels(classes: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Returns the metrics that are averaged over several labels, given the classes of each."""
    if all(classes):
        return ("auc", "f1", "log_loss")
    return (NORMALISED_ERROR,) if any(classes) else (NORMALISED_ERROR, "r2")


def guarded(first: str) -> tuple[str, ...]:
    """Returns the metrics by which the gate checks one of several labels, given its first."""
    # Neither a ranking nor the quantiles say whether `prediction` itself is good. A cost does not
    # say whether the ranking is.
    second = {"auc": "f1", "pinball": "rmse", COST: "auc"}
    return (first, second[first]) if first in second else (first,)


def with_cost(means: Sequence[str]) -> tuple[str, ...]:
    """Adds `cost` to the means over several labels. It is first, unless one of them is a number."""
    return (*means, COST) if NORMALISED_ERROR in means else (COST, *means)


def for_boxes(classes: Sequence[str]) -> tuple[str, ...]:
    return (*DETECTION, *(f"ap_{name}" for name in classes))


def for_frames(horizon: int) -> tuple[str, ...]:
    return (*FRAMES, *(f"{name}_{step + 1}" for name in FRAMES for step in range(horizon)))
