"""Draws charts as inline SVG, in colours that the page's style sheet sets for light and dark."""

import io
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from headrace_common.durations import DAY
from pipeline.evaluation.gate.slices import slice_name
from pipeline.workspace.records.verdict import SliceScores
from trainer_module.metrics.charts import Chart

# Matplotlib writes these stand-ins, and each is then replaced by a CSS variable.
_COLOURS = {
    name: f"#0101{n:02x}"
    for n, name in enumerate(("ink", "rule", "accent", "good", "bad", "faint"))
}
_LINES = [_COLOURS["accent"], "#d9822b", "#2a9d8f", "#b56fc9", "#c9525f", "#8a9a3a", "#7f8c99"]
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # A class may be called $5.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _COLOURS["rule"],
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _COLOURS["ink"]
    ),
}
_WIDTH_INCHES = 4.4
_LONGEST_NAME = 30
_FINDING_COLOURS = {"worse": "bad", "better": "good", "too small": "faint"}


def chart_svg(chart: Chart) -> Markup:
    if chart.kind == "matrix":
        height = 1.6 + 0.2 * len(chart.names)
        return _svg(
            lambda axes: _matrix(axes, chart), chart.title, height, _room_for(chart.names), 0.9
        )
    if chart.kind == "bars":
        height = 0.8 + 0.16 * len(chart.names) * (0.5 + len(chart.series))
        return _svg(
            lambda axes: _bars(axes, chart), chart.title, height, _room_for(chart.names), 0.5
        )
    return _svg(lambda axes: _lines(axes, chart), chart.title, 2.7, 0.65, 0.5)


def intervals_svg(slices: Sequence[SliceScores], metric: str, lower_is_better: bool) -> Markup:
    """Draws each slice's difference from the live model, with its interval and its tolerance."""
    names = [slice_name(own.key) for own in slices]

    def draw(axes: Axes) -> None:
        axes.axvline(0, color=_COLOURS["rule"], linewidth=1)
        for place, own in enumerate(slices):
            assert own.difference
            found, colour = own.difference, _COLOURS[_FINDING_COLOURS.get(own.finding, "accent")]
            limit = found.tolerance if lower_is_better else -found.tolerance
            axes.plot(
                [limit] * 2, [place - 0.5, place + 0.5], ":", color=_COLOURS["bad"], linewidth=1
            )
            margin = found.margin if math.isfinite(found.margin) else 0
            axes.errorbar(found.value, place, xerr=margin, fmt="o", color=colour, markersize=4)
        axes.set_yticks(range(len(names)), map(_short, names))
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=4)
        axes.set_xlabel(f"{metric}: candidate minus live")

    return _svg(draw, "intervals", 0.8 + 0.24 * len(names), _room_for(names), 0.5)


def _svg(
    draw: Callable[[Axes], None], name: str, height: float, left: float, bottom: float
) -> Markup:
    """Draws one figure. Its margins are explicit, because a layout engine would draw it twice."""
    text = io.StringIO()
    with matplotlib.rc_context({**_STYLE, "svg.hashsalt": name}):
        figure = Figure((_WIDTH_INCHES, height))
        figure.subplots_adjust(left / _WIDTH_INCHES, bottom / height, 0.97, 1 - 0.1 / height)
        draw(figure.subplots())
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", text.getvalue()[text.getvalue().index("<svg") :])
    for variable, stand_in in _COLOURS.items():
        svg = svg.replace(f": {stand_in}", f": var(--{variable})")
    return Markup(svg)  # Matplotlib has escaped every text.


def _lines(axes: Axes, chart: Chart) -> None:
    if chart.has_diagonal:
        axes.plot([0, 1], [0, 1], color=_COLOURS["rule"], linewidth=1)
    lines = [
        axes.plot(
            own.x, own.y, color=_LINES[n % len(_LINES)], marker="." if len(own.x) < 15 else ""
        )[0]
        for n, own in enumerate(chart.series)
    ]
    for line, own in zip(lines, chart.series, strict=True):
        if own.intervals:
            axes.vlines(own.x, *zip(*own.intervals, strict=True), color=line.get_color(), alpha=0.5)
    if len(lines) > 1:
        axes.legend(lines, [f" {_short(own.name)}" for own in chart.series], fontsize=8)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.locator_params(nbins=5)
    if all(float(x).is_integer() for own in chart.series for x in own.x) and not chart.has_diagonal:
        axes.locator_params(axis="x", integer=True)
    if chart.mark is not None:
        _mark(axes, chart, chart.mark)
    if chart.x_is_probability:
        axes.set_xscale("logit")
        least, most = min(chart.series[0].x), max(chart.series[0].x)
        powers = [own for own in 10.0 ** -np.arange(1, 10) if own >= least]
        low = powers[:: len(powers) // 3 + 1]
        shown = [*low, 0.5, *(1 - own for own in low)]
        axes.set_xticks(shown, [f"{own:.9g}" for own in shown])
        axes.set_xlim(least, most)
        axes.minorticks_off()
    if chart.x_is_time:
        times = [x for own in chart.series for x in own.x]
        ticks = np.unique(np.linspace(min(times), max(times), 4)[:3])
        unit = "D" if np.ptp(ticks) > 3 * DAY or not np.any(np.mod(times, DAY)) else "m"
        moments = np.datetime_as_string(
            ticks.astype("datetime64[ms]").astype(f"datetime64[{unit}]")
        )
        axes.set_xticks(ticks, [moment.replace("T", " ") for moment in moments])


def _mark(axes: Axes, chart: Chart, x: float) -> None:
    """Draws the model's own value of x. One beyond the curve is drawn at its end."""
    known = chart.series[0].x
    line = axes.axvline(np.clip(x, min(known), max(known)), color=_LINES[1], linestyle="--")
    axes.legend([line], [f"served: {x:.3g}"], fontsize=8)


def _bars(axes: Axes, chart: Chart) -> None:
    places, height = np.arange(len(chart.names)), 0.8 / len(chart.series)
    for n, own in enumerate(chart.series):
        shift = (n + 0.5) * height - 0.4
        axes.barh(places + shift, own.y, height, color=_LINES[n % len(_LINES)], label=own.name)
    if len(chart.series) > 1:
        axes.legend(fontsize=8)
    axes.set_yticks(places, map(_short, chart.names))
    axes.set(xlabel=chart.x_label, ylim=(len(places) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=4)


def _matrix(axes: Axes, chart: Chart) -> None:
    counts = np.array([row.y for row in chart.series])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    for (row, column), share in np.ndenumerate(shares):
        if share:
            cell = Rectangle(
                (column - 0.5, row - 0.5), 1, 1, facecolor=_COLOURS["accent"], alpha=0.6 * share
            )
            axes.add_artist(cell)
        if len(counts) <= 8:
            axes.text(column, row, f"{counts[row, column]:,.0f}", ha="center", va="center", size=8)
    names, ends = list(map(_short, chart.names)), (-0.5, len(counts) - 0.5)
    axes.set_xticks(range(len(names)), [name[:12] for name in names], rotation=30, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=ends, ylim=ends[::-1], xlabel=chart.x_label, ylabel=chart.y_label)


def _short(name: str) -> str:
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[:12]}…{name[13 - _LONGEST_NAME :]}"


def _room_for(names: Sequence[str]) -> float:
    return 0.45 + 0.068 * max(len(_short(name)) for name in names)
