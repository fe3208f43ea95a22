"""How a model behaved on test rows, for `explain`, the report and `monitor`."""

from headrace_common.base_models import Record

REFERENCE_FILE = "reference.json"


class Importance(Record):
    column: str
    importance: float
    """By how much the metric gets worse when the column's values are shuffled among the rows."""
    loss: float
    """By how much the mean loss of a row then rises."""


class PredictionMix(Record):
    """What a model predicts for some images, on average."""

    rows: int
    amounts: list[float] = []
    """For each class: its share of the images or of the pixels, or its boxes in an image."""
    centre: list[float] = []
    """The mean of the embeddings, if the model returns any."""
    variance: float = 0
    """The embeddings' mean squared distance from their centre."""


class Correction(Record):
    """How far off a metric's estimate is on the test split."""

    shift: float
    """The true score minus the estimate."""
    variance: float
    """The variance that chance in the test split's labels gives the shift."""


class Calibration(Record):
    """What the monitor needs to estimate a classifier's scores. It changes no served output."""

    slope: float
    """The factor for the logarithms of the probabilities, which is 1 over a temperature."""
    offsets: list[float]
    """What is then added for each class. It undoes class weights that the model has left in."""
    positive: int | None
    """The position of the positive class, if there are two."""
    corrections: dict[str, Correction] = {}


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
    mix: PredictionMix | None = None
    """Set for a model of images."""
    calibration: Calibration | None = None
    """Set for a classifier of one label, if its test split is large enough."""

    def percentiles_of(self, label: str) -> list[float]:
        """Returns the percentiles of one label's predictions, whether or not there are several."""
        return self.predictions_by_label.get(label, self.predictions)
