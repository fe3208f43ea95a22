"""Removes the rows or groups of the test files that also occur in the training files."""

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common import atomic
from headrace_common.errors import DataError, counted, listing
from pipeline.data.examples.part_writer import PartSpec
from pipeline.data.examples.parts import Part, batches_of
from pipeline.data.splits import copies_by_chance
from pipeline.data.tables.row_keys import row_keys
from pipeline.workspace.records.origins import ORIGINS_FOLDER, origins_writer
from pipeline.workspace.records.part_folders import PART_FILE, discard
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import folder_digests, value_digest
from trainer_module.data.dataset import ROW_KEY, SPLITS

Written = tuple[PartSpec, Part]
_TEST = "test.parquet"
_RARE = 0.05


def without_overlap(
    written: Sequence[Written], columns: list[str] | None, near_copies: np.ndarray
) -> tuple[list[Written], list[str]]:
    """Returns the parts without the overlapping test rows, and a note if there were any.

    Rows are compared on `columns`, or on their row keys if that is None. `near_copies` are the
    row keys of further test images to leave out.
    """
    tests = [spec for spec, part in written if spec.file.split == "test" and part.rows]
    learned = [
        spec.folder / f"{split}.parquet"
        for spec, part in written
        for split in SPLITS
        if not spec.file.split and split in part.rows
    ]
    if not (tests and learned) or tests[0].layout.numbers_copies:
        return list(written), []
    known, counts = np.unique(_keys(learned, columns), return_counts=True)
    are_known = {s.folder: np.isin(_keys([s.folder / _TEST], columns), known) for s in tests}
    equal = sum(int(own.sum()) for own in are_known.values())
    for folder in are_known if len(near_copies) else ():
        are_known[folder] |= np.isin(_keys([folder / _TEST], None), near_copies)
    is_known, by = np.concatenate(list(are_known.values())), tests[0].layout.split.by
    if columns == tests[0].layout.key_columns and tests[0].layout.media.area_side:
        by = by or tuple(columns)
    usual = counts[counts > 1].sum() / counts.sum()
    if not is_known.any() or (
        not (by or columns)
        and _overlap_is_chance(is_known, usual, learned[0], tests[0], counts.sum())
    ):
        return list(written), []
    what = (
        f"whose {listing(by)} the training files have too"
        if by
        else "that the training files have too"
    )
    if near := int(is_known.sum()) - equal:
        what += f", {near:,} of them as near copies: resized, recompressed, cropped or brightened"
    if is_known.all():
        advice = " If new rows will have the same ones, set data.split.by to []." * bool(by)
        raise DataError(
            f"The test files have only rows {what}, so they cannot show how the model does on new "
            f"ones. Give other test files, or none.{advice}"
        )
    kept = [
        _without(spec, part, are_known[spec.folder]) if spec.folder in are_known else (spec, part)
        for spec, part in written
    ]
    return kept, [f"Left out {counted(int(is_known.sum()), 'test row')} {what}."]


def _keys(files: Sequence[Path], columns: list[str] | None) -> np.ndarray:
    batches = (rows for file in files for rows in batches_of(file, columns or [ROW_KEY]))
    return np.concatenate([row_keys(b, columns) if columns else b[0].to_numpy() for b in batches])


def _overlap_is_chance(
    is_known: np.ndarray, usual: float, train: Path, spec: PartSpec, rows: int
) -> bool:
    """Returns whether the columns have so few values that unrelated rows match this often."""
    some = next(batches_of(train))
    names = [name for name in spec.layout.key_columns if name in some.schema.names]
    chance = 4 * np.sqrt(max(usual * (1 - usual), 0.01) * (1 / len(is_known) + 2 / rows))
    return copies_by_chance(some.select(names), rows) > _RARE and is_known.mean() <= usual + chance


def _without(spec: PartSpec, part: Part, is_known: np.ndarray) -> Written:
    if not is_known.any():
        return spec, part
    name = value_digest([spec.folder.name, np.packbits(is_known).tobytes().hex()])
    folder, left = spec.folder.with_name(name), int((~is_known).sum())
    discard(folder)
    with atomic.writing_folder(folder) as draft:
        for file in (Path(_TEST), Path(ORIGINS_FOLDER, _TEST)):
            _copy_rows(spec.folder / file, draft / file, ~is_known)
        update = {"rows": {"test": left} if left else {}, "digests": folder_digests(draft)}
        (part := part.model_copy(update=update)).write(draft / PART_FILE)
    mirror.store(folder, last=PART_FILE)
    return dataclasses.replace(spec, folder=folder), part


def _copy_rows(source: Path, target: Path, is_kept: np.ndarray) -> None:
    with ExitStack() as files:
        writer, start = None, 0
        for rows in batches_of(source):
            if writer is None:
                writer = files.enter_context(_writer(target, rows.schema))
            if len(kept := rows.filter(is_kept[start : (start := start + len(rows))])):
                writer.write_batch(kept)


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    if path.parent.name == ORIGINS_FOLDER:
        return origins_writer(path)
    return pq.ParquetWriter(path, schema, write_statistics=False)
