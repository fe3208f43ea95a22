"""Looks through a table's sample for what would make a model's score too good."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError, listing
from pipeline.data.classes import are_labelled
from pipeline.data.tables.layouts import infer_column, typed_sample, with_spellings
from pipeline.data.tables.leakage.associations import Associations, tag_indicators
from pipeline.data.tables.leakage.dependence import Dependence, agreed, dependence_in
from pipeline.data.tables.leakage.label_leaks import TELLING, leaks
from pipeline.data.tables.module_columns import columns_taken
from pipeline.data.tables.sample import Sample
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import Layout

_FEWEST_ROWS_OF_A_TAG = 20
_MOST_TAGS, _MOST_TAG_CHECKS = 20, 2_000


@dataclass(frozen=True)
class LeakageReview:
    """Checks a sample for dependent rows, and for columns that give the label away."""

    data: Data
    layout: Layout
    sample: Sample
    rows: pa.RecordBatch
    """The sample, converted to the layout's types."""
    named: Collection[str] | None = None
    """`Needs.named`. A column that the model does not take cannot leak the label."""
    mentioned: Collection[str] = ()
    """`Needs.mentioned`. A row number that the model gets gives away a sorted file's label."""

    def dependence(self) -> Dependence | None:
        """Returns how the rows depend on each other, or None if they seem independent.

        Exact copies of a row share a split anyway, so only one of them is looked at.
        """
        rows = self._labelled
        if not self.layout.numbers_copies:
            keys = pa.table(self.rows.select(self.layout.key_columns))
            keys = keys.append_column("__row__", pa.array(np.arange(len(keys)))).take(rows)
            firsts = keys.group_by(self.layout.key_columns).aggregate([("__row__", "min")])
            rows = np.sort(firsts["__row___min"].to_numpy())
        if not len(rows):
            return None
        found = [
            self._of_all[name]
            if len(rows) == len(self._labelled)
            else self._associations(name, rows)
            for name in self.layout.label_names
        ]
        others = {name: values.take(rows) for name, values in self._unseen_columns()}
        files = self.data.files
        may_use_time = not (files or self.data.split.folds)
        is_test_given = bool(files and files.test)
        texts = [column.name for column in self.layout.columns if column.type == "text"]
        return agreed(
            dependence_in(own, others, texts, is_test_given, may_use_time) for own in found
        )

    def telling_columns(self) -> list[str]:
        """Returns the features that each explain much of a label, or of a tag, by themselves."""
        shares = (pair for _, _, found in self._outcomes for pair in found.alone.items())
        return sorted({name for name, share in shares if share >= TELLING})

    def doubts_about_leaks(self, live: Layout | None) -> Iterator[str]:
        """Yields a message for each likely leak, except those that the live model already uses."""
        split = self.layout.split  # The test rows have new values of its columns.
        settled = {*self.data.known_in_advance, *split.by, split.time}
        for label, what, found in self._outcomes:
            accepted = set[str]()
            if live and label in live.label_names:
                features = {column.name for column in live.columns if column.role == "feature"}
                accepted = features if live.telling is None else set(live.telling)
            for names in leaks(self._with_mentioned_numbers(found)):
                if (settled | accepted) & {*names} or (names[1:] and self._went_live(names, live)):
                    continue
                settled.update(names)  # One message is enough for a column.
                quoted = listing(f'"{name}"' for name in names)
                subject = f"The column {quoted} alone predicts"
                subject = f"The columns {quoted} together predict" if names[1:] else subject
                yield (
                    f"{subject} {what} almost perfectly, as a leak of the label does. If a column "
                    "is not known at prediction time, list it in data.ignore. If it is, list it "
                    "in data.known_in_advance."
                )

    def _with_mentioned_numbers(self, found: Associations) -> Associations:
        numbers = (c.name for c in self.layout.columns if c.is_hidden and c.type == "number")
        given = [name for name in numbers if name in self.mentioned]
        return self._associations(self.layout.label.name, self._labelled, given) if given else found

    @cached_property
    def _outcomes(self) -> list[tuple[str, str, Associations]]:
        """Lists what a column could give away: its label, its name in a message, and its models.

        That is each label. For tags, it is the whole list and each of the commonest tags.
        """
        if not self.layout.label.tags or not len(self._labelled):
            return [(name, f'"{name}"', found) for name, found in self._of_all.items()]
        name = self.layout.label.name
        features, lists = self._of_all[name].features, self.rows[name].take(self._labelled)
        outcomes = {f'"{name}"': pc.binary_join(lists, "\n")}
        most = min(_MOST_TAGS, _MOST_TAG_CHECKS // max(len(features), 1))
        for tag, has_it in tag_indicators(lists, most).items():
            if min(has_it.sum(), (~has_it).sum()) >= _FEWEST_ROWS_OF_A_TAG:
                outcomes[f'the tag "{tag}" of "{name}"'] = pa.array(has_it)
        return [(name, what, Associations(features, own)) for what, own in outcomes.items()]

    def _went_live(self, names: list[str], live: Layout | None) -> bool:
        return bool(live and set(names) <= {c.name for c in live.columns if c.role == "feature"})

    @cached_property
    def _labelled(self) -> np.ndarray:
        if not self.layout.labels:
            return np.zeros(0, int)
        return np.flatnonzero(are_labelled(self.rows, self.layout))

    @cached_property
    def _of_all(self) -> dict[str, Associations]:
        names = self.layout.label_names if len(self._labelled) else []
        return {name: self._associations(name, self._labelled) for name in names}

    def _associations(
        self, label: str, chosen: np.ndarray, more: Collection[str] = ()
    ) -> Associations:
        rows = self.rows if len(chosen) == len(self.rows) else self.rows.take(chosen)
        features = {name: rows[name] for name in (*self._seen, *more)}
        return Associations(features, rows[label])

    @cached_property
    def _seen(self) -> list[str]:
        plain = (column for column in self.layout.columns if column.is_plain)
        features = [c.name for c in plain if c.role == "feature" and not c.is_hidden]
        return columns_taken(features, self.named)

    def _unseen_columns(self) -> Iterator[tuple[str, pa.Array]]:
        """Yields the columns that the model does not see. Ignored ones get an inferred type."""
        options = self.layout.options
        for column in self.layout.columns:
            is_feature = column.role == "feature" and column.is_plain
            if column.role == "identifier" or (is_feature and column.name not in self._seen):
                yield column.name, self.rows[column.name]
            elif column.role == "ignored":
                with suppress(DataError):
                    if typed := infer_column(column.name, self.sample, options):
                        alone = with_spellings([typed], self.sample, options, ())
                        layout = Layout(columns=alone, options=options)
                        yield column.name, typed_sample(self.sample, layout)[0]
