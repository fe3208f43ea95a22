"""`predict --explain`: finds the columns and words that matter most to each prediction."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from headrace_common.errors import ConfigError
from pipeline.data.tables.values.cells import as_text
from pipeline.data.validation.statistics import Statistics
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import ARROW_TYPES, Label
from trainer_module.data.texts import MOST_CHARACTERS
from trainer_module.export.runtime import RefusedInputError
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.labels import named_for, own_outputs

REASONS = 3
_DRAWS = 4
_MOST_WORDS, _WORDS_SHOWN = 80, 5
_CHUNK_ROWS = 1024
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"([{_UNSPACED}]{{1,2}}|[^\W{_UNSPACED}]+)")


class Explainer:
    """Measures a column's effect by predicting again with typical training values in its place."""

    def __init__(
        self, predict: Callable[[pa.RecordBatch], Outputs], layout: Layout, train: Statistics
    ) -> None:
        self._predict, self._layout, self._train = predict, layout, train
        self._columns = [c for c in layout.columns if c.role == "feature" and not c.is_identifier]
        for name in (column.name for column in self._columns if not column.is_plain):
            raise ConfigError(f'--explain needs plain columns, but "{name}" holds lists or bytes.')
        self._usual = {column.name: _usual_values(column, train) for column in self._columns}

    def reasons(self, rows: pa.RecordBatch, outputs: Outputs, label: Label) -> Outputs:
        """Returns the columns `reason_*` and `words_*` for the rows, for each of several labels.

        An effect is measured in log-odds of the predicted class, or in the label's own unit. Of a
        row's tags, the likeliest is explained, and `explained_tag` names it.
        """
        if label.several:
            found: Outputs = {}
            for own in label.several:
                found |= named_for(self._of(own).reasons(rows, own_outputs(outputs, own), own), own)
            return found
        classes = label.classes
        if label.has_tags:
            likeliest = outputs["probabilities"].argmax(axis=1)
            tags = {"explained_tag": np.array(classes, object)[likeliest]}
            return tags | self._reasons(rows, outputs, likeliest)
        chosen = None
        if classes:
            chosen = np.array([classes.index(name.decode()) for name in outputs["prediction"]], int)
        return self._reasons(rows, outputs, chosen)

    def _of(self, label: Label) -> "Explainer":
        """Returns an explainer that sees only the outputs of one of several labels."""
        return Explainer(
            lambda rows: own_outputs(self._predict(rows), label), self._layout, self._train
        )

    def _reasons(
        self, rows: pa.RecordBatch, outputs: Outputs, chosen: np.ndarray | None
    ) -> Outputs:
        given, parts = rows, []
        for name in (column.name for column in self._columns if column.type == "text"):
            spaced = pc.replace_substring_regex(rows[name], r"[\s\pZ]+", " ")
            read = pc.utf8_slice_codeunits(spaced, 0, MOST_CHARACTERS)  # Our model reads no more.
            rows = rows.set_column(rows.schema.get_field_index(name), name, read)
        # A team's model may answer otherwise for shortened texts, and that is no column's effect.
        own = _score(outputs if rows.equals(given) else self._predict(rows), chosen)
        for start in range(0, len(rows) or 1, _CHUNK_ROWS):
            some = slice(start, start + _CHUNK_ROWS)
            parts.append(
                self._reasons_for(rows[some], own[some], None if chosen is None else chosen[some])
            )
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _reasons_for(
        self, rows: pa.RecordBatch, own: np.ndarray, chosen: np.ndarray | None
    ) -> Outputs:
        def without(name: str, places: np.ndarray, values: pa.Array) -> np.ndarray:
            changed = rows.take(places).set_column(rows.schema.get_field_index(name), name, values)
            try:
                return _score(self._predict(changed), None if chosen is None else chosen[places])
            except RefusedInputError:  # A team's model may fail on rows that cannot occur.
                return own[places]

        effects, each, found = [], np.arange(len(rows)), {}
        for name, usual in self._usual.items():
            draws = np.repeat(np.arange(len(usual)), len(rows))
            others = without(name, np.tile(each, len(usual)), usual.take(draws))
            effects.append(own - others.reshape(len(usual), len(rows)).mean(axis=0))
        by_row, names = np.column_stack(effects), np.array(list(self._usual), object)
        # For a class, only effects in its favour rank high. For a number, either sign does.
        order = np.argsort(-(abs(by_row) if chosen is None else by_row), axis=1, kind="stable")
        cells = np.column_stack([as_text(rows[name]).to_numpy(False) for name in self._usual])
        for rank, places in enumerate(order.T[:REASONS], 1):
            found[f"reason_{rank}"] = names[places]
            found[f"reason_{rank}_value"] = np.array(
                [(c or "")[:80] for c in cells[each, places]], object
            )
            found[f"reason_{rank}_effect"] = by_row[each, places].astype(np.float32)
        for name in (column.name for column in self._columns if column.type == "text"):
            cuts = [
                (row, *cut)
                for row, text in enumerate(rows[name].to_pylist())
                for cut in _cuts(text or "")
            ]
            places = np.array([row for row, _, _ in cuts], int)
            lost = own[places] - without(name, places, pa.array([c[2] for c in cuts], pa.string()))
            words: list[list[str]] = [[] for _ in each]
            for index in np.argsort(-(abs(lost) if chosen is None else lost), kind="stable"):
                if lost[index] > 0 or (chosen is None and lost[index]):
                    words[places[index]].append(cuts[index][1])
            found[f"words_{name}"] = np.array([", ".join(w[:_WORDS_SHOWN]) for w in words], object)
        return found


def _score(outputs: Outputs, chosen: np.ndarray | None) -> np.ndarray:
    if chosen is None:
        return outputs["prediction"].astype(float)
    chances = outputs["probabilities"][np.arange(len(chosen)), chosen].astype(float)
    return special.logit(chances.clip(1e-7, 1 - 1e-7))


def _usual_values(column: ColumnLayout, train: Statistics) -> pa.Array:
    """Returns values that each stand for an equal share of the train split, or null for a text."""
    name, kind, shares = column.name, ARROW_TYPES[column.type], (np.arange(_DRAWS) + 0.5) / _DRAWS
    if column.type == "text" and column.is_verbatim:  # A TFX module may require some value.
        return pa.array([" "])
    if column.type == "text" or name not in train.columns or not train.present(name):
        return pa.nulls(1, kind)
    if column.type == "boolean":
        return pa.array([False, True])
    if column.type == "category":
        values, counts = zip(*train.category_counts(name).items(), strict=True)
        return pa.array(values, kind).take(np.searchsorted(np.cumsum(counts), shares * sum(counts)))
    numbers = np.quantile(train.quantiles(name), shares, method="lower")
    return pa.array(numbers if column.type == "number" else numbers.astype(np.int64)).cast(kind)


def _cuts(text: str) -> Iterator[tuple[str, str]]:
    """Yields each word with the text that lacks it. A long text loses several words at a time."""
    pieces = _WORD.split(text)  # The words are at the odd places.
    lowered = [piece.lower() if place % 2 else "" for place, piece in enumerate(pieces)]
    words = list(dict.fromkeys(lowered[1::2]))
    size = -(-len(words) // _MOST_WORDS)
    for start in range(0, len(words), size or 1):
        run = dict.fromkeys(words[start : start + size])
        kept = (piece for piece, word in zip(pieces, lowered, strict=True) if word not in run)
        yield " ".join(run), "".join(kept) or " "
