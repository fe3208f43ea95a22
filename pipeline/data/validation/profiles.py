"""A profile is a small summary of one span, for comparing spans. Imports no TensorFlow."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from headrace_common.base_models import Record
from pipeline.data.validation.row_hashes import Repeats, count_repeats, row_hashes
from pipeline.data.validation.statistics import Statistics
from pipeline.workspace.records.spans import Span
from trainer_module.data.dataset import Column

_MOST_SAMPLED_ROWS = 20_000
_MOST_SAMPLED_CELLS = 2_000_000
_MOST_CATEGORIES = 50
_LONGEST_CATEGORY = 100


class Numbers(Record):
    """A summary of one numeric column. For a large span, it comes from a sample."""

    count: int
    distinct: int
    quantiles: list[float]
    """21 values: the minimum, every fifth percentile, and the maximum."""
    nonzero: int
    magnitudes: list[float]
    """The 10th, 50th and 90th percentile of the absolute values that are not 0, if any."""
    commonest: float
    commonest_count: int
    are_whole: bool
    are_sorted: bool
    """Whether the values rise, or fall, from row to row, as counters and timestamps do."""

    @property
    def low(self) -> float:
        return self.quantiles[1]

    @property
    def median(self) -> float:
        return self.quantiles[10]

    @property
    def high(self) -> float:
        return self.quantiles[-2]

    @property
    def width(self) -> float:
        """The range of the middle 90% of the values, or of all of them if that range is 0."""
        return (self.high - self.low) or (self.quantiles[-1] - self.quantiles[0])


class Categories(Record):
    """A summary of one categorical column. In a large span it is sampled, except for a label."""

    count: int
    counts: dict[str, int]
    """The counts of all of a label's classes, or of another column's commonest values."""
    are_tags: bool = False
    """Whether a row has any number of the values, so that their counts do not add up."""


class Profile(Record):
    span: Span
    rows: int
    repeats: Repeats
    missing: dict[str, float]
    """Each column's share of missing values."""
    numbers: dict[str, Numbers]
    categories: dict[str, Categories]
    split_rows: dict[str, int] = {}

    def without(self, columns: Collection[str]) -> Self:
        return self.model_copy(
            update={
                field: {name: v for name, v in getattr(self, field).items() if name not in columns}
                for field in ("missing", "numbers", "categories")
            }
        )


def profile_of(
    span: Span, batches: Iterable[pa.RecordBatch], rows: int, columns: Sequence[Column]
) -> Profile:
    """Profiles a span in one pass, with 8 bytes of memory for each row.

    Two rows count as duplicates if they agree in every column of the batches.
    """
    plain = [column for column in columns if column.is_plain]
    measured = [column for column in plain if column.type in ("number", "boolean", "category")]
    labels = [c.name for c in measured if c.role == "label" and c.type == "category"]
    # Beside boxes, such a list has a class for each box, and no tags.
    has_boxes = any(column.role == "target" for column in columns)
    tags = [c.name for c in columns if c.type == "categories" and not has_boxes]
    share = min(_MOST_SAMPLED_ROWS, _MOST_SAMPLED_CELLS / max(len(measured), 1)) / rows
    random, hashes, start = np.random.default_rng(0), np.empty(rows, np.uint64), 0
    missing: Counter[str] = Counter()
    classes: dict[str, Counter[str]] = {name: Counter() for name in (*labels, *tags)}
    samples = []
    for batch in batches:
        hashes[start : start + len(batch)] = row_hashes(batch)
        start += len(batch)
        missing.update({column.name: batch[column.name].null_count for column in plain})
        for name in labels:
            classes[name].update(_value_counts(batch[name]))
        for name in tags:
            classes[name].update(_value_counts(batch[name].flatten()))
        is_sampled = random.random(len(batch)) < share
        samples.append(batch.select([column.name for column in measured]).filter(is_sampled))

    numbers = {}
    categories = {own: Categories(count=rows, counts=classes[own], are_tags=True) for own in tags}
    for column in measured:
        name, pieces = column.name, [sample[column.name].drop_null() for sample in samples]
        if name in classes:
            categories[name] = Categories(count=classes[name].total(), counts=classes[name])
        elif not any(map(len, pieces)):
            continue
        elif column.type == "category":
            categories[name] = _categories(_value_counts(pa.concat_arrays(pieces)))
        else:
            numbers[name] = _numbers([piece.cast(pa.float64()).to_numpy() for piece in pieces])
    return Profile(
        span=span,
        rows=rows,
        repeats=count_repeats(hashes),
        missing={name: count / rows for name, count in missing.items()},
        numbers=numbers,
        categories=categories,
    )


def profile_of_statistics(span: Span, statistics: Statistics, repeats: Repeats) -> Profile:
    """Returns a coarser profile, for a version that stored only its train split's statistics."""
    numbers, categories = {}, {}
    for name in filter(statistics.present, statistics.columns):
        count = statistics.present(name)
        if statistics.columns[name].HasField("num_stats"):
            quantiles = statistics.quantiles(name)
            # The quantiles stand in for the rows, without the extremes that few rows are near.
            values = np.resize(quantiles[:-1], min(count, _MOST_SAMPLED_ROWS))
            # The rows' order is unknown, so assume that the column could be a counter.
            numbers[name] = _numbers([values]).model_copy(update={"are_sorted": True})
        else:
            counts = {value: round(n) for value, n in statistics.category_counts(name).items()}
            categories[name] = Categories(count=count, counts=counts)
    return Profile(
        span=span,
        rows=statistics.rows,
        repeats=repeats,
        missing={name: statistics.missing_share(name) for name in statistics.columns},
        numbers=numbers,
        categories=categories,
    )


def highest_usual(values: Iterable[float]) -> float:
    """Returns the second-highest value, so that one outlier cannot raise a limit.

    Of fewer than three values, it returns the highest.
    """
    ordered = sorted(values)
    return ordered[-2] if len(ordered) > 2 else ordered[-1]


def _value_counts(values: pa.Array) -> Counter[str]:
    counted = values.drop_null().value_counts()
    names, counts = (counted.field(name).to_pylist() for name in ("values", "counts"))
    return Counter(dict(zip(names, counts, strict=True)))


def _categories(counts: Counter[str]) -> Categories:
    commonest = counts.most_common(_MOST_CATEGORIES)
    kept = {value: count for value, count in commonest if len(value) <= _LONGEST_CATEGORY}
    return Categories(count=counts.total(), counts=kept)


def _numbers(pieces: Sequence[np.ndarray]) -> Numbers:
    """Summarises a column. Each piece must be in file order, to show whether it is sorted."""
    values, steps = np.concatenate(pieces), np.concatenate([np.diff(piece) for piece in pieces])
    fewer, more = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    distinct, counts = np.unique(values, return_counts=True)
    magnitudes = np.abs(values[values != 0])
    return Numbers(
        count=len(values),
        distinct=len(distinct),
        quantiles=_quantiles(values, np.linspace(0, 1, 21)),
        nonzero=len(magnitudes),
        magnitudes=_quantiles(magnitudes, np.array([0.1, 0.5, 0.9])) if len(magnitudes) else [],
        commonest=distinct[counts.argmax()],
        commonest_count=counts.max(),
        are_whole=bool((distinct == distinct.round()).all()),
        are_sorted=bool(more >= 5 + 10 * fewer),
    )


def _quantiles(values: np.ndarray, shares: np.ndarray) -> list[float]:
    return np.quantile(values, shares, method="nearest").tolist()
