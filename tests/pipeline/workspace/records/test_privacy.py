"""A root is no more readable than its data, and a version holds no more of it than it needs."""

import os
import stat

import numpy as np
import pytest
import tensorflow as tf

from pipeline.workspace.storage.access import GROUP, OTHERS, shut_out_of, strangers_to
from tests.stored.commands import command
from tests.support import TINY_TASK, TINY_TREES, Project, customers
from trainer_module.data.tokens import BUCKETS, masked

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    table, numbers = customers(), np.arange(600)
    word = np.where(table.churn == "yes", "leaving", "staying")
    table = table.assign(
        contact=[f"someone{number % 200}@example.org" for number in numbers],
        job=[f"rarejob{number}" if number % 40 == 0 else "clerk" for number in numbers],
        tax_number=[f"TAX-{number:05}" for number in numbers],
        remark=[
            f"I spoke to Quixote{n % 150} about the bill on {n} and {word[n // 2]}" for n in numbers
        ],
    )
    data = {"path": "data.csv", "label": "churn", "ignore": ["tax_number"]}
    data["types"] = {"contact": "category", "remark": "text"}
    task = TINY_TASK | TINY_TREES | {"learners": ["trees", "network"]}
    umask = os.umask(0o022)
    project = Project(tmp_path_factory.mktemp("private"), table, data=data, task=task)
    (project.folder / "data.csv").chmod(0o600)
    assert project.run().verdict == "pushed"
    command(project, "predict", "data.csv", "-o", "predicted.csv")
    os.umask(umask)
    return project


def readable_by_others(folder):
    if folder.stat().st_mode & stat.S_IXOTH:
        for path in folder.iterdir():
            if path.is_dir():
                yield from readable_by_others(path)
            elif path.stat().st_mode & stat.S_IROTH and path.stat().st_size:
                yield path


def files_with(text, folder):
    return [
        path for path in folder.rglob("*") if path.is_file() and text in path.read_bytes().lower()
    ]


def test_others_can_read_the_serving_folder_and_no_copy_of_the_data(private):
    serving = private.root.path / "serving"
    assert not private.root.path.stat().st_mode & (GROUP | OTHERS)
    private.root.path.chmod(0o711)  # As a user does who lets a server's account pass through.
    private.run()
    found = set(readable_by_others(private.root.path))
    assert serving / "1" / "saved_model.pb" in found
    others = [path for path in found if serving not in path.parents]
    assert [p for p in others if p.suffix in (".parquet", ".sqlite", ".html", ".log")] == []
    assert not (private.folder / "predicted.csv").stat().st_mode & (GROUP | OTHERS)


@pytest.mark.parametrize("text", [b"@example.org", b"quixote", b"tax-0", b"rarejob"])
def test_a_version_holds_no_rare_value_and_no_word(private, text):
    assert files_with(text, private.root.path / "serving") == []


def test_a_version_still_names_common_categories(private):
    assert files_with(b"basic", private.root.path / "serving")


def test_an_ignored_column_is_not_copied(private):
    assert "tax_number" not in private.examples("train")
    assert files_with(b"tax-0", private.root.path) == []


def test_values_that_the_version_masks_are_no_drift_when_they_come_back(private):
    done = private.command("predict", "data.csv", "-o", "again.csv")
    assert (done.returncode, "unseen" in done.stderr) == (0, False)


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "shut_out"),
    [
        (0o755, 0o644, 0),
        (0o755, 0o640, OTHERS),
        (0o755, 0o600, GROUP | OTHERS),
        (0o750, 0o644, OTHERS),
    ],
)
def test_a_closed_folder_keeps_its_files_private_too(tmp_path, folder_mode, file_mode, shut_out):
    (source := tmp_path / "data" / "t.csv").parent.mkdir()
    source.touch()
    source.chmod(file_mode)
    source.parent.chmod(folder_mode)
    assert shut_out_of([source], tmp_path / "runs" / "model") == shut_out


def test_a_folder_with_the_setgid_bit_is_for_its_group(tmp_path):
    assert strangers_to(tmp_path / "root") == GROUP | OTHERS
    tmp_path.chmod(0o2770)
    assert strangers_to(tmp_path / "root") == OTHERS


@pytest.mark.parametrize("value", ["", "pro", "Zoë 東京", "x" * 300])
def test_a_mask_is_the_hash_that_the_model_computes(value):
    assert masked(value) == f"#{tf.strings.to_hash_bucket_fast(value, BUCKETS).numpy()}"
