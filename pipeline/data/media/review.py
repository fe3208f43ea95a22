"""Looks over the written examples for duplicate images, and for boxes marked as crowds."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace_common.errors import DataError, counted, listing
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from trainer_module.data import arrays
from trainer_module.data.dataset import CONTENT, Dataset

_SHOWN = 3
_FEW = 10  # Fewer crowds than this may outnumber the objects of a rare class by chance.
_MARKED = "marked as crowds, as difficult or to be ignored"


def notes_on_copies(examples: Path, dataset: Dataset) -> Iterator[str]:
    """Yields a note on images that occur under several labels, or in several splits."""
    label = dataset.label.name
    has_label = bool(label) and not dataset.label.several and dataset.column(label).is_plain
    named = [column.name for column in dataset.columns if column.name in ("file", "place")]
    tables = []
    for shard in dataset.shards:
        rows = pq.read_table(examples / shard.file, columns=[CONTENT, *named, *[label] * has_label])
        name = pc.binary_join_element_wise(*(rows[n] for n in named), " ", null_handling="skip")
        columns = {CONTENT: rows[CONTENT], "name": name, "split": pa.repeat(shard.split, len(rows))}
        tables.append(pa.table(columns | ({"label": rows[label]} if has_label else {})))
    rows = pa.concat_tables(tables)
    for column, what in (("label", "under several labels"), ("split", "in several splits")):
        if column not in rows.column_names:
            continue
        counts = rows.group_by(CONTENT).aggregate([(column, "count_distinct")])
        copied = counts.filter(pc.field(f"{column}_count_distinct") > 1)[CONTENT]
        shown = []
        for content in sorted(copied.to_pylist())[:_SHOWN]:
            names = {
                r[column]: r["name"] for r in rows.filter(pc.field(CONTENT) == content).to_pylist()
            }
            shown.append(" and ".join(f"{name} ({key})" for key, name in list(names.items())[:2]))
        if shown:
            yield f"Found {counted(len(copied), 'image')} {what}, such as {'; '.join(shown)}."


def notes_on_crowds(examples: Path, dataset: Dataset) -> Iterator[str]:
    """Yields notes on the boxes marked as crowds, which are neither learned nor scored.

    Raises `DataError` if most boxes of a class in COCO files are crowds, because CVAT uses that
    mark for something else.
    """
    layout = Layout.read(examples / LAYOUT_FILE)
    crowds, objects = Counter[str](), Counter[str]()
    label = dataset.label.name
    for shard in dataset.shards:
        for rows in pq.read_table(examples / shard.file, columns=["boxes", label]).to_batches():
            for boxes, names in zip(arrays.of_column(rows["boxes"]), rows[label], strict=True):
                for name, is_crowd in zip(names.as_py(), boxes[:, 4], strict=True):
                    (crowds if is_crowd else objects)[name] += 1
    shown = {n: f'{count:,} of {count + objects[n]:,} "{n}"' for n, count in crowds.most_common()}
    swamped = [n for n in shown if crowds[n] > max(objects[n], _FEW - 1)]
    if swamped and layout.format == "coco" and not layout.media.crowds:
        raise DataError(
            f"Most boxes of a class are {_MARKED}, so the model would not learn to find it: "
            f"{listing(shown[name] for name in swamped)}. CVAT sets iscrowd for every object that "
            "is painted as a mask. Set data.crowds to objects if each of these boxes is one "
            "object, or to ignore if they are to be neither learned nor scored."
        )
    if crowds:
        yield f"Boxes {_MARKED} are neither learned nor scored: {listing(shown.values())}."
    if unlearned := [f'"{name}"' for name in shown if not objects[name]]:
        advice = "If those boxes are single objects, set data.crowds to objects."
        yield f"The model will never find {listing(unlearned)}: every box is so marked. {advice}"
