import sqlite3
from contextlib import closing

import pytest

from headrace_common.errors import ConfigError
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.records.root import Root
from tests.files import write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("layout.json", '{"columns": 2, "theme": "dark"}'),
        ("layout.json", "// a comment"),
        ("digests.json", '{"cat.jpg": "9f86d0"}'),
        ("digests.json", "[]"),
        ("format.json", '{"indent": 2}'),
        (".lock", "4711"),
        ("parts", "bolt, nut"),
    ],
)
def test_a_users_file_under_one_of_the_roots_names_is_refused(tmp_path, name, content):
    file = write(tmp_path / name, content)
    with pytest.raises(ConfigError, match=f"{name} .*Headrace.* choose another root"):
        Root(tmp_path).locked().__enter__()
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_text() == content


def test_a_users_database_gets_no_tables(tmp_path):
    root = Root(tmp_path)
    with closing(sqlite3.connect(root.metadata)) as database:
        database.execute("create table photos (name)")
    before = root.metadata.read_bytes()
    for command in (all_runs, lambda root: root.locked().__enter__()):
        with pytest.raises(ConfigError, match="metadata.sqlite was not written by Headrace"):
            command(root)
    assert root.metadata.read_bytes() == before


def test_a_torn_file_of_its_own_does_not_stop_a_root(tmp_path):
    root = Root(tmp_path)
    with root.locked():
        write(tmp_path / "layout.json", '{"colu')
    with root.locked():
        assert root.latest_layout() is None
