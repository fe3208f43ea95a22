"""Samples the images of stored examples, and measures them for the camera check."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.media.camera_check import CameraReference
from pipeline.data.media.image_measures import (
    SIDE,
    measure_names,
    measures_of,
    picture_column,
    shorter_side,
)
from trainer_module.data.dataset import CONTENT, Column, Dataset, Shard, row_groups

_MOST_IMAGES, _FEWEST_OF_A_ROW_GROUP = 1500, 16
_GROUPS, _NAMES = ("drive", "camera"), ("file", "place")


class Images(NamedTuple):
    """The examples in one folder, and their column of images."""

    folder: Path
    dataset: Dataset
    column: Column

    @classmethod
    def of(cls, examples: Path) -> "Images | None":
        """Returns None for a table, even if it has a column of arrays."""
        dataset = Dataset.of_examples(examples)
        column = picture_column(dataset.columns)
        is_media = column and any(own.name == CONTENT for own in dataset.columns)
        return cls(examples, dataset, column) if column and is_media else None

    def sample(
        self, shards: Sequence[Shard], most: int, without: pa.Array | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yields about `most` rows at random, but none whose content's digest is in `without`."""
        wanted = {self.column.name, *_NAMES, *self._group_columns}
        names = [column.name for column in self.dataset.columns if column.name in wanted]
        groups = [(shard, own) for shard in shards for own in row_groups(self.folder, [shard])]
        random, total, count = np.random.default_rng(0), sum(own.rows for own in shards), 0
        for index in random.permutation(len(groups)):
            shard, group = groups[index]
            places = random.permutation(group.rows)
            if without is not None:
                is_known = pc.is_in(group.load([CONTENT])[CONTENT], without)
                places = places[~is_known.to_numpy(zero_copy_only=False)[places]]
            places = places[: max(-(-most * group.rows // total), _FEWEST_OF_A_ROW_GROUP)]
            for row in group.load(names).take(places).to_pylist() if len(places) else ():
                yield row | {"_origin": f"{shard.source} {shard.span}"}
            if (count := count + len(places)) >= most:
                return

    def contents(self) -> pa.Array:
        groups = row_groups(self.folder, self.dataset.shards)
        return pa.concat_arrays([group.load([CONTENT])[CONTENT] for group in groups])

    def reference(self, shards: Sequence[Shard] | None = None) -> CameraReference | None:
        """Summarises these shards, or else the train split."""
        shards = self.dataset.shards_of("train") if shards is None else shards
        sides = [shorter_side(r[self.column.name], self.column) for r in self.sample(shards, 32)]
        side = int(min(np.median(sides or [SIDE]), SIDE))
        _, measures, groups = self.measured(shards, side)
        return CameraReference.of(measures, measure_names(self.column), side, groups)

    def measured(
        self, shards: Sequence[Shard], side: int, without: pa.Array | None = None
    ) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Returns a sample's names, its measures and its keys in each grouping, ordered by name."""
        names, measures, groups = [], [], []
        for row in self.sample(shards, _MOST_IMAGES, without):
            names.append(" ".join(str(row[key]) for key in _NAMES if row.get(key)))
            measures.append(measures_of([row[self.column.name]], self.column, side)[0])
            groups.append([str(row.get(key)) for key in ("_origin", *self._group_columns)])
        padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in names]
        order = sorted(range(len(names)), key=padded.__getitem__)
        return [names[n] for n in order], np.array(measures)[order], np.array(groups)[order].T

    @property
    def _group_columns(self) -> list[str]:
        labels = [c.name for c in self.dataset.columns if (c.role, c.type) == ("label", "category")]
        return [*_GROUPS, *labels]
