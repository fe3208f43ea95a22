"""The faults to inject, and the checks that must pass after each."""

import json
import re
import shutil
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.faults.commands import Action, Command, Trigger
from pipeline.registry.staging import Staging
from pipeline.registry.versions import STAGES_ON_RECORD, VERDICT_FILE, Registry
from pipeline.workspace.records.verdict import Verdict

TREES = {"boosters": ["lightgbm"], "rounds": 20, "learning_rate": 0.3, "folds": 3}
TRAIN = {"steps": 60, "learning_rate": 0.03, "validate_every": 20, "checkpoint_every": 20}
CONFIG = {
    "name": "small",
    "root": "root",
    "data": {"path": "data.csv", "label": "label"},
    "task": {"layers": [8], "members": 1, "embedding_size": 2, "bins": 2, "trees": TREES},
    "train": {**TRAIN, "refit": False},  # A refit has a kind of fault to itself.
    "gate": {"tolerance": 0.2},
    "monitor": {"id": "x"},
}
RUN, ROLLBACK = ["run", "small.yaml"], ["rollback", "small.yaml"]
TUNE, REFIT = [*RUN, "--set=tune.trials=3"], [*RUN, "--set=train.refit=true"]
PREDICT = ["predict", "small.yaml", "data.csv", "-o", "out.csv"]
TRIAL = ["--set=push.trial=shadow", "--set=monitor.labels=traffic.csv"]
STAGE, PROMOTE = [*RUN, *TRIAL], ["promote", "small.yaml"]
ACT = ["monitor", "small.yaml", "--act", *TRIAL]
WATCH = ["watch", "small.yaml", "--once", "--settle=0"]
FAILING_COMPONENT = """
from tfx.dsl.component.experimental.annotations import InputArtifact
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Model

@component
def Audit(model: InputArtifact[Model]):
    raise OSError("the audit is down")

def components(channels):
    return [Audit(model=channels["model"])]
"""
# Someone else's files, in the places where Headrace writes and clears up.
PLANTED = [
    f"{folder}/notes.txt"
    for folder in (
        ".",
        "root",
        "root/parts",
        "root/training/cats",
        "root/artifacts/Trainer",
        "root/serving",
        "root/predictions/2",
    )
]
ANYWHERE = "/root/(parts|artifacts|training|serving)/"
RELEASE_DRAFTS = r"/root/(serving|pushed)/(.*/)?\.partial"


class Harness:
    """Each fault starts from two pushed versions, and new data that would make a third."""

    def __init__(self, work: Path, seed: int, small_disk: Path | None = None) -> None:
        """Without `small_disk`, which is filled, a full disk is a limit on the size of files."""
        self.folder, self._start = (small_disk or work) / "project", work / "start"
        self._small_disk, self._operations = small_disk, dict[str, list[str]]()
        self._random = np.random.default_rng(seed)
        self._registry = Registry(self.folder / "root" / "serving")
        self.folder.mkdir(parents=True)
        (self.folder / "small.yaml").write_text(json.dumps(CONFIG))
        for version in (1, 2):
            self._write_data(version)
            self._require(Command(self.folder, RUN), 0, f"Pushed version {version}")
        self._write_data(3)
        (self.folder / "audit.py").write_text(FAILING_COMPONENT)
        for name in PLANTED:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(name)
        shutil.copytree(self.folder, self._start)
        self._on_trial, self._origin = work / "on trial", self._start
        self._have_predicted: set[str] = set()
        self._releases: dict[str, Callable[[], str]] = {
            "kill in a staging": self._kill_in_staging,
            "kill in a promotion": partial(self._kill_in_promotion, PROMOTE),
            "kill in a trial's promotion": partial(self._kill_in_promotion, ACT),
            "kill watch": partial(self._kill_in_watch, "kill the parent", -signal.SIGKILL),
            "kill a step of watch": partial(self._kill_in_watch, "kill", 1),
        }
        """The faults that must end with exactly one new version, and check that themselves."""
        self.faults: dict[str, Callable[[], str]] = {
            **{
                f"kill in {s}": partial(self._kill, RUN, rf"/{s}/\.partial")
                for s in (*STAGES_ON_RECORD, "Transform")
            },
            "kill in a checkpoint": partial(self._kill, RUN, r"/checkpoints/\.partial"),
            "kill in a push": partial(self._kill, RUN, r"/serving/\.partial"),
            "kill in a rollback": partial(self._kill, ROLLBACK, r"/serving/\.partial"),
            "kill in the trees": partial(self._kill, RUN, r"/trees/\.partial"),
            "kill in a search": partial(self._kill, TUNE, r"/parts/\w+/\.partial.*\.json"),
            "kill in a refit": partial(self._kill, REFIT, r"/Refit\w+/\.partial"),
            "kill in the prediction log": partial(self._kill, PREDICT, r"/predictions/.*\.partial"),
            "failing component": self._failing_component,
            "full disk": self._full_disk,
            "read-only root": self._read_only,
            "input rewritten": self._rewritten_input,
            "damaged artifact": self._damage,
            "two runs": partial(self._meanwhile, RUN),
            "a run and gc": partial(self._meanwhile, ["gc", "small.yaml", "--keep-runs=1"]),
            **self._releases,
        }

    def inject(self, fault: str) -> str:
        """Returns what happened, or raises AssertionError."""
        self._origin = self._start
        self._reset()
        happened = self.faults[fault]()
        self._require_good_live_model()
        if fault in self._releases:
            numbers = [version.number for version in self._registry.versions()]
            assert numbers == [1, 2, 3], f"The versions are {numbers}."
            assert not Staging(self._registry).open(), "A candidate is still staged."
        else:
            self._finish(fault)
        for name in (*PLANTED, "small.yaml", "audit.py"):
            path = self.folder / name
            assert path.exists() and path.read_bytes() == (self._start / name).read_bytes(), name
        return happened

    def _finish(self, fault: str) -> None:
        words = {"kill in a search": TUNE, "kill in a refit": REFIT}
        # A rollback that is killed after its version has appeared is done, and is not repeated.
        if fault == "kill in a rollback" and len(self._registry.versions()) == 2:
            words[fault] = ROLLBACK
        self._require(Command(self.folder, words.get(fault, RUN)), 0, "")
        self._require_good_live_model()
        assert len(self._registry.versions()) >= 3, "The command did not finish its work."
        self._require(Command(self.folder, ["runs", "small.yaml"]), 0, "pushed")

    def _kill_in_staging(self) -> str:
        happened = self._kill(STAGE, RELEASE_DRAFTS)
        self._require_good_live_model()
        self._require(Command(self.folder, STAGE), 0, "Staged")
        assert self._registry.highest_number() == 2, "The candidate went live by itself."
        assert len(Staging(self._registry).open()) == 1, "There is not exactly one candidate."
        self._require(Command(self.folder, PROMOTE), 0, "version 3")
        return happened

    def _kill_in_promotion(self, words: list[str]) -> str:
        if not self._on_trial.exists():
            self._require(Command(self.folder, STAGE), 0, "Staged")
            self._write_data(5, "traffic.csv", digits=9)
            traffic = ["predict", "small.yaml", "traffic.csv", "-o", "out.csv", *TRIAL]
            self._require(Command(self.folder, traffic), 0, "")
            shutil.copytree(self.folder, self._on_trial)
        self._origin = self._on_trial
        self._reset()
        happened = self._kill(words, RELEASE_DRAFTS)
        self._require_good_live_model()
        # As with a rollback, a promotion by hand is done once its version has appeared.
        if words == ACT or self._registry.highest_number() == 2:
            self._require(Command(self.folder, words), 0, "")
        return happened

    def _kill_in_watch(self, action: Action, code: int) -> str:
        trigger = self._trigger(action, WATCH, ANYWHERE + r"(.*/)?\.partial")
        # A step holds the command's output open, so this also waits until no orphan is left.
        self._require(Command(self.folder, WATCH, trigger), code, "")
        self._require_good_live_model()
        self._require(Command(self.folder, WATCH), 0, "")
        return f"at operation {trigger.at}"

    def _kill(self, words: list[str], paths: str) -> str:
        trigger = self._trigger("kill", words, paths)
        self._require(Command(self.folder, words, trigger), -signal.SIGKILL, "")
        if words[0] == "run":
            self._require(Command(self.folder, ["runs", "small.yaml"]), 0, "interrupted")
        return f"at operation {trigger.at}"

    def _full_disk(self) -> str:
        action: Action = "pause" if self._small_disk else "fill the disk"
        trigger = self._trigger(action, RUN, ANYWHERE + r"(.*/)?\.partial")
        command = Command(self.folder, RUN, trigger)
        if not self._small_disk:
            self._require(command, 1, "no room to write")
            return f"from operation {trigger.at}"
        command.wait_for_pause()
        with tempfile.TemporaryFile(dir=self._small_disk, buffering=0) as filler:
            with suppress(OSError):
                while filler.write(bytes(2**16)):
                    pass
            command.go_on()
            self._require(command, 1, "no room to write")
        return f"from operation {trigger.at}, on a file system that is full"

    def _failing_component(self) -> str:
        command = Command(self.folder, [*RUN, "--set=components=audit.py:components"])
        self._require(command, 1, "the audit is down")
        assert len(self._registry.versions()) == 2, "The model was pushed without its audit."
        return "not pushed"

    def _read_only(self) -> str:
        paths = [self.folder / "root", *(self.folder / "root").rglob("*")]
        modes = [path.stat().st_mode for path in paths]
        for path, mode in zip(paths, modes, strict=True):
            path.chmod(mode & ~0o222)
        try:
            self._require(Command(self.folder, RUN), 2, "Cannot write to the root")
        finally:
            for path, mode in zip(paths, modes, strict=True):
                path.chmod(mode)
        return "refused"

    def _rewritten_input(self) -> str:
        trigger = self._trigger("pause", RUN, r"/parts/\.partial[^/]*$|data\.csv")
        command = Command(self.folder, RUN, trigger)
        command.wait_for_pause()
        self._write_data(4)
        command.go_on()
        # Before its digest is taken, or after it has been read, a new file is no fault.
        if command.wait():
            self._require(command, 3, "changed while it was read")
        return f"at operation {trigger.at}, exit {command.wait()}"

    def _damage(self) -> str:
        self._require(Command(self.folder, ["train", "small.yaml"]), 0, "")
        earlier = {path.relative_to(self._start) for path in self._start.rglob("*")}
        files = sorted(p for p in (self.folder / "root/artifacts").rglob("*") if p.is_file())
        files = [p for p in files if p.relative_to(self.folder) not in earlier and p.stat().st_size]
        victim = files[self._random.integers(len(files))]
        victim.write_bytes(victim.read_bytes()[: victim.stat().st_size // 2])
        self._require(Command(self.folder, RUN), 0, "damaged")
        return str(victim.relative_to(self.folder))

    def _meanwhile(self, words: list[str]) -> str:
        trigger = self._trigger("pause", RUN, ANYWHERE + r"(.*/)?\.partial")
        first = Command(self.folder, RUN, trigger)
        first.wait_for_pause()
        try:
            self._require(Command(self.folder, words), 2, "Another Headrace command")
        finally:
            first.go_on()
        self._require(first, 0, "Pushed version 3")
        return f"at operation {trigger.at}"

    def _trigger(self, action: Action, words: list[str], paths: str) -> Trigger:
        if (key := " ".join(words)) not in self._operations:
            self._operations[key] = self._operations_of(words)
        count = sum(bool(re.search(paths, path)) for path in self._operations[key])
        return Trigger(action, paths, int(self._random.integers(count)) + 1)

    def _operations_of(self, words: list[str]) -> list[str]:
        command = Command(self.folder, words, Trigger("count", re.escape(str(self.folder))))
        self._require(command, 0, "")
        self._reset()
        return re.findall("^operation (.*)", command.printed, re.MULTILINE)

    def _require_good_live_model(self) -> None:
        live = self._registry.live()
        assert live and live.record and live.is_intact, "The live version is damaged."
        assert live.record.action == "promoted" or Verdict.read(live.folder / VERDICT_FILE).passed
        # An intact version with the same digests has the very bytes that have predicted before.
        if (content := json.dumps([live.number, live.record.digests])) not in self._have_predicted:
            self._require(Command(self.folder, PREDICT), 0, "")
            self._have_predicted.add(content)

    def _require(self, command: Command, code: int, message: str) -> None:
        ended = command.wait()
        if ended in (-signal.SIGSEGV, -signal.SIGABRT):  # The next injection removes the log.
            logs = (self.folder / "root" / "logs").glob("*.log")
            log = max(logs, key=lambda path: path.stat().st_mtime_ns)
            raise AssertionError(f"The command crashed:\n{log.read_text()[-20_000:]}")
        is_right = (
            ended == code and message in command.printed and "Traceback" not in command.printed
        )
        assert is_right, f'Expected {code} and "{message}", got {ended}:\n{command.printed[-3000:]}'

    def _reset(self) -> None:
        shutil.rmtree(self.folder)
        shutil.copytree(self._origin, self.folder)

    def _write_data(self, seed: int, name: str = "data.csv", digits: int = 3) -> None:
        x, y, noise = np.random.default_rng(seed).normal(size=(3, 800)).round(digits)
        label = np.where(3 * x + y + noise > 0, "yes", "no")
        pd.DataFrame({"x": x, "y": y, "label": label}).to_csv(self.folder / name, index=False)
