"""Tells a label of tags from one of classes, and finds what separates the tags."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import pyarrow as pa

from headrace_common.errors import DataError
from pipeline.data.tables.values import cells, inference
from pipeline.data.tables.values.tags import bracketed, separated
from pipeline.workspace.records.layout import TagSpelling

Verdict = Literal["tags", "classes", "either"]
_SEPARATORS = "|;,\n"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")

# These are shares of the items in cells that have several.
_NEARLY_ALL, _MOST, _SOME = 0.9, 0.75, 0.25
_FEWEST_SPACED_CELLS = 12


class TagsInDoubtError(DataError):
    """The cells of the label `column` could be lists of tags, or classes."""

    column = ""


def has_tags(name: str, values: pa.Array, missing: Sequence[str] = ()) -> bool:
    """Returns whether a label's cells are plainly lists of tags.

    Raises:
        TagsInDoubtError: If they could as well be classes.
        DataError: If they are lists of numbers that are not tags.
    """
    counts = _counted(values, missing)
    lists = {text: items for text in counts if (items := bracketed(text)) is not None}
    if sum(counts[text] for text in lists) > counts.total() / 2:
        return _are_tag_lists(name, lists)
    verdicts = {mark: _verdict(counts, mark) for mark in f"{_SEPARATORS} "}
    if "tags" in verdicts.values():
        return True
    for mark in (mark for mark, verdict in verdicts.items() if verdict == "either"):
        example = next(text for text, _ in counts.most_common() if mark in text)
        doubt = TagsInDoubtError(
            f'In the label "{name}", a cell such as "{example[:60]}" could be several tags or one '
            f'class. In data.types, give "{name}" the type tags or category.'
        )
        doubt.column = name
        raise doubt
    return False


def spelling_of(
    values: pa.Array, earlier: TagSpelling | None, missing: Sequence[str] = ()
) -> TagSpelling:
    """Returns how a label of tags is written. `earlier` is the live model's spelling."""
    counts = _counted(values, missing)
    lists = {text: items for text in counts if (items := bracketed(text)) is not None}
    has_brackets = sum(counts[text] for text in lists) > counts.total() / 2
    bare = Counter({text: count for text, count in counts.items() if text not in lists})
    listed, written = "".join({i for items in lists.values() for i in items}), "".join(bare)
    possible = [mark for mark in _SEPARATORS if mark not in listed]
    used = [mark for mark in possible if mark in written]
    if earlier and not has_brackets:  # Another mark than before may be part of a tag.
        plain = [mark for mark in used if _verdict(bare, mark) == "tags"]
        used = [mark for mark in earlier.separators if mark in written] or plain
        possible = list(earlier.separators)
    elif not (used or has_brackets) and " " in written:
        used = [" "]
    # Where no cell shows a separator, later files may use any that is not part of a tag.
    separators = _separators_among(used, bare) if used else "".join(possible)
    return TagSpelling(separators=separators, has_brackets=has_brackets)


def _separators_among(marks: Sequence[str], texts: Collection[str]) -> str:
    """Returns the mark that gives the fewest distinct tags, and any that people use beside it."""
    items = {mark: {item for text in texts for item in separated(text, mark)} for mark in marks}
    best = min(marks, key=lambda mark: len(items[mark]))
    tags, chosen = items[best], best
    for mark in (mark for mark in marks if mark != best):
        are_known = [set(separated(tag, mark)) <= tags for tag in tags if mark in tag]
        chosen += mark * (sum(are_known) > len(are_known) / 2)
    return chosen


def _counted(values: pa.Array, missing: Sequence[str]) -> Counter[str]:
    if values.type != pa.string():
        return Counter()
    texts = cells.present(cells.as_text(values), (*cells.MISSING_TEXT, "NA", *missing)).drop_null()
    return Counter({own["values"]: own["counts"] for own in texts.value_counts().to_pylist()})


def _are_tag_lists(name: str, lists: Mapping[str, list[str]]) -> bool:
    items = {item for own in lists.values() for item in own}
    lengths = set(map(len, lists.values()))
    if not all(map(_NUMBER.fullmatch, items)) or any('"' in t or "'" in t for t in lists):
        # A class may be written in brackets, as [deleted] is.
        return any(own != [text[1:-1]] for text, own in lists.items())
    if lengths == {2} and len(lists) > 1:
        ends = [end for pair in sorted(list(map(float, p)) for p in lists.values()) for end in pair]
        if ends == sorted(ends):  # They are ranges, such as [0, 10] and [10, 20].
            return False
    has_repeats = sum(len(set(own)) < len(own) for own in lists.values()) > len(lists) * _SOME
    if (len(lengths) == 1 and has_repeats) or not all(i.lstrip("-").isdigit() for i in items):
        raise DataError(
            f'The label "{name}" has lists of numbers, such as {next(iter(lists))[:60]}. Give each '
            "position a column of its own, and list those columns in data.label. If the numbers "
            f'are the names of tags, give "{name}" the type tags in data.types.'
        )
    return True


def _verdict(counts: Counter[str], mark: str) -> Verdict:
    """Judges by how freely the items between the marks combine.

    Tags occur alone and in other combinations. The parts of a class, such as a town and its state,
    keep their places, and the rarer part comes with the same other part each time.
    """
    split = {text: separated(text, mark) for text in counts} if mark in "".join(counts) else {}
    several = {text: items for text, items in split.items() if len(set(items)) > 1}
    if not several:
        return "classes"
    cells_with = Counter(item for own in set(map(frozenset, split.values())) for item in own)
    firsts = {items[0] for items in split.values() if items}
    alone = {items[0] for items in split.values() if len(items) == 1}

    def share(wanted: set[str], start: int = 0) -> float:
        found = [(counts[text], items[start:]) for text, items in several.items()]
        hits = sum(count * sum(item in wanted for item in items) for count, items in found)
        return hits / sum(count * len(items) for count, items in found)

    recurring = share({item for item, count in cells_with.items() if count > 1})
    moving, standing = share(firsts, start=1), share(alone)
    if mark == " ":  # Most classes of several words are phrases, such as "very good".
        is_rich = len(counts) >= max(2 * len(cells_with), _FEWEST_SPACED_CELLS)
        is_long = max(map(len, several.values())) > 2
        return "either" if is_rich and is_long and moving >= _SOME else "classes"
    if mark == "," and inference.number_count(pa.array(several)) > len(several) * _NEARLY_ALL:
        # Decimals are as often below the whole part as above it, and sorted tags never are.
        pairs = [items for items in several.values() if all(map(str.isdigit, items))]
        is_sorted = all(int(items[0]) < int(items[1]) for items in pairs)
        is_varied = len({items[1] for items in pairs}) > 1
        return "either" if is_sorted and is_varied and moving >= _MOST else "classes"
    paths = {(tuple(own[:n]), item) for own in split.values() for n, item in enumerate(own)}
    if len(paths) == len(cells_with):  # Each item has one parent, as in "Yes, often" and "Yes".
        return "either" if standing and mark != "," else "classes"
    if recurring >= _MOST and (moving >= _SOME or (standing and recurring >= _NEARLY_ALL)):
        return "tags"
    return "either" if recurring >= _NEARLY_ALL or moving >= 2 * _SOME else "classes"
