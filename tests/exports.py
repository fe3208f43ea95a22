"""Exports a project's live version in the test's own process."""

import json

from pipeline.project.exporting import export
from pipeline.workspace.config.loader import load


def exported(project, to, *overrides, name="exported", **options):
    """The result, and the description beside the file if that was written."""
    file = project.folder / f"{name}.{to}"
    made = export(load(project.path, overrides), to, str(file), **options)
    return made, json.loads(file.with_suffix(f".{to}.json").read_text()) if made.written else None
