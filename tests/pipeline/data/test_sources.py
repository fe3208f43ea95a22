"""The contract of `Source`, which every kind of data must keep. No pipeline runs here."""

import pickle
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from headrace_common.errors import HeadraceError
from pipeline.data.file_patterns import would_read
from pipeline.data.kinds import SOURCES
from pipeline.data.source import Precedent
from pipeline.data.sql.source import QuerySource
from pipeline.workspace.config.data import Data
from pipeline.workspace.storage.digests import DigestMemo
from tests import media
from trainer_module.data.dataset import ARROW_TYPES
from trainer_module.task_settings import Needs

EXAMPLES = 12
FOLDERS = ("train", "test")
WORKER = """
import pickle, sys
source, files, layout = pickle.load(sys.stdin.buffer)
rows = [chunk.rows for group in source.groups(files, ()) for chunk in source.read(group, layout)]
assert "tensorflow" not in sys.modules
pickle.dump(rows, sys.stdout.buffer)
"""


def orders(random):
    return pd.DataFrame(
        {
            "price": random.normal(50, 10, EXAMPLES).round(2),
            "shop": random.choice(["north", "south"], EXAMPLES),
            "returned": ["kept", "sent back"] * (EXAMPLES // 2),
        }
    )


def write_table(folder, random):
    orders(random).to_csv(folder / "orders.csv", index=False)
    return {"path": str(folder.parent), "label": "returned"}


def write_database(folder, random):
    file = folder.parent / "shop.db"
    with closing(sqlite3.connect(file)) as database:
        orders(random).to_sql(f"{folder.name}_orders", database, index=False, if_exists="replace")
    query = "select * from train_orders union all select * from test_orders"
    return {"database": f"sqlite:///{file}", "query": query, "label": "returned"}


def write_images(folder, random):
    for index in range(EXAMPLES):
        kind = ("upright", "flat")[index % 2]
        media.save(folder / kind / f"{index}.png", media.stripes(random, kind))
    return {"path": str(folder.parent)}


def write_boxes(folder, random):
    for index in range(EXAMPLES):
        media.write_voc_image(folder, f"{folder.name}{index}", *media.scene(random, 2))
    return {"path": str(folder.parent)}


def write_tiles(folder, random):
    for index in range(EXAMPLES):
        bands, doy, _, mask = media.field(random)
        np.savez(folder / f"{index}.npz", bands=bands[0], doy=doy, mask=mask)
    return {"path": str(folder.parent)}


def write_episodes(folder, random):
    for index in range(EXAMPLES):
        np.savez(folder / f"{index}.npz", **media.moving_square(random))
    return {"path": str(folder.parent)}


WRITERS = {
    SOURCES["table"]: write_table,
    QuerySource: write_database,
    SOURCES["images"]: write_images,
    SOURCES["boxes"]: write_boxes,
    SOURCES["tiles"]: write_tiles,
    SOURCES["episodes"]: write_episodes,
}
"""Each writes `EXAMPLES` examples into one of the `FOLDERS`, and returns the `data` settings."""


class Case:
    """One source and its sample data."""

    def __init__(self, source_type, folder):
        assert source_type in WRITERS, f"Add sample data for {source_type.__name__} to WRITERS."
        self.source_type, self.folder = source_type, folder
        self.data_folder = folder / "data"
        self.write(seed=0)

    def write(self, seed):
        random = np.random.default_rng(seed)
        for name in FOLDERS:
            (own := self.data_folder / name).mkdir(parents=True, exist_ok=True)
            settings = WRITERS[self.source_type](own, random)
        needs = Needs(kind=self.source_type.kind, label=not self.source_type.is_its_own_label)
        self.configured = self.source_type(Data(**settings), needs)

    def look(self):
        """Calls the source in ExampleGen's order. Returns the captured source and its survey."""
        (parts := self.folder / "parts").mkdir(exist_ok=True)
        source = self.configured.captured(parts, DigestMemo(self.folder / "memo"))
        return source, source.settle(source.survey(Precedent()))

    def fingerprints(self):
        source, found = self.look()
        digests = source.fingerprints(found, DigestMemo(self.folder / "memo"))
        assert set(digests) == set(found.paths)
        return digests


@pytest.fixture(params=[*SOURCES.values(), QuerySource], ids=lambda source: source.__name__)
def case(request, tmp_path):
    return Case(request.param, tmp_path)


def chunks_of(source, found):
    groups = source.groups(found.files, ())
    return [chunk for group in groups for chunk in source.read(group, found.layout)]


def test_the_survey_finds_files_and_a_layout(case):
    source, found = case.look()
    assert found.files and all(path.is_file() for path in found.paths)
    assert any(column.role == "feature" for column in found.layout.columns)
    assert len(found.sample) and not found.doubts
    # `check` and `init` survey without a snapshot, and must see the same columns.
    assert case.configured.survey(Precedent()).layout.columns == found.layout.columns
    # Once a model is live, the same data must be read in the same way.
    again = source.settle(source.survey(Precedent(found.layout, found.layout)))
    assert (again.files, again.layout) == (found.files, found.layout)


def test_the_groups_hold_each_file_once(case):
    source, found = case.look()
    for known in ((), found.paths[:1], found.paths):
        groups = source.groups(found.files, known)
        held = Counter(file.path for group in groups for file in group)
        assert held == Counter({file.path for file in found.files})
        assert all(len({(f.source, f.split, f.span) for f in group}) == 1 for group in groups)


def test_every_example_is_read_and_fits_the_layout(case):
    source, found = case.look()
    chunks = chunks_of(source, found)
    assert sum(len(chunk.rows) for chunk in chunks) == EXAMPLES * len(FOLDERS)
    expected = {column.name: ARROW_TYPES[column.type] for column in found.layout.columns}
    keys = {*found.layout.key_columns, *(source.identifying_columns(found.layout) or ())}
    for chunk in chunks:
        assert not chunk.bad_rows
        assert {name: chunk.rows[name].type for name in expected} == expected
        assert keys <= set(chunk.rows.schema.names)


def test_a_worker_reads_the_same_rows_from_a_pickle_without_tensorflow(case):
    source, found = case.look()
    assert pickle.loads(pickle.dumps(source)) == source
    job = pickle.dumps((source, found.files, found.layout))
    worker = subprocess.run([sys.executable, "-c", WORKER], input=job, capture_output=True)
    assert worker.returncode == 0, worker.stderr.decode()
    theirs = pa.Table.from_batches(pickle.loads(worker.stdout))
    for _ in range(2):
        assert pa.Table.from_batches([c.rows for c in chunks_of(source, found)]).equals(theirs)


def test_fingerprints_follow_content(case):
    first = case.fingerprints()
    case.write(seed=0)
    assert case.fingerprints() == first
    case.write(seed=1)
    assert set(case.fingerprints().values()).isdisjoint(first.values())


def test_what_it_says_of_itself_is_true(case):
    source, found = case.look()
    assert isinstance(source, SOURCES[source.kind])
    assert source.has_plain_columns == all(c.as_column().is_plain for c in found.layout.columns)
    assert source.is_its_own_label == (not found.layout.label.name)
    assert source.splits_by_rule_alone == (not found.given_splits)
    if source.files_are_spans:
        assert len(source.groups(found.files, ())) == len(found.files)
    assert source.row_group_size > 0 and source.bad_row_advice.endswith(".")
    assert source.where(found.files) in source.describe(found, "a task")
    beside_keys, ending = source.comments(found)
    assert set(beside_keys) <= set(Data.model_fields)
    assert all(line.lstrip().startswith("#") for line in ending if line)


def test_its_patterns_cover_its_files_and_it_skips_the_names_that_it_lists(case):
    source, before = case.configured, case.fingerprints()

    def is_input(file):
        return any(would_read(own, file, source.skipped_names) for _, own in source.patterns())

    assert all(is_input(file) for file in case.data_folder.rglob("*") if file.is_file())
    assert not is_input(case.folder / "predictions.csv")
    (notes := case.data_folder / "train" / "notes.md").write_text("# Not data")
    assert source.skipped_names.match(notes.name) and not is_input(notes)
    assert case.fingerprints() == before


def test_absent_data_is_refused_with_a_message(case):
    case.data_folder.rename(case.folder / "moved")
    with pytest.raises(HeadraceError, match=r"data\.(path|database)"):
        case.look()
