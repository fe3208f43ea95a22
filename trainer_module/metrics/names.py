"""The built-in metrics' names and ranges, for checks that must not import SciPy."""

import math
from collections.abc import Sequence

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
DETECTION = ("map", "map_50", "map_75")
SEGMENTATION = ("miou", "accuracy", "f1", "kappa")
SPREAD = ("spread",)
FRAMES = ("psnr", "ssim")

_RANGES = {
    **dict.fromkeys((*BY_OBJECTIVE.values(), "pinball", "log_loss"), (0.0, math.inf)),
    **dict.fromkeys(
        (*RANKING, *DECISIONS, *DETECTION, *SPREAD, "miou", "ap", "coverage"), (0.0, 1.0)
    ),
    **dict.fromkeys(("kappa", "ssim"), (-1.0, 1.0)),
    "r2": (-math.inf, 1.0),
    "psnr": (0.0, 10 * math.log10(255**2 * 12)),  # A perfect frame still has its rounding error.
}


def range_of(name: str) -> tuple[float, float]:
    """Returns a built-in metric's lowest and highest value, also for `ap_<class>` and the like."""
    return _RANGES.get(name) or _RANGES.get(name.partition("_")[0], (-math.inf, math.inf))


def for_classes(count: int) -> tuple[str, ...]:
    """Returns the metrics of a label with that many classes. A numeric label has 0 classes."""
    if count == 0:
        return REGRESSION
    return (RANKING if count <= 2 else ()) + DECISIONS + LOG_LOSS


def for_number(objective: str | None, quantiles: Sequence[float]) -> tuple[str, ...]:
    """Returns a numeric label's metrics. The objective's own is first, so the gate uses it."""
    bands = ("pinball", *(f"coverage_{q:g}" for q in quantiles)) if quantiles else ()
    return tuple(
        dict.fromkeys([*([BY_OBJECTIVE[objective]] if objective else bands), *REGRESSION, *bands])
    )


def for_boxes(classes: Sequence[str]) -> tuple[str, ...]:
    return (*DETECTION, *(f"ap_{name}" for name in classes))


def for_frames(horizon: int) -> tuple[str, ...]:
    return (*FRAMES, *(f"{name}_{step + 1}" for name in FRAMES for step in range(horizon)))
