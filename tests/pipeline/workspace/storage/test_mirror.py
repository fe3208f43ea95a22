import shutil
import time

import pytest

from headrace_common.errors import HeadraceError
from pipeline.registry.trainings.folders import Trainings
from pipeline.workspace.records import part_folders
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror, objects
from tests.files import save_checkpoint, write
from trainer_module.training.checkpoints import STATE_FILE, Checkpoints


def stored_steps(bucket):
    keys = bucket.keys("training/checkpoints")
    return [int(key[5:13]) for key in keys if key.endswith(STATE_FILE)]


def wait_for_steps(bucket, steps):
    deadline = time.monotonic() + 60
    while stored_steps(bucket) != steps:
        assert time.monotonic() < deadline, stored_steps(bucket)
        time.sleep(0.02)


def test_storing_a_folder_leaves_the_objects_that_the_mirror_lacks(bucket):
    write(bucket.path / "out/theirs.csv")
    masks = write(bucket.on("a", "out/mask.png")).parent
    mirror.store(masks)
    (masks / "mask.png").rename(masks / "other.png")
    mirror.store(masks)
    assert bucket.keys("out") == ["mask.png", "other.png", "theirs.csv"]


def test_a_copy_that_did_not_change_does_not_replace_a_newer_object(bucket):
    mirror.store(write(stale := bucket.on("a", "note"), "old"))
    mirror.store(write(bucket.on("b", "note"), "newer"))
    mirror.store(stale)
    assert (bucket.path / "note").read_text() == "newer"


def test_a_change_that_waits_for_its_upload_is_kept_until_the_object_changes_too(bucket):
    mirror.store(write(log := bucket.on("a", "log"), "1"))
    mirror.fetch(write(log, "1 2"), keep_changes=True)
    assert log.read_text() == "1 2"
    mirror.store(write(bucket.on("b", "log"), "1 2 3"))
    mirror.fetch(log, keep_changes=True)
    assert log.read_text() == "1 2 3"


def test_the_file_that_makes_a_folder_count_goes_last(bucket, monkeypatch):
    folder, order, upload = bucket.on("a", "model"), [], objects.upload
    for name in ("a", "graph", "z/weights"):
        write(folder / name)
    monkeypatch.setattr(objects, "upload", lambda s, file: (upload(s, file), order.append(file)))
    mirror.store(folder, last="graph")
    assert (len(order), order[-1].name) == (3, "graph")


def test_removing_a_folder_takes_only_what_this_machine_uploaded_or_is_named(bucket):
    folder = bucket.on("a", "parts")
    write(bucket.path / "parts/fetched")
    mirror.fetch(folder)
    for name in ("ours", "replaced"):
        mirror.store(write(folder / name))
    write(bucket.path / "parts/replaced", "by someone else")
    mirror.remove(folder)
    assert bucket.keys("parts") == ["fetched", "replaced"]
    mirror.remove(folder, is_own={"fetched"}.__contains__)
    assert bucket.keys("parts") == ["replaced"]


def test_an_outage_is_named_once_patience_ends(bucket):
    bucket.is_down = True
    with pytest.raises(mirror.StorageError, match="Cannot use s3://bucket/note: Couldn't connect"):
        mirror.store(write(bucket.on("a", "note")), patience=0.1)


def test_pruned_checkpoints_leave_the_store_and_nothing_else_does(bucket):
    training = bucket.on("a", "training")
    with mirror.mirrored(training, last=STATE_FILE):
        save_checkpoint(training, 1)
        wait_for_steps(bucket, [1])
        write(bucket.path / "training/checkpoints/step-00000001/notes.txt")
        save_checkpoint(training, 2)
        Checkpoints(training).prune(keep_last=1, keep_every_hours=None)
    assert stored_steps(bucket) == [2]
    assert "step-00000001/notes.txt" in bucket.keys("training/checkpoints")


def test_a_mirror_that_is_cleared_during_training_costs_the_store_nothing(bucket):
    training = bucket.on("a", "training")
    write(training / "log.jsonl", "steps 1 and 2")

    def train():
        save_checkpoint(training, 1)
        save_checkpoint(training, 2)
        wait_for_steps(bucket, [1, 2])
        training.parent.rename(training.parents[3] / "cleared")
        save_checkpoint(training, 3)
        write(training / "log.jsonl", "step 3")
        Checkpoints(training).prune(keep_last=1, keep_every_hours=None)

    with (
        pytest.raises(HeadraceError, match="resumes from the checkpoints in the store"),
        mirror.mirrored(training, last=STATE_FILE),
    ):
        train()
    assert stored_steps(bucket) == [1, 2, 3]
    assert (bucket.path / "training/log.jsonl").read_text() == "steps 1 and 2"


def test_a_pruned_checkpoint_stays_stored_if_its_successor_never_arrives(bucket):
    training = bucket.on("a", "training")

    def train():
        save_checkpoint(training, 1)
        wait_for_steps(bucket, [1])
        bucket.is_down = True
        save_checkpoint(training, 2)
        Checkpoints(training).prune(keep_last=1, keep_every_hours=None)
        shutil.rmtree(training)
        bucket.is_down = False
        (training / "log.jsonl").touch()

    with (
        pytest.raises(HeadraceError, match="s3://bucket/training was cleared during training"),
        mirror.mirrored(training, last=STATE_FILE),
    ):
        train()
    assert stored_steps(bucket) == [1]


def test_two_machines_and_a_user_never_share_a_training_number(bucket):
    write(bucket.path / "root/training/002/cat.jpg")
    chosen = [
        Trainings(Root(bucket.on(machine, "root"))).choose({"seed": machine}, machine, False)
        for machine in "ab"
    ]
    assert [training.folder.name for training in chosen] == ["001", "003"]


def test_a_refusal_does_not_outlive_its_part(bucket):
    mirror.store(write(bucket.on("a", "part/refusal.txt")).parent)
    write(bucket.path / "part/notes.txt")
    part_folders.discard(bucket.on("b", "part"))
    assert bucket.keys("part") == ["notes.txt"]


def test_tasks_on_several_workers_add_to_one_log(bucket):
    for machine, task in zip("aba", "123", strict=True):
        log = bucket.on(machine, "run.log")
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab", buffering=0) as stream:
            stream.write(f"<{task}".encode())
            mirror.fetch_log(log)
            stream.write(b">")
        mirror.store(log)
    assert (bucket.path / "run.log").read_text() == "<1><2><3>"
