"""A model's weights by name: choosing those to train, and loading those of another model."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import keras
import numpy as np

from headrace_common.errors import SettingError, listing
from trainer_module.data.tokens import as_hashed
from trainer_module.training.checkpoints import Axis, WeightLayout


@dataclass
class Match:
    """What `load_matching` did with each weight."""

    loaded: list[str] = field(default_factory=list)
    rearranged: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def by_name(variables: Iterable[keras.Variable]) -> dict[str, keras.Variable]:
    """Returns the variables by path. Keras lets two share one, so later ones get a number."""
    seen: Counter[str] = Counter()
    named = {}
    for variable in variables:
        seen[variable.path] += 1
        count = seen[variable.path]
        named[variable.path if count == 1 else f"{variable.path}#{count}"] = variable
    return named


def choose_trainable(model: keras.Model, trainable: Sequence[str], frozen: Sequence[str]) -> None:
    """Freezes weights as the patterns of `train.trainable` and `train.frozen` say."""
    weights = by_name(model.weights)

    def matching(key: str, patterns: Sequence[str]) -> set[str]:
        for pattern in patterns:
            if not any(re.search(pattern, name) for name in weights):
                problem = f'"{pattern}" matches no weight. They are: {listing(weights, most=30)}.'
                raise SettingError(key, problem)
        return {name for name in weights if any(re.search(p, name) for p in patterns)}

    allowed = matching("train.trainable", trainable) if trainable else set(weights)
    fixed = {
        id(weights[name]) for name in set(weights) - allowed | matching("train.frozen", frozen)
    }
    for weight in weights.values():
        if id(weight) in fixed:
            weight.trainable = False
    if not model.trainable_weights:
        raise SettingError("train.frozen", "no weight is left to train.")
    # Batch normalisation updates its statistics unless the layer itself is frozen.
    for layer in _layers_in(model):
        learned = [weight for weight in layer.weights if not weight.name.startswith("moving_")]
        if learned and all(id(weight) in fixed for weight in learned):
            layer.trainable = False


def load_matching(
    weights: dict[str, keras.Variable],
    layout: WeightLayout,
    source: dict[str, np.ndarray],
    source_layout: WeightLayout,
) -> Match:
    """Loads the weights whose name and shape match. Rows that have names are matched by them."""
    changed_sizes = layout.sizes_changed_since(source_layout)
    match = Match()
    for name, weight in weights.items():
        ours, theirs = layout.axes.get(name), source_layout.axes.get(name)
        if name not in source:
            match.skipped.append(f"{name} (not in the source)")
        elif ours and theirs and ours != theirs:
            _load_rows(name, weight, ours, source[name], theirs, match)
        elif tuple(weight.shape) != source[name].shape:
            match.skipped.append(f"{name} (shape {source[name].shape}, not {tuple(weight.shape)})")
        elif not (ours and theirs) and changed_sizes & set(weight.shape):
            match.skipped.append(f"{name} (its rows may stand for a vocabulary that changed)")
        else:
            weight.assign(source[name])
            match.loaded.append(name)
    return match


def _load_rows(
    name: str, weight: keras.Variable, ours: Axis, source: np.ndarray, theirs: Axis, match: Match
) -> None:
    values = np.array(weight.numpy())
    rows, source_rows = np.moveaxis(values, ours.axis, 0), np.moveaxis(source, theirs.axis, 0)
    # A stored checkpoint may name its tokens in plain text.
    position = {as_hashed(row_name): index for index, row_name in enumerate(theirs.names)}
    position |= {row_name: index for index, row_name in enumerate(theirs.names)}
    shared = [index for index, row_name in enumerate(ours.names) if row_name in position]
    if rows.shape[1:] != source_rows.shape[1:]:
        match.skipped.append(f"{name} (shape {source.shape}, not {values.shape})")
    elif not shared:
        match.skipped.append(f"{name} (no row has the same meaning)")
    else:
        rows[shared] = source_rows[[position[ours.names[index]] for index in shared]]
        weight.assign(values)
        match.rearranged.append(f"{name} ({len(shared):,} of {len(rows):,} rows)")


def _layers_in(layer: keras.Layer) -> Iterable[keras.Layer]:
    for member in vars(layer).values():
        for child in keras.tree.flatten(member) if isinstance(member, list | dict) else [member]:
            if isinstance(child, keras.Layer):
                yield child
                yield from _layers_in(child)
