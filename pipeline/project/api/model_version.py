"""`ModelVersion`: a version's folder, which predicts and serves without a config or a root."""

from pathlib import Path

from pipeline.project.api.loading import Overrides, PathLike
from pipeline.project.api.notebook import display_here
from pipeline.project.api.serving_methods import ServingMethods
from pipeline.project.display import Display
from pipeline.project.standalone import open_version
from pipeline.registry.standalone import StandaloneVersion
from pipeline.workspace.config.document import Document


def load_version(
    folder: PathLike, overrides: Overrides | None = None, *, quiet: bool = False
) -> "ModelVersion":
    """Opens the folder of a version. It may have any name and place, and be read-only.

    Args:
        folder: A numbered folder from a serving folder, or a copy of one.
        overrides: Settings for reading tables, by dotted key, as in `{"data.separator": ";"}`.
            The default is to read them as the training data was read.
        quiet: Whether to hide notes and progress.

    Returns:
        A `ModelVersion`.

    Raises:
        ConfigError: If the folder is not a version or is damaged, or an override is wrong.
    """
    given = Document("")
    for key, value in (overrides or {}).items():
        given.set(key, value)
    return ModelVersion(open_version(Path(folder), given), quiet)


class ModelVersion(ServingMethods):
    """One version, which `predict` and `serve` use in place of a project's live model.

    Get one from `headrace.load_version`. Its predictions are not logged for the monitor.

    Example:
        predictions = headrace.load_version("models/taxi").predict(frame)
    """

    _loaded: StandaloneVersion

    def __init__(self, version: StandaloneVersion, quiet: bool = False) -> None:
        self._loaded, self._quiet = version, quiet

    def __repr__(self) -> str:
        return f"<Version {self.number} of {self.name} in {self._loaded.folder}>"

    @property
    def name(self) -> str:
        """The name of its pipeline, under which it is served."""
        return self._loaded.name

    @property
    def number(self) -> int:
        """The number that it was pushed as, or 0 for an early release's folder that was renamed."""
        return self._loaded.number

    def _display(self) -> Display:
        return display_here(self._quiet)
