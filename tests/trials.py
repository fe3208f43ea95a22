"""A live version with a staged candidate, as cheaply as they can be had.

Make one with `on_trial` in a fixture that many tests share, and give each test a `copy_of` it.
"""

import json
import shutil

from pipeline.registry.staging import Staging
from pipeline.registry.versions import Registry
from tests.support import TINY_TREES, Project, customers

FEWER_TREES = "task.trees.rounds=2"


def on_trial(folder, table=None, first=(FEWER_TREES,), **settings):
    """Runs twice: with the overrides in `first` for version 1, and without for the candidate."""
    defaults = {"task": TINY_TREES, "push": {"trial": "shadow"}, "monitor": {"id": "id"}}
    project = Project(folder, customers() if table is None else table, **defaults | settings)
    assert project.run(*first, "push.approve=false").verdict == "pushed"
    assert project.run().verdict == "staged", project.last.reasons
    return project


def copy_of(project, folder, **terms):
    """Copies the project. `terms` change those of its staged candidate, as `share=0.5` does."""
    shutil.copytree(project.folder, folder, dirs_exist_ok=True)
    copy = Project(folder, **json.loads(project.path.read_text()))
    if terms:
        staging = staging_of(copy)
        staging.begin(staging.current().terms.model_copy(update=terms))
    return copy


def staging_of(project):
    return Staging(Registry(project.registry.folder, project.root))
