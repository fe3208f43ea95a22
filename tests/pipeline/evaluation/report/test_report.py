import json
import re
import shutil
import subprocess

import pytest

from pipeline.data.validation.drift import then_and_now
from pipeline.data.validation.statistics import statistics_of
from pipeline.evaluation.report.page import drawn
from tests.support import Project, batch, customers

HOSTILE = "<img src=x onerror=alert(1)></text>$a_b$"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
PHONE = """<iframe src="report.html" width="360" height="700" onload="
  const page = this.contentDocument, style = e => this.contentWindow.getComputedStyle(e);
  document.body.textContent = JSON.stringify({
    width: page.documentElement.scrollWidth,
    paper: style(page.body).backgroundColor,
    ink: style(page.querySelector('svg text')).fill,
    first: page.querySelector('h1, h2').textContent,
    injected: page.querySelectorAll('img').length,
    plots: [...page.querySelectorAll('svg')].filter(svg => svg.clientHeight > 50).length,
  })"></iframe>"""


@pytest.fixture(scope="module")
def rejected(tmp_path_factory):
    table = customers(1500).replace({"pro": HOSTILE}).rename(columns={"visits": HOSTILE})
    project = Project(tmp_path_factory.mktemp("report"), table, gate={"slices": ["plan"]})
    project.run()
    assert project.run("data.ignore=[spend]").verdict == "rejected"
    return project


def test_it_is_whole_in_order_and_needs_nothing_else(rejected):
    page = rejected.last.report.read_text()
    parts = [
        "<h1>Rejected",
        "is worse",
        "Difference from the live model",
        "Learning curves",
        "ROC",
        "Calibration",
    ]
    parts += ["Confusion", "The train split", "data.ignore", "Lineage"]
    assert [page.index(part) for part in parts] == sorted(page.index(part) for part in parts)
    assert not re.search(r"https?:|<script|<link|<img src=x", page)
    assert "&lt;img src=x" in page
    rejected.last.report.unlink()
    assert rejected.command("report").stdout.strip() == str(rejected.last.report)
    assert "<h1>Rejected" in rejected.last.report.read_text()


@pytest.mark.skipif(not BROWSER, reason="needs Chromium, which .ci/run installs")
@pytest.mark.parametrize(
    ("scheme", "paper", "ink"),
    [(1, "rgb(255, 255, 255)", "rgb(29, 38, 48)"), (0, "rgb(17, 22, 28)", "rgb(221, 228, 236)")],
)
def test_it_fits_a_phone_in_light_and_dark(rejected, tmp_path, scheme, paper, ink):
    shutil.copy(rejected.last.report, tmp_path)
    (tmp_path / "phone.html").write_text(PHONE)
    options = [
        f"--user-data-dir={tmp_path}/profile",
        f"--blink-settings=preferredColorScheme={scheme}",
    ]
    command = [BROWSER, *FLAGS.split(), *options, (tmp_path / "phone.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    found = json.loads(re.search(r"\{.*\}", shown)[0])
    assert found.pop("width") <= 360
    assert found == {
        "paper": paper,
        "ink": ink,
        "first": "Rejected: nothing was pushed",
        "injected": 0,
        "plots": 8,
    }


def test_a_drift_chart_of_ids_is_left_out():
    then, now = (statistics_of(batch(id=[f"{own}{n}" for n in range(200)])) for own in "ab")
    plans = [statistics_of(batch(plan=[own] * 200)) for own in ("basic", "pro")]
    charts = [then_and_now("id", then, now), then_and_now("plan", *plans)]
    assert [title for title, _ in drawn(charts)] == ["plan"]
