"""Locates the model that `predict` uses: a version, or the candidate of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from headrace_common import damage
from headrace_common.errors import ConfigError
from pipeline.data.kinds import source_type
from pipeline.data.media.camera_check import CameraReference
from pipeline.data.media.geotiffs import TIFF_SUFFIXES
from pipeline.data.media.image_samples import Images
from pipeline.data.source import Source
from pipeline.registry.candidates import Candidate
from pipeline.registry.version_folder import CAMERA_FILE
from pipeline.registry.versions import SCHEMA_FILE, STATISTICS_FILE, Version
from pipeline.workspace.records.layout import Layout
from trainer_module.export.model_files import DESCRIPTION, ModelDescription

VERSION_COLUMN = "model_version"


@dataclass(frozen=True)
class Model:
    """The files and facts of a model, which can be had without loading it."""

    folder: Path
    layout: Layout
    statistics: Path
    schema: Path
    run: str
    sources: Sequence[Path]
    """The folders that hold these files. `gc` must leave them alone while the model is in use."""
    number: int | None = None
    """The version's number, or None for a candidate."""
    task_settings: Mapping[str, Any] = field(default_factory=dict)
    """The `task` settings that it was trained with, by their names."""
    examples: Path | None = None
    """A candidate's examples."""

    @classmethod
    def of(cls, made: Version | Candidate) -> Self:
        if isinstance(made, Candidate):
            folders = list(made.folders.values())
            layout = _for_the_model(made.layout, made.model)
            files = made.model, layout, made.statistics, made.schema
            return cls(*files, made.run, folders, None, _task_settings(made.records), made.examples)
        folder, record = made.folder, made.record
        if record is None:
            raise ConfigError(f"{folder} was not written by Headrace, or is damaged.")
        statistics, schema = folder / STATISTICS_FILE, folder / SCHEMA_FILE
        layout = _for_the_model(record.layout, folder)
        settings = _task_settings(record.stages)
        return cls(folder, layout, statistics, schema, record.run, [folder], made.number, settings)

    def camera(self) -> CameraReference | None:
        """Returns the measures of the training images, if there are any."""
        images = Images.of(self.examples) if self.examples else None
        return images.reference() if images else CameraReference.at(self.folder / CAMERA_FILE)

    def __str__(self) -> str:
        if self.number is None:
            return f"the candidate of the run {self.run}"
        return f"version {self.number}"

    @property
    def version(self) -> int | str:
        """The value of `model_version` in an output: the number, or a candidate's run id."""
        return self.run if self.number is None else self.number

    @property
    def source_type(self) -> type[Source]:
        return source_type(self.layout.needs.kind)

    @property
    def writes_a_folder(self) -> bool:
        return self.source_type.prediction_form in ("masks", "frames")

    def is_a_folder(self, output: Path) -> bool:
        """Returns whether `output` is to be a folder. One scene's map can be a GeoTIFF file."""
        is_a_map = self.can_map_scenes and output.suffix.lower() in TIFF_SUFFIXES
        return self.writes_a_folder and not is_a_map

    @property
    def can_map_scenes(self) -> bool:
        """Whether it takes only what a GeoTIFF scene has: measured bands, and days of the year."""
        features = {(c.name, c.dtype) for c in self.layout.columns if c.role == "feature"}
        return features - {("doy", "int32")} == {("bands", "float32")}

    @property
    def metadata(self) -> dict[str, str]:
        return {f"headrace.{VERSION_COLUMN}": str(self.version), "headrace.run": self.run}


def _for_the_model(layout: Layout, folder: Path) -> Layout:
    description = damage.read_record(ModelDescription, folder / DESCRIPTION)
    return layout.for_model(description.dataset) if description else layout


def _task_settings(stages: Mapping[str, Any]) -> dict[str, Any]:
    used = stages["Trainer"].ingredients if "Trainer" in stages else {}
    return {key.removeprefix("task."): used[key] for key in used if key.startswith("task.")}
