"""Works out which of a model's outputs holds its prediction, and in what form."""

from collections.abc import Mapping, Sequence

import numpy as np

from headrace_common.errors import SettingError, listing, suggestion
from trainer_module.data.dataset import Label
from trainer_module.export.outside.class_order import class_named, numbers_of, with_order
from trainer_module.export.outside.graphs import Arrays, described
from trainer_module.export.outside.reading import ROUNDING, Reading, texts_of
from trainer_module.export.runtime import UnfitModelError
from trainer_module.signature_settings import OutputType, SignatureSettings


def match_output(
    outputs: Arrays,
    truth: np.ndarray,
    label: Label,
    settings: SignatureSettings,
    stated: Mapping[str, Sequence[str]] | None = None,
    known: Sequence[str] | None = None,
    positive: str | None = None,
) -> Reading:
    """Returns how to read the model's prediction.

    Args:
        outputs: What the model returned for some rows.
        truth: Those rows' labels.
        label: The label's classes, if it has any.
        settings: The config's `signature` block.
        stated: The classes that the model gives for the columns of an output, by its name.
        known: The order of the classes, if the caller knows it.
        positive: The class that the config calls positive.

    Raises:
        UnfitModelError: No output can be a prediction of the label.
        SettingError: There is more than one way to read the outputs.
    """
    if (name := settings.output) and name not in outputs:
        problem = f'the model has no output "{name}". {suggestion(name, outputs)}'
        raise SettingError("signature.output", problem)
    flat = {n: own.reshape(len(own), -1) for n, own in outputs.items() if name in (None, n)}
    if settings.output_type and (settings.output_type == "number") == bool(label.classes):
        form = "has classes" if label.classes else "is a number"
        raise SettingError("signature.output_type", f'the label "{label.name}" {form}.')
    order = settings.classes or known
    found = [
        Reading(output=own, type=kind, width=values.shape[1])
        for own, values in flat.items()
        if (kind := _type_of(values, label, settings.output_type))
    ]
    found = [_with_ids(own, outputs, label, order) for own in found]
    # Scores say more than classes. A width that fits the label beats one that might.
    sizes = {len(label.classes), len(order or label.classes)}
    scored = [own for own in found if own.type != "classes"]
    fitting = [own for own in scored if max(own.width, 2) in sizes]
    named = [own for own in found if own.type == "classes"]
    if not (found := fitting or named or scored):
        raise _no_prediction({name: outputs[name] for name in flat}, label)
    reading = _only(found, outputs)
    if not label.classes:
        return reading
    says = (stated or {}).get(reading.output) or _stated_by_outputs(reading, outputs, label)
    scores = reading.scores(outputs)
    return with_order(reading, scores, truth, label, settings.classes, known, says, positive)


def _type_of(values: np.ndarray, label: Label, given: OutputType | None) -> OutputType | None:
    """Returns what an output of the shape [rows, width] holds, if it can be a prediction."""
    is_single, is_float = values.shape[1] == 1, values.dtype.kind == "f"
    if not label.classes:
        return "number" if is_single and values.dtype.kind in "fiu" else None
    numbers = values[np.isfinite(values)] if is_float else values
    if is_single and (given == "classes" or not is_float):
        return "classes" if given in (None, "classes") else None
    if values.dtype == object or given == "classes" or not values.size:
        return None
    is_share = bool((abs(numbers - 0.5) <= 0.5 + ROUNDING).all())
    is_no_score = len(label.classes) > 2 or not (is_share or len(np.unique(numbers)) > 2)
    if is_single and not given and is_no_score and not (numbers % 1).any():
        return "classes"
    if is_single and len(label.classes) > 2:
        return None
    return given or ("probabilities" if is_share else "logits" if is_float else None)


def _with_ids(
    reading: Reading, outputs: Arrays, label: Label, order: Sequence[str] | None
) -> Reading:
    """Lists the values that an output of classes can have: names, or positions from 0."""
    if reading.type != "classes":
        return reading
    values = outputs[reading.output]
    seen = np.unique(texts_of(values.ravel())).tolist()
    positions = [str(index) for index in range(len(order or label.classes))]
    if values.dtype == object or not set(seen) <= set(positions):
        said = {class_named(value, label.classes) for value in seen}
        numbers = numbers_of(label) if values.dtype != object else {}
        unseen = [str(numbers.get(name, name)) for name in label.classes if name not in said]
        positions = [*seen, *unseen]
    return reading.model_copy(update={"ids": positions})


def _only(found: Sequence[Reading], outputs: Arrays) -> Reading:
    """Returns the one reading. Outputs that say the same, as logits and their softmax, are one."""
    first, *others = sorted(found, key=lambda own: (own.type != "probabilities", -own.width))
    if first.type == "classes":
        first, *others = sorted(found, key=lambda own: outputs[own.output].dtype != object)

    def agrees(other: Reading) -> bool:
        ours, theirs = first.scores(outputs), other.scores(outputs)
        if first.type == "classes":
            pairs = np.unique(np.stack([ours.argmax(axis=1), theirs.argmax(axis=1)]), axis=1)
            return all(len(np.unique(side)) == len(side) for side in pairs)
        return ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-3, equal_nan=True)

    if all(map(agrees, others)):
        return first
    listed = described({own.output: outputs[own.output] for own in found})
    raise SettingError("signature.output", f"name the output that is the prediction: {listed}.")


def _stated_by_outputs(reading: Reading, outputs: Arrays, label: Label) -> list[str] | None:
    """Returns the class of each column, if an output names it."""
    if reading.type == "classes":
        is_positions = reading.ids == [str(index) for index in range(len(reading.ids))]
        return None if is_positions else reading.ids
    scores = reading.scores(outputs)
    for values in outputs.values():
        if values.dtype.kind == "f":
            continue
        texts = texts_of(values.reshape(len(values), -1))
        names = texts[0].tolist()
        if texts.shape[1] == 1:  # The predicted class shows which column is whose.
            winners = scores.argmax(axis=1)
            names = [
                min(own) if len(own := set(texts[winners == column, 0].tolist())) == 1 else None
                for column in range(scores.shape[1])
            ]
        elif (texts != texts[0]).any():
            continue
        is_whole = len(set(names) - {None}) == len(names) == scores.shape[1]
        if is_whole and any(class_named(name, label.classes) for name in names):
            return names
    return None


def _no_prediction(outputs: Arrays, label: Label) -> UnfitModelError:
    count, returned = len(label.classes), f"The model returns {described(outputs)}"
    if not count:
        return UnfitModelError(
            f'{returned}, but the label "{label.name}" is one number for each row. If the numbers '
            f"stand for classes, set data.types to {{{label.name}: category}}."
        )
    advice = f" If it is a quantity, set data.types to {{{label.name}: number}}."
    return UnfitModelError(
        f'{returned}, but the label "{label.name}" has {count:,} classes '
        f"({listing(label.classes)}), which needs a score for each, or the class."
        + advice
        * bool(numbers_of(label))
    )
