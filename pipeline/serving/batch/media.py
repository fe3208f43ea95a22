"""Streams images, tiles or episodes through a version's model."""

from collections.abc import Iterator
from pathlib import Path

from headrace_common.errors import ConfigError
from headrace_common.locations import resolved
from pipeline.data.media.formats import expectation, importer_of
from pipeline.data.media.geotiffs import TIFF_SUFFIXES, GeoTiffs
from pipeline.data.media.place import Place
from pipeline.data.media.reader import sound_chunks
from pipeline.data.media.source import MediaSource
from pipeline.serving.batch.columns import with_version_of
from pipeline.serving.batch.image_check import ImageCheck
from pipeline.serving.batch.logs import OnPredicted
from pipeline.serving.batch.media_extras import MediaExtras, writer_with
from pipeline.serving.batch.model import Model
from pipeline.serving.output_paths import require_unread, require_writable
from pipeline.workspace.records.layout import ColumnLayout, Layout
from pipeline.workspace.storage.staging import stage_in
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.task_settings import Needs

_NAMES = ("file", "place", "image_id", "source_id")


def predict_media(
    model: Model,
    source: str,
    output: Path,
    with_version: bool,
    extras: MediaExtras,
    on_predicted: OnPredicted | None = None,
    strict: bool = False,
    kept_images: float = 0,
) -> Iterator[int]:
    """Writes the predictions, and yields the number of rows in each chunk as it goes."""
    layout = model.layout
    require_writable(output, is_folder := model.is_a_folder(output))
    require_unread(output, str(resolved(source)), "INPUT", MediaSource.skipped_names, is_folder)
    stage_in(str(resolved(source)))
    kind, place = layout.needs.kind, Place.at(resolved(source))
    columns = [column for column in layout.columns if column.role == "feature"]
    columns += [ColumnLayout(name=name, type="category", role="ignored") for name in _NAMES]
    reading = Layout(
        columns=columns,
        options=layout.options,
        media=layout.media.model_copy(update={"image_folder": None}),
        needs=Needs(kind=kind, label=False),
        codes=layout.codes,
    )
    is_one_map = model.writes_a_folder and not is_folder
    if is_one_map or (layout.format == GeoTiffs.name and place.ending(*TIFF_SUFFIXES)):
        from pipeline.serving.batch.scenes import predict_scenes

        if extras.draw:
            raise ConfigError("--draw is for tiles. A scene's map has colours: open it in a GIS.")
        yield from predict_scenes(model, place, reading, output, strict, on_predicted, kept_images)
        return
    assert issubclass(model.source_type, MediaSource)
    if (name := model.source_type.format_to_predict(place, reading)) is None:
        raise ConfigError(f"INPUT: this model reads nothing at {source}. {expectation(kind)}")
    reading = reading.model_copy(update={"format": name})
    if importer_of(reading).leaves_out_short_episodes:
        reading = reading.model_copy(update={"needs": layout.needs})
    listing = importer_of(reading).listing(place)
    if on_predicted:  # A table of images may have the id, the time and the slices for the log.
        listed = {name for file in listing.files for name in file.facts or ()} - {*reading.by_name}
        columns += [ColumnLayout(name=n, type="category", role="ignored") for n in sorted(listed)]
    reading = reading.model_copy(update={"codes": listing.codes, "columns": columns})
    label = ModelDescription.read(model.folder / DESCRIPTION).dataset.label
    label = label.model_copy(update={"codes": label.codes | listing.codes})
    check = ImageCheck(model, listing.files, strict, on_predicted, kept_images)

    with writer_with(extras, output, model, label) as write:
        from trainer_module.export.served import ServedModel

        served = ServedModel.at(model.folder)
        for chunk in sound_chunks(listing.files, reading):
            outputs = served.predict(chunk.rows)
            write(chunk.rows, with_version_of(model, outputs) if with_version else outputs)
            check.add(chunk, outputs)
            yield len(chunk.rows)
        check.conclude()
