"""`RunResult`, which the Python API returns and `headrace run --json` prints."""

import html
from pathlib import Path
from typing import Self

from headrace_common.base_models import Record
from pipeline.workspace.metadata.runs import Run, StageResult
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict
from pipeline.workspace.storage.mirror import fetch
from trainer_module.export.model_files import SERVING_FORMAT


class RunResult(Record):
    """How a run ended.

    Attributes:
        run: The run's id.
        verdict: "pushed", "staged", "rejected" or "unchanged". None if the run stops before the
            Pusher.
        version: The number of the version that was pushed or stays live. None if the model was
            staged or rejected.
        model_dir: That version's folder, or the staged model's. For a run that stops before the
            Pusher, the folder of the trained model, if there is one.
        metrics: The candidate's metrics, as the gate measured them.
        reasons: Why the model was pushed or was not.
        stages: The name, status and duration of each stage.
        report: The path of the run's HTML report.
    """

    run: str
    verdict: str | None
    version: int | None
    model_dir: Path | None
    metrics: dict[str, float | None]
    reasons: list[str]
    stages: list[StageResult]
    report: Path

    @classmethod
    def of(cls, run: Run, report: Path) -> Self:
        pusher, evaluator, trainer = (
            run.stages.get(name) for name in ("Pusher", "Evaluator", "Trainer")
        )
        gate = None
        if evaluator and evaluator.folder:
            fetch(evaluator.folder / "blessing")
            gate = Verdict.read(evaluator.folder / "blessing" / VERDICT_FILE)
        trained = trainer.folder / "model" / SERVING_FORMAT if trainer and trainer.folder else None
        reasons = gate.reasons if gate else []
        if pusher and pusher.verdict == "staged":
            reasons = [pusher.summary, *reasons]
        elif pusher and pusher.verdict != "pushed" and gate:
            # The Pusher repeats the gate's objections, and adds its own.
            objections = [] if gate.passed else gate.reasons
            own = pusher.summary.removeprefix("; ".join(objections)).removeprefix("; ")
            reasons = [*objections, *filter(None, [own])]
        return cls(
            run=run.id,
            report=report,
            verdict=pusher and pusher.verdict,
            version=run.version,
            model_dir=pusher.folder if pusher else trained,
            metrics=gate.metrics if gate else {},
            reasons=reasons,
            stages=run.stage_results,
        )

    def _repr_html_(self) -> str | None:
        """Shows the report in a notebook. The frame keeps its CSS apart from the notebook's."""
        if not self.report.exists():
            return None
        page = html.escape(self.report.read_text(encoding="utf-8"))
        return (
            f'<iframe sandbox srcdoc="{page}" width="100%" height="720" frameborder="0"></iframe>'
        )
