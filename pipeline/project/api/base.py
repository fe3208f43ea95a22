"""The state that every group of `Project`'s methods shares."""

from pathlib import Path

from pipeline.project.api.notebook import display_here
from pipeline.project.display import Display
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.loader import LoadedConfig


class ProjectBase:
    def __init__(self, loaded: LoadedConfig, folder: Path, quiet: bool = False) -> None:
        self._loaded, self._folder, self._quiet = loaded, folder, quiet

    @property
    def config(self) -> Config:
        """The project's settings, with defaults filled in and paths made absolute."""
        return self._loaded.config

    def _display(self) -> Display:
        return display_here(self._quiet)
