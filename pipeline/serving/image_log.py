"""What the prediction log keeps in place of images, masks and frames."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from pipeline.data.media.image_measures import measure_names, picture_column, thumbnail_of
from trainer_module.data.dataset import Column, Label
from trainer_module.metrics.base import Outputs

MEASURE = "image."
"""The prefix of each measure's name among the logged inputs."""
THUMBNAIL, PATH = "image.thumbnail", "image.path"
CLASS_SHARES = "class_shares"


def checksum_of(cell: bytes) -> str:
    """Returns what stands for an image or an array, which is enough to tell a retry."""
    return hashlib.sha256(cell).hexdigest()


def inputs_to_log(
    cells: Mapping[str, Sequence[bytes]],
    columns: Sequence[Column],
    measures: np.ndarray | None,
    kept_share: float,
) -> dict[str, pa.Array]:
    """Returns each feature's checksums, the measures, and thumbnails of a share of the images."""
    checksums = {name: list(map(checksum_of, own)) for name, own in cells.items()}
    found = {name: pa.array(own, pa.string()) for name, own in checksums.items()}
    if measures is None or not (column := picture_column(columns)):
        return found
    for name, values in zip(measure_names(column), measures.T, strict=True):
        found[MEASURE + name] = pa.array(values)
    if kept_share:
        pairs = zip(cells[column.name], checksums[column.name], strict=True)
        thumbnails = [
            thumbnail_of(cell, column) if int(checksum[:8], 16) < kept_share * 2**32 else None
            for cell, checksum in pairs
        ]
        found[THUMBNAIL] = pa.array(thumbnails, pa.binary())
    return found


def outputs_to_log(outputs: Outputs, label: Label) -> Outputs:
    """Returns the outputs without those that are pictures. A mask becomes its classes' shares."""
    found = {}
    for name, values in outputs.items():
        axes = np.ndim(values[0]) if len(values) else 0
        if name == "prediction" and axes == 1 and "embedding" in outputs:
            continue  # Without classes, it repeats the embedding.
        if axes == values.ndim - 1 and (axes < 2 or name == "boxes"):
            found[name] = values
        elif name == "confidence":
            found[name] = np.array([own.mean() for own in values], np.float32)
        elif name == "prediction" and axes == 2 and label.codes:
            codes = [label.codes.get(own, -1) for own in label.classes]
            shares = [[np.mean(mask == code) for code in codes] for mask in values]
            found[CLASS_SHARES] = np.array(shares, np.float32)
    return found
