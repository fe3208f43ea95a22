"""The contract of stored formats: each stored root opens whole, and each migration passes on it."""

import json
import tarfile
from pathlib import Path

import pytest

from pipeline.registry import migrations
from pipeline.registry.best_version import best_before
from pipeline.registry.versions import INPUTS_FILE, VERDICT_FILE, VERSION_FILE, Registry
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.verdict import Verdict
from pipeline.workspace.storage.digests import folder_digests

STORED = Path(__file__).parent


def keys_in(stored, path=()):
    entries = enumerate(stored) if isinstance(stored, list) else getattr(stored, "items", list)()
    return {path}.union(*(keys_in(value, (*path, key)) for key, value in entries))


def every_version_and_run_opens_with_all_its_keys(root, registry):
    assert registry.live() == registry.versions()[-1]
    for version in registry.versions():
        assert version.is_intact
        verdict = Verdict.read(version.folder / VERDICT_FILE)
        for record, file in ((version.record, VERSION_FILE), (verdict, VERDICT_FILE)):
            stored = json.loads((version.folder / file).read_text())
            assert keys_in(stored) - keys_in(record.model_dump(mode="json")) == set()
        assert version.record.run in [run.id for run in all_runs(root)]


def the_receipt_agrees_with_the_live_version(root, registry):
    receipt, live = migrations.receipt_from_metadata(root, registry.folder), registry.live()
    assert (receipt.number, receipt.run) == (live.number, live.record.run)
    assert (receipt.fingerprint, receipt.withdrawn) == (live.fingerprint, live.record.withdrawn)


def a_version_and_its_run_give_the_same_provenance(root, registry):
    models = {version.fingerprint for version in registry.versions()}
    from_versions = migrations.provenances(models, registry.versions, None)
    from_runs = migrations.provenances(models, list, root)
    assert from_versions.keys() == from_runs.keys() == models
    for ours in models:
        alike = {m for m in models if from_runs[ours].repeats(from_versions[m], lambda _: "")}
        assert alike == {ours}


def the_best_model_is_the_one_with_the_best_score(_root, registry):
    versions = registry.versions()[:2]  # A third is a rollback, which withdraws the second.
    verdict = Verdict.read(versions[-1].folder / VERDICT_FILE)
    pick = min if verdict.lower_is_better else max
    best = pick(reversed(versions), key=lambda version: version.record.metrics[verdict.metric])
    assert best_before(versions) == (None if best == versions[-1] else best)


def unpacked(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
        opened.extractall(folder)
    root = Root(folder / "runs/model")
    return root, Registry(root.path / "serving", root)


@pytest.mark.parametrize("archive", sorted(STORED.rglob("*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_root_passes_every_migration_and_is_not_rewritten(archive, tmp_path):
    root, registry = unpacked(archive, tmp_path)
    before = folder_digests(root.path)
    every_version_and_run_opens_with_all_its_keys(root, registry)
    the_receipt_agrees_with_the_live_version(root, registry)
    a_version_and_its_run_give_the_same_provenance(root, registry)
    the_best_model_is_the_one_with_the_best_score(root, registry)
    assert before.items() <= folder_digests(root.path).items()


def test_the_digest_with_full_paths_is_the_one_that_the_first_release_stored(tmp_path):
    live = unpacked(STORED / "format_1.tar.xz", tmp_path)[1].live()
    digest = migrations.digest_with_full_paths(live.folder / INPUTS_FILE, list)
    stored = live.record.stages["ExampleGen"].ingredients["the input files"]
    assert digest(str) == stored != digest(lambda path: f"/moved{path}")


def test_a_stored_video_model_is_scored_with_the_limit_that_it_was_trained_with():
    stored = {"type": "video_prediction", "context": 2}
    assert migrations.task_as_trained(stored) == stored | {"most_change": 0.05}
    for other in (stored | {"most_change": 0.3}, {"type": "detection"}):
        assert migrations.task_as_trained(other) == other
