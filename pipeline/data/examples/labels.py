"""Summarises the label over all parts, and refuses a label that no model could learn."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from headrace_common.errors import DataError, counted, listing
from pipeline.data.classes import class_counts, require_few_classes
from pipeline.data.examples.parts import Part, merged_moments
from pipeline.data.survey import Survey
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import Label


def summarise_label(layout: Layout, parts: Sequence[tuple[str, Part]]) -> Label:
    """Returns the label's classes, or its mean and deviation.

    `parts` pairs each part with a name for its files, which messages use.
    """
    labels = [_summary(column, layout, parts) for column in layout.labels]
    return Label.of_several(labels) if labels else Label()


def require_sound_classes(found: Survey, where: str) -> None:
    """Raises what `summarise_label` would, as far as the sample of the files `where` shows it."""
    layout = found.layout
    for column in layout.labels if found.is_representative else ():
        if (column.type == "category" or column.tags) and column.name in found.sample.schema.names:
            counts = class_counts(cells := found.sample[column.name], layout)
            _refuse_misspellings(dict.fromkeys(counts, where), counts, layout.label_map)
            if len(counts) == 1 and found.is_whole and not column.tags:
                raise _one_class(column, next(iter(counts)), "the data", cells.null_count > 0)


def notes_on_unlabelled(layout: Layout, parts: Sequence[Part]) -> list[str]:
    if not (unlabelled := sum(part.unlabelled for part in parts)):
        return []
    lacking = sum((Counter(part.lacking) for part in parts), Counter[str]())
    each = listing(f'"{name}" is empty in {count:,}' for name, count in lacking.most_common())
    which = f": {each}" if layout.label_order else ""
    return [f"Left out {counted(unlabelled, 'row')} without a label{which}."]


def _summary(column: ColumnLayout, layout: Layout, parts: Sequence[tuple[str, Part]]) -> Label:
    if column.type == "number":
        return _numeric(column.name, [part for _, part in parts])
    in_train: Counter[str] = Counter()
    first_seen_in: dict[str, str] = {}
    for file, part in parts:
        by_split = part.labels[column.name].classes
        in_train.update(by_split.get("train", {}))
        for counts in by_split.values():
            first_seen_in = dict.fromkeys(counts, file) | first_seen_in
    _refuse_misspellings(first_seen_in, in_train, layout.label_map)
    if column.tags:
        rows = sum(part.rows.get("train", 0) for _, part in parts)
        return _of_tags(column, {tag: in_train[tag] for tag in first_seen_in}, rows)
    if not in_train:
        raise DataError(f'In the train split, the label "{column.name}" has no class at all.')
    if len(in_train) < 2 and column.type != "categories":  # Boxes have the background as another.
        where = "the data" if len(first_seen_in) < 2 else "the train split"
        raise _one_class(column, next(iter(in_train)), where, any(p.unlabelled for _, p in parts))
    classes = sorted(first_seen_in, key=float if column.spelled_as == "number" else str)
    if layout.label_order:
        classes = list(column.no_and_yes)
        for other in (name for name in first_seen_in if name not in classes):
            raise DataError(
                f'The label "{column.name}" is mostly 0 or 1, but {first_seen_in[other]} has '
                f"{other}. Correct that, or make the label a number in data.types."
            )
    codes = layout.codes or {name: int(name) for name in classes if column.type == "array"}
    return Label(name=column.name, class_counts={c: in_train[c] for c in classes}, codes=codes)


def _of_tags(column: ColumnLayout, counts: Mapping[str, int], rows: int) -> Label:
    require_few_classes(column, counts)
    if all(count in (0, rows) for count in counts.values()):
        what = "the same tags in every row" if any(counts.values()) else "no tag at all"
        raise DataError(f'In the train split, the label "{column.name}" has {what}.')
    tags = sorted(counts, key=int if all(map(str.isdecimal, counts)) else str)
    ordered = {tag: counts[tag] for tag in tags}
    return Label(name=column.name, class_counts=ordered, has_tags=True, rows=rows)


def _numeric(name: str, parts: Sequence[Part]) -> Label:
    count, moments = 0, (0.0, 0.0)
    for part in parts:
        rows, own = part.rows.get("train", 0), part.labels[name].moments
        moments, count = merged_moments(count, moments, rows, own), count + rows
    deviation = (moments[1] / count) ** 0.5
    if deviation <= 1e-12 * abs(moments[0]):
        raise DataError(f'The label "{name}" is {moments[0]:g} in every row of the train split.')
    return Label(name=name, mean=moments[0], deviation=deviation)


def _one_class(column: ColumnLayout, name: str, where: str, has_unlabelled: bool) -> DataError:
    advice = ' Empty cells count as no label. To make them a class, set data.label_map: {"": "no"}.'
    return DataError(
        f'In {where}, the label "{column.name}" has only one class, "{name}". A model needs rows '
        f"of at least two.{advice * has_unlabelled}"
    )


def _refuse_misspellings(
    first_seen_in: Mapping[str, str], counts: Counter[str], mapped: Mapping[str, str]
) -> None:
    alike = defaultdict(list)
    for name in first_seen_in:
        if name not in mapped:
            alike["".join(name.casefold().strip(".,;'\"").split())].append(name)
    groups = (names for names in alike.values() if len(names) > 1)
    found = [sorted(names, key=lambda name: (len(name), -counts[name]))[:2] for names in groups]
    if found:
        lines = [
            f'The label "{b}" in {first_seen_in[b]} is likely a misspelling of '
            f'"{a}" in {first_seen_in[a]}.'
            for a, b in found
        ]
        mapping = ", ".join(f'"{b}": "{a}"' for a, b in found)
        advice = f"Set data.label_map to {{{mapping}}}, or map a label to itself to keep it apart."
        raise DataError("\n".join([*lines, advice]))
