"""Finds the same image under two labels, or in two splits."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace_common.errors import counted
from pipeline.data.media.reader import CONTENT
from trainer_module.data.dataset import Dataset

_SHOWN = 3


def notes_on_copies(examples: Path, dataset: Dataset) -> Iterator[str]:
    label = dataset.label.name
    has_label = bool(label) and dataset.column(label).is_plain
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
