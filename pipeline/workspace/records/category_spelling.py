"""Gives each category one spelling, such as `240` for `240.0`, or `ö` as a single character.

Codes such as `002` and version numbers such as `1.10` are left as they are.
"""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, Self

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.base_models import Record

UnicodeForm = Literal["NFC", "NFD"]

# Three zeros may be a thousand, and more than 15 digits are a code.
_WHOLE_NUMBER = r"^(?P<digits>-?(?:0|[1-9]\d{0,14}))(?P<zeros>(?:[.,](?:0|00|0{4,}))?)$"
# Marks, Hangul's letters, and the signs that Unicode holds twice, such as that of the ångström.
_MAY_COMPOSE = r"[\pM\x{1100}-\x{11ff}\x{1f71}-\x{2001}\x{2126}-\x{212b}\x{f900}-\x{faff}]"


class CategorySpelling(Record):
    """How a column's values are spelled for training. The first data that it had decides."""

    form: UnicodeForm = "NFC"
    zeros: str | None = None
    """The ending of a whole number, such as `.0`. None for a text, whose numbers are kept."""
    exceptions: list[str] = []
    """Categories that the first data spelled against the rule, such as `8.0` beside `9`."""

    @classmethod
    def shown_by(cls, values: Sequence[str], is_text: bool = False) -> Self:
        """Infers the spelling from a column's distinct values, the commonest first."""
        texts = pa.array(values, pa.string())
        counts = form_counts(texts)
        form = max(counts, key=counts.__getitem__)
        if is_text:
            return cls(form=form)
        endings = Counter(pc.extract_regex(texts, _WHOLE_NUMBER).drop_null().field(1).to_pylist())
        usual = cls(form=form, zeros=max(endings, key=endings.__getitem__, default=""))
        keys = comparable(texts)
        commonest = texts.take(pc.index_in(keys.unique(), keys))
        others = commonest.filter(pc.not_equal(commonest, usual.applied_to(commonest)))
        return usual.model_copy(update={"exceptions": sorted(others.to_pylist())})

    def applied_to(self, values: pa.Array) -> pa.Array:
        if self.zeros is None:
            return in_form(values, self.form)
        encoded = values.dictionary_encode()
        spelled = in_form(_with_zeros(encoded.dictionary, self.zeros), self.form)
        if self.exceptions:
            exceptions = pa.array(self.exceptions)
            places = pc.index_in(comparable(spelled), comparable(exceptions))
            spelled = pc.coalesce(exceptions.take(places), spelled)
        return values if spelled.equals(encoded.dictionary) else spelled.take(encoded.indices)


def respelled(rows: pa.RecordBatch, spellings: Mapping[str, CategorySpelling]) -> pa.RecordBatch:
    columns = [
        spellings[name].applied_to(values) if name in spellings else values
        for name, values in zip(rows.schema.names, rows.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=rows.schema)


def comparable(texts: pa.Array) -> pa.Array:
    """Returns a key for each text, which is equal for all spellings of one category."""
    return in_form(_with_zeros(texts, ""), "NFD")


def form_counts(texts: pa.Array) -> dict[UnicodeForm, int]:
    """Counts, for each Unicode form, the texts that are in that form and not in the other."""
    return {
        "NFC": pc.not_equal(texts, in_form(texts, "NFD")).true_count,
        "NFD": pc.not_equal(texts, in_form(texts, "NFC")).true_count,
    }


def in_form(texts: pa.Array, form: UnicodeForm) -> pa.Array:
    if not pc.string_is_ascii(texts).false_count:
        return texts
    if form == "NFD":
        return pc.utf8_normalize(texts, "NFD")
    # Asked for NFC, Arrow 18 decomposes. Python composes the few texts that may need it.
    found = texts.filter(pc.match_substring_regex(texts, _MAY_COMPOSE)).unique()
    composed = pa.array([unicodedata.normalize(form, t) for t in found.to_pylist()], pa.string())
    return pc.coalesce(composed.take(pc.index_in(texts, found)), texts)


def _with_zeros(texts: pa.Array, zeros: str) -> pa.Array:
    return pc.replace_substring_regex(texts, _WHOLE_NUMBER, rf"\1{zeros}")
