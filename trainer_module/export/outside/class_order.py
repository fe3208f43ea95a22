"""Works out which class each column of a model's output stands for, and checks it against rows."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from scipy.optimize import linear_sum_assignment

from headrace_common.errors import SettingError, counted, listing
from trainer_module.data.dataset import Label
from trainer_module.export.outside.reading import Reading
from trainer_module.export.runtime import UnfitModelError

Order = list[str | None]

_KEY = "signature.classes"
_TRUTH_VALUES = {"false": 0, "no": 0, "true": 1, "yes": 1}
_LEAST_DEVIATIONS = 3.0
_MOST_STRAY_SHARE = 0.01


def with_order(
    reading: Reading,
    scores: np.ndarray,
    truth: np.ndarray,
    label: Label,
    setting: Sequence[str] | None,
    known: Sequence[str] | None,
    stated: Sequence[str] | None,
    positive: str | None,
) -> Reading:
    """Returns the reading with the class of each column of `scores`.

    The order is the `setting`, else the one that the caller has `known`, else the one that the
    model has `stated`, else a convention. Only a convention is checked against the rows' `truth`,
    because a poorly trained model contradicts the right order too.
    """
    width = scores.shape[1]
    is_positions = list(stated or ()) == [str(index) for index in range(width)]
    stated = None if is_positions else stated
    if reading.type == "classes" and stated:  # The model returns names, which need no order.
        is_named = any(class_named(name, label.classes) for name in stated[: len(stated) // 2 + 1])
        setting, known = (None, None) if is_named else (setting, known)
    if names := setting or (not known and stated):
        if len(names) != width:
            problem = f"lists {len(names):,} classes, but the model tells {width:,} apart."
            raise SettingError(_KEY, problem)
        order, source = _matched(names, label, bool(setting)), "setting" if setting else "model"
    else:
        orders = [_matched(known, label, False)] if known else _conventions(label, width, positive)
        padded = [[*own, *[None] * (width - len(own))] for own in orders if len(own) <= width]
        if not padded:
            raise _wrong_width(reading, label)
        order, source = padded[0] if known else _borne_out(padded, scores, truth), "convention"
    is_stray = np.array([name is None for name in order])[np.nan_to_num(scores).argmax(axis=1)]
    if is_stray.mean() > _MOST_STRAY_SHARE:
        if not names:
            raise _wrong_width(reading, label)
        strays = [name for name, own in zip(names, order, strict=True) if own is None]
        raise UnfitModelError(
            f'The model predicts classes that the label "{label.name}" does not have, for '
            f"{is_stray.mean():.0%} of the rows: {listing(strays)}. "
            f"The label has: {listing(label.classes)}."
        )
    return reading.model_copy(update={"order": order, "source": source})


def class_named(name: str, classes: Sequence[str]) -> str | None:
    """Finds the class that a model calls `name`: "Yes" for "yes", or "1" for "1.0"."""
    if name in classes:
        return name
    alike = [own for own in classes if _key(own) == _key(name)]
    return alike[0] if len(alike) == 1 else None


def numbers_of(label: Label) -> dict[str, int]:
    """Returns the whole number that stands for each class, or nothing if the classes are words."""
    if set(label.classes) <= label.codes.keys():
        return {name: label.codes[name] for name in label.classes}
    keys = {name: _key(name) for name in label.classes}
    numbers = {n: int(key) for n, key in keys.items() if not isinstance(key, str) and key % 1 == 0}
    return numbers if len(set(numbers.values())) == len(keys) else {}


def _key(name: str) -> float | str:
    with suppress(ValueError):
        if math.isfinite(number := float(name)):
            return number
    return _TRUTH_VALUES.get(word := name.strip().casefold(), word)


def _matched(names: Sequence[str], label: Label, is_setting: bool) -> Order:
    order = [class_named(name, label.classes) for name in names]
    strays = [name for name, own in zip(names, order, strict=True) if name and own is None]
    # A model may lack a new class, or know one that is gone. Both at once are a misspelling.
    if strays and set(label.classes) - set(order):
        whose = "these are" if is_setting else "the model's classes include"
        raise SettingError(
            _KEY,
            f'{whose} {listing(strays)}, but the label "{label.name}" has '
            f"{listing(label.classes, 20)}. List the label's classes in the model's order.",
        )
    return order


def _conventions(label: Label, width: int, positive: str | None) -> Iterator[Order]:
    """Yields the usual orders that have this width, the likeliest first."""
    numbers, classes = numbers_of(label), label.classes
    by_number = {number: name for name, number in numbers.items()}
    if numbers and min(by_number) >= 0 and max(by_number) == width - 1:
        yield [by_number.get(index) for index in range(width)]
    if len(classes) == width:
        yield [*sorted(classes, key=numbers.__getitem__)] if numbers else [*classes]
        yield [*sorted(classes)]  # A folder's or an encoder's order: "10" comes before "2".
        if positive:
            yield [*sorted(classes, key=lambda name: name == positive)]


def _borne_out(orders: Sequence[Order], scores: np.ndarray, truth: np.ndarray) -> Order:
    """Returns the first order that the rows do not contradict."""
    is_finite = np.isfinite(scores).all(axis=1)
    scores, truth = scores[is_finite], truth[is_finite]
    for order in orders:
        if _better_order(order, scores, truth) is None:
            return order
    usual, better = (
        json.dumps([name or "other" for name in order], ensure_ascii=False)
        for order in (orders[0], _better_order(orders[0], scores, truth) or ())
    )
    raise SettingError(
        _KEY,
        f"give the classes in the order of the model's output. The rows contradict {usual}, "
        f"and suggest {better}.",
    )


def _better_order(order: Order, scores: np.ndarray, truth: np.ndarray) -> Order | None:
    """Returns the order that fits the rows best, if it beats `order` by more than chance would.

    An order's merit is the sum, over the classes, of the mean score that a class's rows get in its
    column. A model's liking for one column adds the same to every order.
    """
    masks = {name: mask for name in order if name and (mask := truth == name).any()}
    if not masks:
        return None
    means = np.array([scores[mask].mean(axis=0) for mask in masks.values()])
    own = np.array([order.index(name) for name in masks])
    best = own[linear_sum_assignment(means[:, own], maximize=True)[1]]
    moved = np.flatnonzero(best != own)
    gain = (means[moved, best[moved]] - means[moved, own[moved]]).sum()
    counts = np.array([mask.sum() for mask in masks.values()])[moved]
    variance = ((scores[:, best[moved]] - scores[:, own[moved]]).var(axis=0) / counts).sum()
    # The best of many orders gains something even on noise.
    by_chance = 1.5 * math.sqrt(len(moved) * math.log(max(len(moved), 1)))
    if gain <= max(_LEAST_DEVIATIONS, by_chance) * math.sqrt(variance) + 1e-9:
        return None
    names = dict(zip(best.tolist(), masks, strict=True))
    return [names.get(index, name) for index, name in enumerate(order)]


def _wrong_width(reading: Reading, label: Label) -> UnfitModelError:
    return UnfitModelError(
        f'The model\'s output "{reading.output}" has {counted(reading.width, "value")} for each '
        f'row, but the label "{label.name}" has {len(label.classes):,} classes: '
        f"{listing(label.classes)}. If it was trained on other classes, list them in {_KEY}."
    )
