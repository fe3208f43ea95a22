import os
import signal
import subprocess
import sys
import time

import pytest

ENDLESS = "with recursive t(n) as (select 1 union all select n + 1 from t) select max(n) from t"


def has_begun(scratch):
    """The snapshot's file is made just before the query is sent."""
    return any(scratch.rglob(".partial-*"))


@pytest.mark.parametrize(
    ("engine", "number"), [("sqlite", signal.SIGINT), ("duckdb", signal.SIGTERM)]
)
def test_a_signal_ends_a_slow_query_and_leaves_no_rows(tmp_path, engine, number):
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "shop.db").touch()
    (tmp_path / "a.csv").write_text("id\n1\n")
    if engine == "sqlite":
        arguments = [ENDLESS, "--set", "data.database=sqlite:///shop.db"]
    else:
        arguments = [f"{ENDLESS}, 'a.csv'"]
    command = [sys.executable, "-m", "pipeline.cli.main", "inspect", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}) as run:
        try:
            while not has_begun(scratch):
                assert run.poll() is None
                time.sleep(0.05)
            time.sleep(1)
            run.send_signal(number)
            assert run.wait(60) == 128 + number
        finally:
            run.kill()
    assert not list(scratch.iterdir())
