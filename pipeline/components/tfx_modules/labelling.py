"""Adds a label that `preprocessing_fn` makes to the examples, in a `ModuleProcess`."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common import atomic
from headrace_common.errors import DataError
from pipeline.components.tfx_modules.made_label import GRAPH_FOLDER, LabelMaker, Sources
from pipeline.data.classes import class_counts, require_few_classes
from pipeline.data.examples.labels import summarise_label
from pipeline.data.examples.parts import LabelCounts, Part, batches_of, merged_moments
from pipeline.data.tables.values.inference import are_numbered_classes
from pipeline.workspace.records.layout import ColumnLayout, Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from trainer_module.data.dataset import Dataset, Label, Shard, bundles, row_groups


def add_label(examples: Path, key: str, sources: Sources, live: ColumnLayout | None) -> Label:
    """Rewrites the examples with the output `key` as their label, and returns that.

    The column that was the label, and the outcomes, become targets: the module gets them, and no
    caller has to send them. `live` is the live model's label, whose type is kept.
    """
    dataset, layout = Dataset.of_examples(examples), Layout.read(examples / LAYOUT_FILE)
    maker = LabelMaker(examples / GRAPH_FOLDER, key, sources.columns, dataset.columns)
    name = key
    while name in layout.by_name:
        name += "_xf"
    first = next(bundles(row_groups(examples, dataset.shards_of("train")))).load()
    label = _column_for(name, maker.values(first), live)
    targets = {dataset.label.name, *sources.outcomes}
    columns = [
        own.model_copy(update={"role": "target"}) if own.name in targets else own
        for own in (*layout.columns, label)
    ]
    layout = layout.model_copy(update={"columns": columns})
    parts = [("the examples", _rewrite(examples, own, maker, label)) for own in dataset.shards]
    kept = {name, *(column.name for column in dataset.columns)}
    dataset = dataset.model_copy(
        update={
            "columns": [column.as_column() for column in columns if column.name in kept],
            "label": summarise_label(layout.model_copy(update={"label_map": {}}), parts),
        }
    )
    dataset.write(examples / "dataset.json")
    layout.write(examples / LAYOUT_FILE)
    return dataset.label


def _column_for(name: str, values: pa.Array, live: ColumnLayout | None) -> ColumnLayout:
    if values.type == pa.string():
        return ColumnLayout(name=name, type="category", role="label")
    is_as_before = live and live.name == name and live.type == "number"
    if is_as_before or not are_numbered_classes(values):
        return ColumnLayout(name=name, type="number", role="label")
    return ColumnLayout(name=name, type="category", role="label", spelled_as="number")


def _rewrite(examples: Path, shard: Shard, maker: LabelMaker, label: ColumnLayout) -> Part:
    """Writes a new file, because the shard is a hard link to a cached part."""
    path, counts = examples / shard.file, Counter[str]()
    seen, moments = 0, (0.0, 0.0)
    with atomic.writing_file(path) as draft:
        kind = pa.float64() if label.type == "number" else pa.string()
        schema = pq.read_schema(path).append(pa.field(label.name, kind))
        with pq.ParquetWriter(draft, schema, write_statistics=False) as writer:
            for rows in batches_of(path):
                labels = maker.labels(rows, label.type)
                if labels.null_count:
                    raise DataError(
                        f'preprocessing_fn gives NaN, infinity or no class as "{label.name}" for '
                        f"some rows of the {shard.split} split."
                    )
                writer.write_batch(rows.append_column(label.name, labels))
                if label.type == "number":
                    own = float(np.mean(labels)), float(np.var(labels)) * len(labels)
                    moments = merged_moments(seen, moments, len(labels), own)
                else:
                    counts.update(class_counts(labels, Layout(columns=[label])))
                seen += len(labels)
                require_few_classes(label, counts)
    return Part(
        rows={shard.split: seen},
        labels={label.name: LabelCounts(classes={shard.split: dict(counts)}, moments=moments)},
    )
