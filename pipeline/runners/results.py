"""The result of a run, as `--json` prints it."""

from pathlib import Path
from typing import Self

from pipeline.gate.verdict import VERDICT_FILE, Verdict
from pipeline.lineage.records import StageRun
from pipeline.storage.mirror import fetch
from trainer_module.model_files import SERVING_FORMAT
from trainer_module.settings import Record


class StageResult(Record):
    name: str
    status: str
    seconds: float
    summary: str


class RunResult(Record):
    run: str
    verdict: str | None
    """None for a run that stops before the gate."""
    version: int | None
    model_dir: Path | None
    metrics: dict[str, float | None]
    reasons: list[str]
    stages: list[StageResult]
    report: Path

    @classmethod
    def of(cls, run: str, stages: dict[str, StageRun], report: Path) -> Self:
        pusher, evaluator, trainer = (
            stages.get(name) for name in ("Pusher", "Evaluator", "Trainer")
        )
        gate = None
        if evaluator and evaluator.folder:
            fetch(evaluator.folder / "blessing")
            gate = Verdict.read(evaluator.folder / "blessing" / VERDICT_FILE)
        trained = trainer.folder / "model" / SERVING_FORMAT if trainer and trainer.folder else None
        reasons = gate.reasons if gate else []
        if pusher and pusher.verdict != "pushed" and gate and gate.passed:
            reasons = [pusher.summary]
        return cls(
            run=run,
            report=report,
            verdict=pusher and pusher.verdict,
            version=int(pusher.folder.name) if pusher and pusher.folder else None,
            model_dir=pusher.folder if pusher else trained,
            metrics=gate.metrics if gate else {},
            reasons=reasons,
            stages=[
                StageResult(
                    name=s.name, status=s.status, seconds=round(s.seconds, 2), summary=s.summary
                )
                for s in stages.values()
                if s.name != "LiveModel"
            ],
        )
