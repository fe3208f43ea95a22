"""Lets plain `pip install` work where the published TFX wheels need a newer glibc."""

import os
import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AdaptedWheelsHook(BuildHookInterface):
    """Makes the wheel depend on the adapted wheels in this machine's cache, and tags it so."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.environ.get("HEADRACE_PORTABLE_WHEEL"):
            return
        adapter = runpy.run_path(str(Path(self.root, "tools", "old_glibc_wheels.py")))
        if not adapter["host_needs_them"]():
            return
        for name, wheel in adapter["adapted_wheels"]().items():
            build_data["dependencies"].append(f"{name} @ {wheel.as_uri()}")
        build_data["tag"] = "{0}-{0}-linux_x86_64".format(adapter["PYTHON_TAG"])
