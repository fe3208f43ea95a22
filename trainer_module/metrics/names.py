"""The built-in metrics' names, for checks that must not import SciPy."""

from collections.abc import Sequence

REGRESSION = ("rmse", "mae", "r2")
RANKING = ("auc", "pr_auc")
DECISIONS = ("accuracy", "precision", "recall", "f1")
LOG_LOSS = ("log_loss",)
DETECTION = ("map", "map_50", "map_75")
SEGMENTATION = ("miou", "accuracy", "f1", "kappa")
SPREAD = ("spread",)
FRAMES = ("psnr", "ssim")


def for_classes(count: int) -> tuple[str, ...]:
    """The names for a label with that many classes; a numeric label has none."""
    if count == 0:
        return REGRESSION
    return (RANKING if count <= 2 else ()) + DECISIONS + LOG_LOSS


def for_boxes(classes: Sequence[str]) -> tuple[str, ...]:
    return (*DETECTION, *(f"ap_{name}" for name in classes))


def for_frames(horizon: int) -> tuple[str, ...]:
    return (*FRAMES, *(f"{name}_{step + 1}" for name in FRAMES for step in range(horizon)))
