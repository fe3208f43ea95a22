"""How a model behaved on test rows, for `explain`, the report and `monitor`."""

from headrace_common.base_models import Record

REFERENCE_FILE = "reference.json"


class Importance(Record):
    column: str
    importance: float
    """By how much the metric gets worse when the column's values are shuffled among the rows."""
    loss: float
    """By how much the mean loss of a row then rises."""


class Reference(Record):
    metric: str = ""
    score: float | None = None
    """The metric on the sampled rows, before any column is shuffled."""
    rows: int = 0
    columns: list[Importance] = []
    """Each column's importance, the most important first."""
    predictions: list[float] = []
    """The percentiles of the predicted number, or of one class's probability."""
    predictions_by_label: dict[str, list[float]] = {}
    """The same for each label, if there are several."""

    def percentiles_of(self, label: str) -> list[float]:
        """Returns the percentiles of one label's predictions, whether or not there are several."""
        return self.predictions_by_label.get(label, self.predictions)
