"""Versions that are lost or damaged, and the ways on."""

import json
import re
import shlex
import shutil

import pytest

from headrace_common.errors import ConfigError
from pipeline.project import releasing
from pipeline.registry.receipts import in_serving_folder
from pipeline.registry.rollback import abandon_live, choose_target, roll_back
from pipeline.registry.versions import VERSION_FILE, BrokenVersionError, Registry
from pipeline.serving.server.loaded_versions import LoadedVersions
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.servable import Observers
from pipeline.workspace.config.loader import load
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.records.root import Root

pytestmark = pytest.mark.slow

WEIGHTS = "variables/variables.data-00000-of-00001"


def push_another(registry, fingerprint):
    """The live version again, on record as another model."""
    live = registry.live()
    trainer = live.record.stages["Trainer"].model_copy(update={"fingerprint": fingerprint})
    record = live.record.model_copy(update={"stages": live.record.stages | {"Trainer": trainer}})
    return registry.publish(live.folder, lambda new: record.write(new / VERSION_FILE), live.number)


def cut(file):
    file.write_bytes(file.read_bytes()[:-9])


def anew(project):
    """As the next command sees it."""
    return Registry(project.registry.folder, project.root)


def follow(project, refusal, way):
    """Runs a command that the message offers."""
    name, _, *arguments = shlex.split(re.search(f"{way}: headrace (.*)", refusal)[1])
    done = project.command(name, *arguments)
    assert done.returncode == 0, done.stderr


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def test_any_file_that_is_cut_or_missing_is_named(released):
    folder = released.registry.folder / "1"
    for file, content in contents(folder).items():
        for damage in (cut, type(file).unlink):
            damage(file)
            with pytest.raises(BrokenVersionError, match=f"1 is damaged.*{file.name}"):
                released.registry.live()
            file.write_bytes(content)
    assert released.registry.live().number == 1


def test_a_record_that_was_changed_and_still_reads_is_damage(released):
    file = push_another(released.registry, "second").folder / VERSION_FILE
    file.write_text(file.read_text().replace('"spend"', '"spent"'))
    with pytest.raises(BrokenVersionError, match="2 is damaged.*version.json"):
        released.registry.named("2")
    assert choose_target(released.registry, None).number == 1


def test_an_earlier_version_that_is_damaged_is_refused_by_name_only(released):
    push_another(released.registry, "second")
    cut(released.registry.folder / "1" / WEIGHTS)
    with pytest.raises(BrokenVersionError, match="Version 1 is damaged.*another with --version"):
        released.registry.named("1")
    assert released.registry.live().number == 2


def test_the_only_version_is_restored_from_its_run_as_the_message_says(released):
    cut(released.registry.folder / "1" / WEIGHTS)
    refusals = [released.command("run"), released.command("predict", "data.csv", "-o", "out.csv")]
    assert [(r.returncode, "1 is damaged" in r.stderr) for r in refusals] == [(2, True)] * 2
    assert [released.command(name).returncode for name in ("versions", "gc")] == [0, 0]
    follow(released, refusals[0].stderr, "restore it from its run")
    assert released.registry.live().number == 2
    assert released.registry.live().fingerprint == released.registry.versions()[0].fingerprint


def test_a_lost_serving_folder_stops_runs_until_its_version_is_abandoned(released):
    shutil.rmtree(released.registry.folder)
    refused = released.command("run")
    assert (refused.returncode, "live version 1 is lost" in refused.stderr) == (2, True)
    assert len(all_runs(released.root)) == 1
    assert "--reason" in released.command("rollback", "--abandon").stderr
    follow(released, refused.stderr.replace("TEXT", "'disk died'"), "with no live model")
    assert released.run("data.ignore=[plan]").version == 2
    (listed,) = json.loads(released.command("versions", "--json").stdout)
    assert re.search("abandoned version 1 on .*: disk died", listed["reason"])
    shutil.rmtree(released.registry.folder)
    with pytest.raises(BrokenVersionError, match="live version 2 is lost"):
        anew(released).live()


def test_an_abandoned_version_that_is_put_back_is_guarded_again(released, tmp_path):
    registry, folder = released.registry, released.registry.folder / "1"
    backup = folder.rename(tmp_path / "backup")
    abandon_live(registry, "gone", "ann")
    assert registry.live() is None
    backup.rename(folder)
    registry.remember(registry.live())
    shutil.rmtree(folder)
    assert "1 is lost" in str(registry.fault())


def test_a_lost_rollback_does_not_bring_back_the_model_that_it_withdrew(released):
    registry = released.registry
    push_another(registry, "bad")
    shutil.rmtree(roll_back(registry, registry.named("1"), "complaints", "ann").folder)
    assert "3 is lost" in str(registry.fault())
    with pytest.raises(ConfigError, match="is whole"):
        abandon_live(registry, "gone", "ann")
    follow(released, str(registry.fault()), "restore it from its copy")
    live = registry.live()
    assert (live.number, live.record.copy_of, live.record.withdrawn) == (4, 1, ["bad"])


def test_without_receipts_ml_metadata_tells_what_was_live_and_withdrawn(released):
    registry = released.registry
    second = released.run("train.seed=1", "gate.tolerance=0.5")
    withdrawn = registry.live().fingerprint
    releasing.rollback(load(released.path), "1", "complaints", hold=False)
    in_serving_folder(registry.folder).unlink()
    shutil.rmtree(released.root.path / "pushed")
    shutil.rmtree(registry.live().folder)
    assert second.version == 2
    assert "3 is lost" in str(anew(released).fault())
    assert anew(released).latest().withdrawn == [withdrawn]


def test_a_root_learns_of_a_loss_in_a_folder_that_it_shares(released, tmp_path):
    other = Registry(released.registry.folder, Root(tmp_path / "other"))
    shutil.rmtree(push_another(other, "theirs").folder)
    assert "2 is lost" in str(released.registry.fault())
    target = choose_target(released.registry, None)
    assert roll_back(released.registry, target, "lost", "ann").number == 3
    assert other.live().number == 3


def test_another_serving_folder_starts_empty_and_the_first_stays_as_it_was(released, tmp_path):
    first = released.registry.live()
    released.registry.remember(first)
    elsewhere = Registry(tmp_path / "elsewhere", released.root)
    assert elsewhere.live() is None
    for number in (1, 2):
        assert elsewhere.publish(first.folder, lambda _: None, number - 1).number == number
    assert anew(released).live() == first


def test_a_version_that_someone_else_put_there_is_live_and_may_go_again(released):
    registry = released.registry
    push_another(registry, "bad")
    roll_back(registry, registry.named("1"), "complaints", "ann")
    (registry.folder / "70").mkdir()
    (registry.folder / "70/saved_model.pb").write_text("theirs")
    registry.remember(registry.live())
    assert (registry.live().number, registry.latest().withdrawn) == (70, ["bad"])
    shutil.rmtree(registry.folder / "70")
    assert registry.live().number == 3


def test_a_server_keeps_the_model_whose_folder_is_lost_or_damaged(released):
    second, shelf = (
        push_another(released.registry, "second"),
        LoadedVersions(released.registry, print, Observers(Metrics())),
    )
    shelf.refresh()
    for damage in (lambda: cut(second.folder / VERSION_FILE), lambda: shutil.rmtree(second.folder)):
        damage()
        shelf.refresh()
        assert shelf.current.number == 2
    roll_back(released.registry, released.registry.named("1"), "lost", "ann")
    shelf.refresh()
    assert shelf.current.number == 3


def test_a_starting_server_never_falls_back_to_a_withdrawn_model(released):
    push_another(released.registry, "second")
    live = roll_back(released.registry, released.registry.named("1"), "complaints", "ann")
    cut(live.folder / "saved_model.pb")
    shelf = LoadedVersions(released.registry, print, Observers(Metrics()))
    shelf.refresh()
    assert (shelf.current.number, list(shelf.failures)) == (1, [3])


def test_a_refusal_changes_nothing(released):
    def require_refused(*commands):
        before = contents(released.registry.folder)
        for command in commands:
            assert released.command(*command.split()).returncode == 2, command
            assert contents(released.registry.folder) == before, command

    push_another(released.registry, "second")
    require_refused("rollback --to 2 --hold", "rollback --abandon --reason why")
    assert released.command("rollback", "--hold", "--reason", "first").returncode == 0
    cut(released.registry.folder / "2" / WEIGHTS)
    require_refused(
        "rollback --to 1 --hold --reason again", "rollback --to 2 --hold", "rollback --lift --to 1"
    )
    assert released.registry.hold.reason == "first"


def test_a_hold_whose_file_is_damaged_holds_and_can_be_lifted(released):
    (released.registry.folder / "hold.json").write_text('{"since')
    assert "damaged" in released.registry.hold.reason
    assert released.command("rollback", "--lift").stdout == "Lifted the hold.\n"
    assert released.registry.hold is None
