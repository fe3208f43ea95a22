"""The built-in metrics' names, for checks that must not import SciPy."""

REGRESSION = ("rmse", "mae", "r2")
RANKING = ("auc", "pr_auc")
DECISIONS = ("accuracy", "precision", "recall", "f1")
LOG_LOSS = ("log_loss",)


def for_classes(count: int) -> tuple[str, ...]:
    """The names for a label with that many classes; a numeric label has none."""
    if count == 0:
        return REGRESSION
    return (RANKING if count <= 2 else ()) + DECISIONS + LOG_LOSS
