"""Finds the columns that give the label away, and tells them from those that truly predict it.

The label decides a leak, so a leak looks like a copy of the label, or stays at one value until the
outcome is known. An honest category, such as a product that belongs to one team, has many values
for each class.
"""

import re

import numpy as np
import pyarrow as pa

from pipeline.data.tables.leakage.associations import Associations, codes_of, numbers_of

TELLING = 0.6
"""A column that went live with this share of the label's variance is not asked about again."""

# These are shares of the label's variance, too.
_OF_TWO_CLASSES, _OF_MORE_CLASSES, _OF_A_NUMBER = 0.9, 0.95, 0.98
_OF_A_DEFAULT, _OF_A_COPY, _OF_A_SUM = 0.7, 0.999, 0.99999
_KNOWN_WITHOUT_IT = 0.1

_FEWEST_ROWS = 50
_MOST_TERMS = 100
_NAMES_AN_OUTCOME = re.compile(
    r"(?i)(?<![a-z])(status|outcome|result|resolution|disposition|decision|verdict|reason|stage)"
    r"|(?-i:[a-z](Status|Outcome|Result|Reason))"
)


def leaks(found: Associations) -> list[list[str]]:
    """Returns the leaks. Each is one column, or several whose sum or product is the label."""
    # A table's only feature must be intended, because there is no model without it.
    if len(found.label) < _FEWEST_ROWS or len(found.features) < 2:
        return []
    alone = [[name] for name in found.features if _gives_away(name, found)]
    if alone or found.classes is not None:
        return alone
    terms = _terms_of_the_label(found)
    return [terms] if 0 < len(terms) < len(found.features) else []


def _gives_away(name: str, found: Associations) -> bool:
    values, share = found.features[name], found.alone[name]
    numbers = numbers_of(values)
    if found.classes is None:
        if numbers is None:
            return False
        label = found.label[:, 0]  # Ranks also find the label's logarithm, or its root.
        fits = _fit(numbers[:, None], label), _fit(_ranks(numbers)[:, None], _ranks(label))
        share = max(share, *(fit[0] for fit in fits))
        # Where nothing else tells about a number, one column may well be its only cause.
        return share >= _OF_A_COPY or (share >= _OF_A_NUMBER and _is_known_without(name, found))
    if (
        found.classes.max() == 1
        and share >= _OF_A_DEFAULT
        and _has_a_default(values, found.classes)
    ):
        return True
    if share < (_OF_TWO_CLASSES if found.classes.max() == 1 else _OF_MORE_CLASSES):
        return False
    if _NAMES_AN_OUTCOME.search(name) or (numbers is not None and _orders(numbers, found.classes)):
        return True
    return _follows_the_classes(codes_of(values), found.classes)


def _orders(numbers: np.ndarray, classes: np.ndarray) -> bool:
    """Returns whether each class has one range. A true cause, like the hour, may have several."""
    is_given = ~np.isnan(numbers)
    ranks, classes = _ranks(numbers)[is_given], classes[is_given]
    for own in (ranks[classes == number] for number in np.unique(classes)):
        low, high = np.quantile(own, [0.1, 0.9])
        if ((ranks >= low) & (ranks <= high)).sum() > len(own) + 0.05 * len(ranks):
            return False
    return True


def _ranks(numbers: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(numbers), np.nan, np.searchsorted(np.sort(numbers), numbers))


def _has_a_default(values: pa.Array, classes: np.ndarray) -> bool:
    """Returns whether 0 or missing is common, and its presence or absence decides the class."""
    is_default = values.is_null().to_numpy(zero_copy_only=False)
    if (numbers := numbers_of(values)) is not None:
        is_default = is_default | (numbers == 0)
    if not 0.3 < is_default.mean() < 1:
        return False
    return any(abs(classes[own].mean() - 0.5) > 0.495 for own in (is_default, ~is_default))


def _follows_the_classes(codes: np.ndarray, classes: np.ndarray) -> bool:
    """Returns whether most rows are in classes with one value each, or there are few values."""
    pairs, counts = np.unique(classes * (codes.max() + 1) + codes, return_counts=True)
    sizes, commonest = np.bincount(classes), np.zeros(classes.max() + 1)
    np.maximum.at(commonest, pairs // (codes.max() + 1), counts)
    has_one_value = commonest >= 0.9 * sizes
    if len(sizes) == 2:
        return bool(has_one_value.any() or codes.max() < 4)
    return bool(sizes[has_one_value].sum() > sizes.sum() / 2)


def _is_known_without(name: str, found: Associations) -> bool:
    left = found.residuals(np.arange(len(found.label)) % 5, [name])
    return bool(1 - np.square(left).sum() / np.square(found.label).sum() >= _KNOWN_WITHOUT_IT)


def _terms_of_the_label(found: Associations) -> list[str]:
    """Returns the columns that add or multiply up to the label, as subtotals do to a total."""
    columns = {name: numbers_of(found.features[name]) for name in found.alone}
    whole = {n: own for n, own in columns.items() if own is not None and not np.isnan(own).any()}
    names = list(whole)[: min(_MOST_TERMS, len(found.label) // 10)]
    forms = [({name: whole[name] for name in names}, found.label[:, 0])]
    if found.numbers is not None and found.numbers.min() > 0:
        logs = {name: np.log(whole[name]) for name in names if whole[name].min() > 0}
        forms.append((logs, np.log(found.numbers)))
    for terms, label in (form for form in forms if form[0]):
        share, sizes = _fit(np.column_stack(list(terms.values())), label)
        if share >= _OF_A_SUM:
            return [name for name, size in zip(terms, sizes, strict=True) if abs(size) > 0.01]
    return []


def _fit(columns: np.ndarray, label: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the R² of a least-squares fit, and its standardised coefficients."""
    is_whole = ~np.isnan(columns).any(axis=1)
    if is_whole.mean() < 0.5 or not label[is_whole].std():
        return 0.0, np.zeros(columns.shape[1])
    given, truth = (
        (own - own.mean(axis=0)) / np.maximum(own.std(axis=0), 1e-300)
        for own in (columns[is_whole], label[is_whole])
    )
    sizes = np.linalg.lstsq(given, truth)[0]
    return float(1 - np.square(truth - given @ sizes).mean()), sizes
