"""Puts a run's report together."""

from pathlib import Path
from typing import Any

import jinja2

from pipeline.config.config import Config
from pipeline.gate.exhibits import EXHIBITS_FILE, Exhibits
from pipeline.gate.slices import slice_name
from pipeline.gate.verdict import VERDICT_FILE, Verdict
from pipeline.lineage.differences import Provenance, differences, shown
from pipeline.lineage.runs import Run
from pipeline.registry.versions import Registry
from pipeline.report import plots, sections
from pipeline.root import Root
from pipeline.storage.mirror import fetch, store
from pipeline.validation.statistics import Statistics, statistics_file
from trainer_module import atomic
from trainer_module.training.job import read_log

_HEADLINES = {
    "pushed": "Pushed as version {run.version}",
    "unchanged": "Unchanged: version {run.version} stays live",
    "rejected": "Rejected: nothing was pushed",
    "refused": "The data was refused",
    "done": "Stopped after {run.last.name}, as asked",
    "failed": "Failed in {run.last.name}",
    "interrupted": "Interrupted in {run.last.name}",
    "running": "Running, in {run.last.name}",
}


def write_report(config: Config, run: Run) -> Path:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"score": _score, "slice_name": slice_name, "shown": shown}
    path = Root.of(config).report(run.id)
    atomic.write_text(
        path, templates.get_template("report.html.jinja").render(_content(config, run))
    )
    store(path)
    return path


def _content(config: Config, run: Run) -> dict[str, Any]:
    def output(stage: str, name: str) -> Path | None:
        folder = run.stages[stage].folder if stage in run.stages else None
        if folder:
            fetch(folder / name)
        return folder / name if folder and (folder / name).exists() else None

    evaluation, training = output("Evaluator", "evaluation"), output("Trainer", "model_run")
    verdict = Verdict.read(evaluation / VERDICT_FILE) if evaluation else None
    exhibits = Exhibits.read(evaluation / EXHIBITS_FILE) if evaluation else Exhibits()
    curves = sections.learning_curves(
        read_log(training) if training else [], verdict.metric if verdict else None
    )
    compared = sections.plotted_slices(verdict) if verdict else []

    ours, statistics = Provenance.of_run(run), output("StatisticsGen", "statistics")
    validation = (
        ours.stages["ExampleValidator"].details if "ExampleValidator" in ours.stages else {}
    )
    train = Statistics.read(statistics_file(statistics, "train")) if statistics else None
    was_live = run.stages["LiveModel"].folder
    live = next(
        (v for v in Registry.of(config).versions() if v.folder == was_live and v.record), None
    )
    return {
        "name": run.config["name"],
        "run": run,
        "headline": _HEADLINES[run.status].format(run=run),
        "verdict": verdict,
        "intervals": verdict
        and compared
        and plots.intervals_svg(compared, verdict.metric, verdict.lower_is_better),
        "curves": [(chart.title, plots.chart_svg(chart)) for chart in curves],
        "charts": [(chart.title, plots.chart_svg(chart)) for chart in exhibits.charts],
        "pictures": sections.pictures(exhibits, evaluation) if evaluation else {},
        "columns": list(sections.column_rows(train, validation.get("drift", []))) if train else [],
        "data_notes": [
            n
            for s in ("ExampleGen", "ExampleValidator")
            if s in ours.stages
            for n in ours.stages[s].notes
        ],
        "live": live,
        "changes": [c for c in differences(Provenance.of_version(live), ours) if c.kind != "metric"]
        if live
        else [],
        "files": list((ours.files() or {}).items()),
    }


def _score(value: float | None) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.4g}"
