"""Writes predictions for images and sequences as tables, COCO results, arrays or images."""

import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from headrace_common import atomic
from headrace_common.errors import ConfigError
from headrace_common.locations import url_of
from pipeline.serving.batch.columns import with_predictions
from pipeline.serving.batch.model import VERSION_COLUMN, Model
from pipeline.serving.batch.writers import Writer, holds_lists, writer_for
from pipeline.serving.output_paths import require_empty
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Outputs
from trainer_module.vision.pictures import colours

Write = Callable[[pa.RecordBatch, Outputs], None]

_MILLISECONDS_A_FRAME = 200


def writer_of_kind(output: Path, model: Model, label: Label) -> AbstractContextManager[Write]:
    """Returns the writer that suits the model's kind of prediction and the output's name."""
    layout = model.layout
    form, suffix = model.source_type.prediction_form, output.suffix.lower()
    if model.writes_a_folder:
        return _folder(output, _save_mask if form == "masks" else _save_frames)
    if form == "boxes" and suffix == ".json":
        return _coco_results(output, label)
    if form != "boxes" and suffix == ".npz":
        return _vectors(output)
    writer = writer_for(output, model.metadata)
    if form == "boxes":
        return _table(output, writer, _boxes)
    return _table(
        output,
        writer,
        lambda rows, o: with_predictions(_names(rows), o, layout, label, holds_lists(output)),
    )


@contextmanager
def _table(
    output: Path, writer: Writer, as_rows: Callable[[pa.RecordBatch, Outputs], pa.RecordBatch]
) -> Iterator[Write]:
    with atomic.writing_file(output) as draft, writer(draft) as write:
        yield lambda rows, outputs: write(as_rows(rows, outputs))


def _names(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    return {name: rows[name] for name in ("file", "place") if not rows[name].null_count}


def _version(outputs: Outputs) -> Outputs:
    """Returns the version's column, which exists only with `--with-version`."""
    return {name: values for name, values in outputs.items() if name == VERSION_COLUMN}


def _boxes(rows: pa.RecordBatch, outputs: Outputs) -> pa.RecordBatch:
    """Returns a table with one row for each box."""
    is_found = outputs["prediction"] != b""
    images = np.nonzero(is_found)[0]
    corners = zip(("xmin", "ymin", "xmax", "ymax"), outputs["boxes"][is_found].T, strict=True)
    return pa.RecordBatch.from_pydict(
        {
            **{name: column.take(images) for name, column in _names(rows).items()},
            "prediction": pa.array(outputs["prediction"][is_found], pa.string()),
            "score": outputs["scores"][is_found],
            **dict(corners),
            **{name: values[images] for name, values in _version(outputs).items()},
        }
    )


@contextmanager
def _coco_results(output: Path, label: Label) -> Iterator[Write]:
    codes = {name: index + 1 for index, name in enumerate(label.classes)} | label.codes
    with atomic.writing_file(output) as draft, draft.open("w", encoding="utf-8") as file:
        file.write("[")

        def write(rows: pa.RecordBatch, outputs: Outputs) -> None:
            named = rows.drop_columns("image").to_pylist()
            for image, place in zip(*np.nonzero(outputs["prediction"] != b""), strict=True):
                name = outputs["prediction"][image, place].decode()
                left, top, right, bottom = outputs["boxes"][image, place].tolist()
                result = {
                    "image_id": _image_id(named[image]),
                    "file_name": named[image]["file"],
                    "category_id": codes[name],
                    "category": name,
                    "bbox": [round(side, 2) for side in (left, top, right - left, bottom - top)],
                    "score": round(float(outputs["scores"][image, place]), 7),
                    **{key: values[image].item() for key, values in _version(outputs).items()},
                }
                file.write(("\n" if file.tell() == 1 else ",\n") + json.dumps(result))

        yield write
        file.write("\n]\n")


def _image_id(row: dict[str, Any]) -> str | int:
    if row["image_id"]:
        return json.loads(row["image_id"])
    name = row["source_id"] or stem_of(row).name
    return int(name) if name.isascii() and name.isdigit() else name


@contextmanager
def _vectors(output: Path) -> Iterator[Write]:
    """Writes an .npz file with the arrays "file" and "embedding".

    The vectors wait in a temporary file, because the array's header needs their number.
    """
    names: list[str] = []
    version: Outputs = {}
    with atomic.writing_file(output) as draft, tempfile.TemporaryFile(dir=draft.parent) as values:

        def write(rows: pa.RecordBatch, outputs: Outputs) -> None:
            if "embedding" not in outputs:
                raise ConfigError(f"This model has no embeddings for {output}. Write a .csv file.")
            names.extend(
                " ".join(parts)
                for parts in zip(*(c.to_pylist() for c in _names(rows).values()), strict=True)
            )
            version.update({name: column[0] for name, column in _version(outputs).items()})
            values.write(outputs["embedding"].astype("<f4").tobytes())

        yield write
        shape = (len(names), values.tell() // 4 // max(len(names), 1))
        values.seek(0)
        with zipfile.ZipFile(draft, "w") as archive:
            for name, array in {"file": np.array(names), **version}.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
            with archive.open("embedding.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                shutil.copyfileobj(values, member)


@contextmanager
def new_folder(output: Path) -> Iterator[Path]:
    """Yields a draft, which becomes `output` on success. That must be absent or empty."""
    require_empty(output)
    if url_of(output):  # The store has nothing there, so the mirror's copy is out of date.
        atomic.remove_folder(output)
    with atomic.writing_folder(output.resolve()) as draft:
        yield draft
        require_empty(output)  # Something else may have written there meanwhile.


@contextmanager
def _folder(output: Path, save: Callable[[str, Outputs], None]) -> Iterator[Write]:
    with new_folder(output) as draft:

        def write(rows: pa.RecordBatch, outputs: Outputs) -> None:
            for index, row in enumerate(rows.select(["file", "place"]).to_pylist()):
                base = draft / stem_of(row)
                base.parent.mkdir(parents=True, exist_ok=True)
                while Path(f"{base}.npz").exists():  # a.png and a.jpg have one stem.
                    base = base.with_name(f"{base.name}_")
                own = {name: values[index] for name, values in outputs.items()}
                np.savez_compressed(f"{base}.npz", allow_pickle=False, **own)
                save(str(base), own)

        yield write


def stem_of(row: Mapping[str, Any]) -> PurePosixPath:
    """Returns a relative path for the row's files, without a suffix."""
    parts = [part for part in PurePosixPath(row["file"]).parts if part not in ("..", "/")]
    name = re.sub(r"\.\w+(\.gz)?$", "", parts[-1])
    place = re.sub(r"\W+", "-", f" {row['place']}".replace(",", "")) if row["place"] else ""
    return PurePosixPath(*parts[:-1], name + place)


def _save_mask(base: str, outputs: Outputs) -> None:
    ids = outputs["prediction"]
    mask = Image.fromarray(ids.astype(np.uint8 if ids.max() < 256 else np.uint16))
    if mask.mode == "L":  # The values stay class ids, and a viewer shows them in colour.
        mask.putpalette(colours(np.arange(256)).tobytes())
    notes = PngInfo()
    for name, value in _version(outputs).items():
        notes.add_text(name, str(value))
    mask.save(f"{base}.png", pnginfo=notes)
    confidence = np.round(255 * outputs["confidence"]).astype(np.uint8)
    Image.fromarray(confidence).save(f"{base}.confidence.png", pnginfo=notes)


def _save_frames(base: str, outputs: Outputs) -> None:
    first, *rest = map(Image.fromarray, outputs["prediction"])
    first.save(
        f"{base}.gif",
        save_all=True,
        append_images=rest,
        duration=_MILLISECONDS_A_FRAME,
        loop=0,
        comment="".join(f"{name} {value}" for name, value in _version(outputs).items()),
    )
