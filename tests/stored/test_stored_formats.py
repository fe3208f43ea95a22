"""What an earlier release stored still opens. The archives are never made again."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from pipeline.workspace.records.root_format import FORMAT_VERSION
from tests.support import Project

pytestmark = pytest.mark.slow


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    project = Project(tmp_path)
    with tarfile.open(Path(__file__).with_name(f"format_{request.param}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
        archive.extractall(tmp_path)
    return project


def test_its_version_predicts_what_it_did(stored):
    now = pd.read_csv(stored.predict(stored.folder / "data.csv", "again.csv"))
    pd.testing.assert_frame_equal(now, pd.read_csv(stored.folder / "predicted.csv"), atol=1e-5)


def test_its_metadata_gives_the_lineage_and_the_report(stored):
    (run,) = json.loads(stored.command("runs", "--json").stdout)
    assert run["status"] == "pushed"
    assert "data.csv" in stored.command("lineage", "1").stdout
    report = stored.command("report", "--rebuild")
    assert "<svg" in Path(report.stdout.strip()).read_text()


def test_its_outputs_are_found_although_the_root_has_moved(stored):
    assert "Would remove 0 folders" in stored.command("gc", "--dry-run").stdout
    scored = json.loads(stored.command("evaluate", "--json").stdout)
    assert scored["scores"]["eval"]["auc"] > 0.9


def test_its_training_goes_on_and_its_version_is_the_baseline(stored):
    result = stored.run("train.steps=80", "gate.tolerance=0.2", resume=True)
    assert "step 60" in str(stored.notes)
    assert result.version == 2
    assert stored.command("rollback").returncode == 0
    assert stored.registry.live().record.copy_of == 1
