"""The manual's configs, commands and links are those of the product."""

import re
import shlex

import click
import pytest

from pipeline.cli.main import main
from pipeline.workspace.config.loader import load
from tests.support import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md"]
PAGES += sorted((REPOSITORY / "docs").glob("*.md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_every_setting_in_a_config_exists(page, tmp_path):
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
        start = "" if block.startswith("name:") or "\nname:" in block else "name: manual\n"
        start += (
            "" if re.search("^data:", block, re.MULTILINE) else "data: {path: a.csv, label: y}\n"
        )
        (path := tmp_path / "manual.yaml").write_text(start + block)
        (tmp_path / "orders.sql").write_text("select 1")
        # The files that they name are not there.
        assert [p for p in map(str, load(path).problems) if "there is no file" not in p] == []


@each_page
def test_every_command_and_option_exists(page):
    for name, rest in re.findall(
        r"(?:^|`)headrace ([a-z]+)([^`#\n]*)", page.read_text(), re.MULTILINE
    ):
        command = main.get_command(click.Context(main), name)
        assert command, name
        known = {option for parameter in command.params for option in parameter.opts}
        given = {word.strip("[].") for word in shlex.split(rest) if word.lstrip("[")[:1] == "-"}
        assert given <= known


@each_page
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
