"""Keeps near copies of an image in one split, so that a model is not tested on what it learned."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common.errors import counted
from pipeline.data.examples.part_writer import PartSpec
from pipeline.data.examples.parts import thumbnails_file
from pipeline.data.media.near_copies import near_copies
from pipeline.data.media.thumbnails import THUMBNAIL
from pipeline.data.splits import TRAIN
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.storage.digests import value_digest
from trainer_module.data.dataset import ROW_KEY, SPLITS

_FEW = 20


@dataclass
class Copies:
    """What to do about the near copies among some parts' images."""

    moved: dict[str, str] = field(default_factory=dict)
    """The new split of each row key that must join its copies."""
    in_test_files: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The keys of the test files' images that have a near copy in the training files."""
    notes: list[str] = field(default_factory=list)
    by_part: dict[Path, dict[str, str]] = field(default_factory=dict)
    """`moved`, by the folder of the part that has the row."""

    def applied_to(self, spec: PartSpec) -> PartSpec:
        """Returns the spec of the same part with its rows moved. Other parts stay cached."""
        if not (moved := self.by_part.get(spec.folder)):
            return spec
        folder = spec.folder.with_name(value_digest([spec.folder.name, sorted(moved.items())]))
        layout = spec.layout.model_copy(update={"moved": moved})
        return dataclasses.replace(spec, folder=folder, layout=layout)


def find_copies(specs: Sequence[PartSpec], live: Layout | None, train_keys: Path | None) -> Copies:
    """Groups the near copies, and gives each group one split.

    `live` and `train_keys` are the live model's. Its moves are kept, and a group with one of its
    training images goes to `train`, so that it is never judged on a copy of what it has learned.
    """
    files = [
        (spec, split)
        for spec in specs
        for split in SPLITS
        if spec.file.split in (None, "test") and thumbnails_file(spec.folder, split).exists()
    ]
    if not files:
        return Copies()
    layout, rows = files[0][0].layout, _Rows(files)
    groups, notes = _groups(rows, files)
    is_alike = live and (live.split, live.key_columns) == (layout.split, layout.key_columns)
    earlier = live.moved if live and is_alike else {}
    learned = np.load(train_keys) if train_keys and train_keys.exists() else rows.keys[:0]
    chosen = _splits(rows, groups, earlier, np.isin(rows.keys, learned), files[0][0].given_splits)

    found = Copies(notes=notes)
    for row in np.flatnonzero(chosen != rows.splits):
        move = {str(rows.keys[row]): SPLITS[chosen[row]]}
        found.moved |= move
        found.by_part.setdefault(files[rows.files[row]][0].folder, {}).update(move)
    is_free = ~rows.is_given
    found.in_test_files = rows.keys[rows.is_given & np.isin(groups, groups[is_free])]
    distinct = np.flatnonzero(is_free)[np.unique(rows.keys[is_free], return_index=True)[1]]
    if len(shared := distinct[np.bincount(groups[distinct])[groups[distinct]] > 1]):
        pair = shared[groups[shared] == groups[shared[0]]][:2]
        found.notes.append(
            f"Found {len(shared):,} images that are near copies of each other, such as "
            f"{' and '.join(map(rows.name_of, pair))}. The copies of a picture share one split."
        )
    return found


class _Rows:
    """The key, the split and the class of each image in some parts' files."""

    def __init__(self, files: Sequence[tuple[PartSpec, str]]) -> None:
        layout = files[0][0].layout
        has_classes = layout.label.name and layout.label.type == "category"
        names = [name for name in ("file", "place") if name in layout.by_name]
        columns = [ROW_KEY, *names, *([layout.label.name] if has_classes else [])]
        tables = [
            pq.read_table(s.folder / f"{split}.parquet", columns=columns) for s, split in files
        ]
        table = pa.concat_tables(tables)
        self._names = table.select(names)
        self.keys = table[ROW_KEY].to_numpy()
        self.files = np.repeat(np.arange(len(files)), list(map(len, tables)))
        self.splits = np.array([SPLITS.index(split) for _, split in files])[self.files]
        self.is_given = np.array([bool(spec.file.split) for spec, _ in files])[self.files]
        """Whether each image comes from the test files."""
        self.classes = np.zeros(len(table), int)
        if has_classes and layout.needs.label:
            labels = table[layout.label.name].combine_chunks()
            self.classes = labels.dictionary_encode(null_encoding="encode").indices.to_numpy()

    def name_of(self, row: int) -> str:
        return " ".join(filter(None, (column[row].as_py() for column in self._names.columns)))


def _groups(rows: _Rows, files: Sequence[tuple[PartSpec, str]]) -> tuple[np.ndarray, list[str]]:
    """Returns a number for each row, which the copies of a picture share, and notes."""
    stored = (np.fromfile(thumbnails_file(spec.folder, split), THUMBNAIL) for spec, split in files)
    _, firsts, images = np.unique(rows.keys, return_index=True, return_inverse=True)
    classes = rows.classes[firsts]
    groups = near_copies(np.concatenate(list(stored))[firsts], classes)
    # If most of a class looks alike, as before a fixed camera, then new images will too.
    is_usual = np.bincount(groups)[groups] > np.maximum(np.bincount(classes)[classes] / 2, _FEW)
    groups = np.where(is_usual, len(groups) + np.arange(len(groups)), groups)
    note = (
        f"{counted(int(is_usual.sum()), 'image')} look nearly the same, as those of a fixed camera "
        "do, and are split one by one. If they are frames of videos, set data.split.by."
    )
    return groups[images], [note] if is_usual.any() else []


def _splits(
    rows: _Rows,
    groups: np.ndarray,
    earlier: dict[str, str],
    is_learned: np.ndarray,
    given: Collection[str],
) -> np.ndarray:
    """Returns each row's split. A group takes that of its splits which best keeps the shares."""
    chosen, free = rows.splits.copy(), np.flatnonzero(~rows.is_given)
    sizes = np.zeros((rows.classes.max() + 1, len(SPLITS)))
    np.add.at(sizes, (rows.classes[free], chosen[free]), 1)
    gained, members = np.zeros_like(sizes), defaultdict(list)
    for row in free[np.argsort(rows.keys[free], kind="stable")].tolist():
        members[groups[row]].append(row)
    for own in sorted(members.values(), key=len, reverse=True):
        kept = {earlier[key] for key in map(str, rows.keys[own]) if key in earlier} - {*given}
        if len(own) == 1 and not kept:
            continue
        options = sorted({SPLITS.index(split) for split in kept} or set(chosen[own].tolist()))
        if is_learned[own].any() and len({*options, *chosen[own]}) > 1:
            options = [TRAIN]
        stratum = rows.classes[own[0]]
        left = gained[stratum] - np.bincount(chosen[own], minlength=len(SPLITS))
        outcomes = left + len(own) * np.eye(len(SPLITS))[options]
        best = (outcomes**2 / np.maximum(sizes[stratum], 1)).sum(axis=1).argmin()
        chosen[own], gained[stratum] = options[best], outcomes[best]
    return chosen
