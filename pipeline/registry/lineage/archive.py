"""Keeps what a run was started with: its resolved config, the user's code and package versions."""

import json
import platform
import re
import shutil
from functools import cache
from importlib.metadata import Distribution, distributions

from headrace_common import atomic
from pipeline.registry.trainings.jobs import train_settings
from pipeline.workspace.code_digests import user_sources
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.root import Root
from trainer_module.tasks.registry import loaded_settings


def archive(config: Config, run: str) -> None:
    task = loaded_settings(config.task)
    resolved = config.model_copy(
        update={"task": task, "train": train_settings(config.task, config.train)}
    )
    with atomic.writing_folder(Root.of(config).archive(run)) as folder:
        settings = json.dumps(resolved.model_dump(mode="json"), indent=1, ensure_ascii=False)
        (folder / "config.json").write_text(settings, encoding="utf-8")
        (folder / "packages.txt").write_text(packages())
        for name, file in user_sources(config.task, config.components):
            (copy := folder / "code" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


@cache
def packages() -> str:
    """Returns the versions of Python and of all installed packages, as a requirements file."""
    installed = sorted(set(map(_requirement, distributions())), key=str.lower)
    return "\n".join([f"# Python {platform.python_version()}", *installed, ""])


def _requirement(package: Distribution) -> str:
    """Returns `name==version`. It avoids `package.name`, which parses the whole description."""
    text = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
    fields = (re.search(f"^{field}: (.*)", text, re.MULTILINE) for field in ("Name", "Version"))
    return "==".join(found[1] for found in fields if found)
