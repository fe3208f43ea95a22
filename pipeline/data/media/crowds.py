"""Counts the boxes that are neither learned nor scored, and refuses a class that they swamp."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from headrace_common.errors import DataError, listing
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from trainer_module.data import arrays
from trainer_module.data.dataset import Dataset

_FEW = 10  # Fewer crowds than this may outnumber the objects of a rare class by chance.
_MARKED = "marked as crowds, as difficult or to be ignored"


def notes_on_crowds(examples: Path, dataset: Dataset) -> Iterator[str]:
    """Only in COCO may the mark mean something else, so only there is a class refused."""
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
        yield f"The model will never find {listing(unlearned)}, for want of other boxes. {advice}"
