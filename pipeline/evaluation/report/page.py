"""Gathers a report's content and renders its template."""

import logging
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from headrace_common import atomic
from headrace_common.progress import watcher
from pipeline.data.validation.statistics import Statistics, statistics_file
from pipeline.evaluation.gate.exhibits import EXHIBITS_FILE, Exhibits
from pipeline.evaluation.gate.slices import slice_name
from pipeline.evaluation.report import sections
from pipeline.registry.lineage.differences import RunFacts, differences, shown
from pipeline.registry.versions import Registry
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.monitoring import Monitoring
from pipeline.workspace.records.reference import REFERENCE_FILE
from pipeline.workspace.records.root import LAYOUT_FILE, Root
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict
from pipeline.workspace.storage.digests import value_digest
from pipeline.workspace.storage.mirror import fetch, store
from trainer_module.metrics.charts import Chart
from trainer_module.metrics.names import coverages
from trainer_module.training.job import read_log

_CHART = re.compile(r'<svg data-of="(\w+)".*?</svg>', re.DOTALL)
_earlier_charts: dict[str, Markup] = {}

_HEADLINES = {
    "pushed": "Pushed as version {run.version}",
    "staged": "Staged: it passed the gate, and this run did not make it live",
    "unchanged": "Unchanged: version {run.version} stays live",
    "rejected": "Rejected: nothing was pushed",
    "refused": "The data was refused",
    "done": "Stopped after {run.last.name}, as asked",
    "failed": "Failed in {run.last.name}",
    "interrupted": "Interrupted in {run.last.name}",
    "running": "Running, in {run.last.name}",
}


def try_writing_report(root: Root, registry: Registry, run: Run) -> None:
    """Writes the report. A failure becomes a note, so that it cannot hide the run's result."""
    try:
        write_report(root, registry, run)
    except Exception as error:
        logging.getLogger(__name__).exception("No report")
        watcher().noted(f"The report could not be written: {error}")


def write_report(root: Root, registry: Registry, run: Run) -> Path:
    content = _content(registry, run) | {"trends": drawn(_trends(root, registry))}
    return _write(root.report(run.id), "report.html.jinja", content)


def write_monitoring_page(
    path: Path, name: str, found: Monitoring, photos: Mapping[str, Sequence[bytes]] | None = None
) -> None:
    """`photos` has JPEG files to show, by title."""
    shown = {t: [b64encode(own).decode() for own in files] for t, files in (photos or {}).items()}
    charts = {"trends": drawn(sections.real_trend(found)), "drifts": drawn(found.pictures)}
    content = {"name": name, "found": found, "coverages": coverages(found.metrics)}
    _write(path, "monitoring.html.jinja", content | charts | {"photos": shown})


def _write(path: Path, template: str, content: dict[str, Any]) -> Path:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"score": _score, "slice_name": slice_name, "shown": shown}
    atomic.write_text(path, templates.get_template(template).render(content))
    store(path)
    return path


def drawn(charts: Iterable[Chart]) -> list[tuple[str, str]]:
    """A chart of ids has no bars, because rare values are never shown. It is left out."""
    shown = (chart for chart in charts if chart.kind == "lines" or chart.names)
    return [(chart.title, _svg("chart_svg", chart)) for chart in shown]


def reuse_charts(report: Path) -> None:
    """Caches the charts of an earlier page, because Matplotlib takes a second to redraw them."""
    with suppress(OSError, ValueError):
        found = _CHART.finditer(report.read_text(encoding="utf-8"))
        _earlier_charts.update({chart[1]: Markup(chart[0]) for chart in found})


def _svg(plot: str, *arguments: Any) -> Markup:
    key = value_digest([plot, repr(arguments)])
    if key in _earlier_charts:
        return _earlier_charts[key]
    from pipeline.evaluation.report import plots

    return Markup(str(getattr(plots, plot)(*arguments)).replace("<svg", f'<svg data-of="{key}"', 1))


def _trends(root: Root, registry: Registry) -> list[Chart]:
    checked = Monitoring.latest(root)
    return [
        *sections.version_trend(registry.versions()),
        *(sections.real_trend(checked) if checked else ()),
    ]


def _content(registry: Registry, run: Run) -> dict[str, Any]:
    ours = RunFacts.of_run(run)
    return {
        "name": run.config["name"],
        "run": run,
        "headline": _HEADLINES[run.status].format(run=run),
        "files": list((ours.files() or {}).items()),
        "tuning": sections.tuning(ours.stages["Tuner"].details) if "Tuner" in ours.stages else None,
        **_on_the_model(run),
        **_on_the_data(run, ours),
        **_on_changes(registry, run, ours),
    }


def _on_the_model(run: Run) -> dict[str, Any]:
    evaluation = _output(run, "Evaluator", "evaluation")
    training = _output(run, "Trainer", "model_run")
    verdict, exhibits, pictures, intervals, worst = None, Exhibits(), {}, None, []
    if evaluation:
        verdict = Verdict.read(evaluation / VERDICT_FILE)
        exhibits = Exhibits.read(evaluation / EXHIBITS_FILE)
        pictures = sections.pictures(exhibits, evaluation)
        worst = list(sections.worst_rows(exhibits, evaluation, _examples(run)))
        if compared := sections.plotted_slices(verdict):
            intervals = _svg("intervals_svg", compared, verdict.metric, verdict.lower_is_better)
    log = read_log(training) if training else []
    curves = sections.learning_curves(log, verdict.metric if verdict else None)
    return {
        "verdict": verdict,
        "intervals": intervals,
        "curves": drawn(curves),
        "charts": drawn(exhibits.charts),
        "importance": drawn(sections.importance(evaluation / REFERENCE_FILE) if evaluation else ()),
        "pictures": pictures,
        "worst": worst,
        "confused": exhibits.confused,
        "bias": exhibits.bias,
        "thresholds": exhibits.thresholds,
    }


def _on_the_data(run: Run, ours: RunFacts) -> dict[str, Any]:
    read, validated = ours.stages.get("ExampleGen"), ours.stages.get("ExampleValidator")
    columns, drift = [], validated.details["drift"] if validated else []
    if statistics := _output(run, "StatisticsGen", "statistics"):
        train = Statistics.read(statistics_file(statistics, "train"))
        columns = list(sections.column_rows(train, drift, _datetimes(run)))
    notes = [note for stage in (read, validated) if stage for note in stage.notes]
    derived = ours.stages["Transform"].details.get("derived") if "Transform" in ours.stages else []
    moved = [Chart(**own["picture"]) for own in drift[::-1] if own.get("picture")][:12]
    return {"columns": columns, "data_notes": notes, "derived": derived, "drifts": drawn(moved)}


def _on_changes(registry: Registry, run: Run, ours: RunFacts) -> dict[str, Any]:
    was_live = run.stages["LiveModel"].folder
    recorded = (version for version in registry.versions() if version.record)
    live = next((version for version in recorded if version.folder == was_live), None)
    changes = differences(RunFacts.of_version(live), ours) if live else []
    return {"live": live, "changes": [change for change in changes if change.kind != "metric"]}


def _examples(run: Run) -> Path | None:
    """Returns the examples' folder without fetching it, because the examples are large."""
    folder = run.stages["ExampleGen"].folder if "ExampleGen" in run.stages else None
    return folder and folder / "examples"


def _datetimes(run: Run) -> list[str]:
    if not (examples := _examples(run)):
        return []
    fetch(path := examples / LAYOUT_FILE)
    columns = Layout.read(path).columns if path.exists() else []
    return [column.name for column in columns if column.type == "datetime"]


def _output(run: Run, stage: str, name: str) -> Path | None:
    """Fetches a stage's output. Returns None if it was never made, or `gc` has removed it."""
    folder = run.stages[stage].folder if stage in run.stages else None
    if folder:
        fetch(folder / name)
    return folder / name if folder and (folder / name).exists() else None


def _score(value: float | None) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.4g}"
