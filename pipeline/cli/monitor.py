"""`headrace monitor` and `backtest`."""

from collections.abc import Mapping

import click

from pipeline.cli.arguments import PathOrQuery
from pipeline.cli.command import json_option, with_config
from pipeline.cli.tables import as_table, first_metric
from pipeline.cli.terminal import Terminal
from pipeline.project import backtesting, monitoring
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.monitoring import LabelMeasured, Measured, Monitoring
from pipeline.workspace.records.trial import Trial, TrialSlice
from trainer_module.metrics.names import coverages

ALERTED = 5
_PERIODS_SHOWN, _LABELS_SHOWN = 14, 30


@click.command()
@json_option
@click.option(
    "--labels",
    type=PathOrQuery(),
    help="Files or a query with the true labels and their ids. The default is monitor.labels.",
)
@click.option(
    "--act",
    is_flag=True,
    help="Promote or withdraw a candidate whose trial is decided. After an alert, roll back if the "
    "labels show that the earlier version is better.",
)
@with_config
def monitor(
    terminal: Terminal, loaded: LoadedConfig, as_json: bool, labels: str | None, act: bool
) -> int:
    """Check the live model on the predictions that it has made.

    This joins the logged predictions with their true labels, and raises an alert if the model does
    worse than on its test split or if its inputs look broken. It also judges a candidate that is
    on trial. CONFIG needs a `monitor` block. The exit code is 5 if there is an alert, even if
    --act has then replaced the model.
    """
    found = monitoring.monitor(loaded, labels, act)
    terminal.result(found.model_dump_json(exclude={"pictures"}) if as_json else as_text(found))
    return ALERTED if found.alerts else 0


@click.command()
@json_option
@click.option(
    "--periods",
    type=click.IntRange(1, 1000),
    default=4,
    show_default=True,
    help="How many periods to replay.",
)
@click.option(
    "--every",
    metavar="DURATION",
    help="The length of a period, such as 7d or 1mo. The default is the test split's length.",
)
@with_config
def backtest(
    terminal: Terminal, loaded: LoadedConfig, as_json: bool, periods: int, every: str | None
) -> None:
    """Simulate regular retraining over past periods.

    For each period, this runs the pipeline on the rows before it, and scores the model that would
    have been live. The data must be split by time. The real live model is not touched.
    """
    found = backtesting.backtest(loaded, periods, every)
    rows = [
        [
            p.start,
            p.verdict,
            f"version {p.version or 'none'}",
            f"{p.rows:,} rows",
            first_metric(p.metrics),
            _coverage(p.metrics),
        ]
        for p in found.periods
    ]
    mean = (
        ", ".join(filter(None, [first_metric(found.metrics), _coverage(found.metrics)])) or "none"
    )
    ending = f"Pushed in {found.pushed} of {periods} periods. Mean: {mean}."
    terminal.result(found.model_dump_json() if as_json else f"{as_table(rows)}\n{ending}")


def as_text(found: Monitoring) -> str:
    def line(own: Measured) -> list[str]:
        interval = "({:.4g} to {:.4g})".format(*own.interval) if own.interval else ""
        score = first_metric({found.metric: own.metrics.get(found.metric)})
        return [
            "",
            f"version {own.version}",
            own.period or own.slice or "",
            f"{own.rows:,} rows",
            score,
            interval,
            _coverage(own.metrics),
        ]

    listed = ", ".join(f"{count:,} {kind}" for kind, count in found.labels if kind != "given")
    return "\n".join(
        filter(
            None,
            [
                f"Version {found.version} has made {found.predictions:,} predictions.",
                f"Labels: {found.labelled:,} joined, {listed}.",
                f"The periods are {found.grouping}." if found.time and found.by_period else "",
                as_table(
                    map(
                        line,
                        [*found.by_version, *found.by_period[-_PERIODS_SHOWN:], *found.by_slice],
                    )
                ),
                as_table(map(_label_line, found.by_label[:_LABELS_SHOWN])),
                *(_trial_lines(found.trial, found.action) if found.trial else ()),
                str(found.estimate or ""),
                *(f"Note: {note}" for note in found.notes),
                f"Report: {found.report}",
                *(f"Alert, since {found.onset(a)}: {a.message}" for a in found.alerts),
                found.action or ("" if found.alerts else "No alert."),
                f"Any alert above is about version {found.version}, which is no longer live."
                if found.alerts and found.replaced_by
                else "",
            ],
        )
    )


def _trial_lines(trial: Trial, done: str | None) -> list[str]:
    def line(own: TrialSlice) -> list[str]:
        difference = "" if own.difference is None else f"{own.metric} {own.difference:+.3g}"
        interval = "({:+.3g} to {:+.3g})".format(*own.interval) if own.interval else ""
        return ["", own.name, f"{own.rows:,} rows", difference, interval, own.verdict]

    worst_first = sorted(trial.slices, key=lambda own: own.verdict != "worse")
    return [
        f"{trial.title}: {trial.verdict}.",
        f"  {trial.reason}",
        as_table(map(line, worst_first[:_LABELS_SHOWN])),
        "" if trial.action in (done or "") else f"  {trial.action}",
    ]


def _label_line(own: LabelMeasured) -> list[str]:
    score = first_metric({own.metric: own.score}) or f"{own.metric} unknown"
    expected = "" if own.expected is None else f"({own.expected:.4g} at the gate)"
    return ["", own.name, f"{own.rows:,} rows", score, expected]


def _coverage(metrics: Mapping[str, float | None]) -> str:
    scores = ((name, metrics[name]) for name in coverages(metrics))
    return ", ".join(f"{name} {value:.3g}" for name, value in scores if value is not None)
