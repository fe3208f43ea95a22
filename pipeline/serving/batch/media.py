"""Streams images, tiles or episodes through a version's model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from headrace_common.errors import ConfigError, DataError
from headrace_common.locations import resolved
from pipeline.data.bad_rows import describe
from pipeline.data.files import InputFile
from pipeline.data.media.formats import expectation, importer_of
from pipeline.data.media.geotiffs import TIFF_SUFFIXES, GeoTiffs
from pipeline.data.media.place import Place
from pipeline.data.media.reader import read_media, sound_chunks
from pipeline.data.media.source import MediaSource
from pipeline.serving.batch.image_check import ImageCheck
from pipeline.serving.batch.logs import OnPredicted
from pipeline.serving.batch.media_extras import MediaExtras, box_filter, writer_with
from pipeline.serving.batch.model import Model
from pipeline.serving.batch.scoring import Scorer
from pipeline.serving.output_paths import require_unread, require_writable
from pipeline.workspace.records.layout import ColumnLayout, Layout
from pipeline.workspace.storage.staging import stage_in
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.task_settings import Needs

_NAMES = ("file", "place", "image_id", "source_id")


def predict_media(
    scorer: Scorer,
    source: str,
    output: Path,
    with_version: bool,
    extras: MediaExtras,
    on_predicted: OnPredicted | None = None,
    strict: bool = False,
    kept_images: float = 0,
) -> Iterator[int]:
    """Writes the predictions, and yields the number of rows in each chunk as it goes."""
    model, layout = scorer.model, scorer.model.layout
    require_writable(output, is_folder := model.is_a_folder(output))
    require_unread(output, str(resolved(source)), "INPUT", MediaSource.skipped_names, is_folder)
    stage_in(str(resolved(source)))
    place, reading = Place.at(resolved(source)), _reading_for(layout)
    is_one_map = model.writes_a_folder and not is_folder
    if is_one_map or (layout.format == GeoTiffs.name and place.ending(*TIFF_SUFFIXES)):
        from pipeline.serving.batch.scenes import predict_scenes

        if extras.draw:
            raise ConfigError("--draw is for tiles. A scene's map has colours: open it in a GIS.")
        yield from predict_scenes(model, place, reading, output, strict, on_predicted, kept_images)
        return
    reading, files = _listed(model, place, source, bool(on_predicted))
    label = ModelDescription.read(model.folder / DESCRIPTION).dataset.label
    label = label.model_copy(update={"codes": label.codes | reading.codes})
    check = ImageCheck(model, files, strict, on_predicted, kept_images)

    def read_as(other: Model) -> Iterator[pa.RecordBatch]:
        reading, files = _listed(other, place, source, False)
        for chunk in read_media(files, reading):
            if chunk.bad_rows:
                raise DataError(describe(chunk.bad_rows, len(chunk.bad_rows)))
            yield chunk.rows

    scorer.start(read_as)
    kept = box_filter(scorer, extras.min_score)
    with writer_with(extras, output, model, label) as write:
        from trainer_module.export.served import ServedModel

        served = ServedModel.at(model.folder)
        for chunk in sound_chunks(files, reading):
            scores = scorer.score(served.predict, chunk, scorer.rows_for_candidate(chunk))
            write(chunk.rows, kept(scores) | (scorer.versions(scores) if with_version else {}))
            check.add(chunk, scores.own, scores.for_trial_log)
            yield len(chunk.rows)
        check.conclude()


def _reading_for(layout: Layout) -> Layout:
    """Returns the layout by which a model's features are read, with the names of each example."""
    columns = [column for column in layout.columns if column.role == "feature"]
    columns += [ColumnLayout(name=name, type="category", role="ignored") for name in _NAMES]
    return Layout(
        columns=columns,
        options=layout.options,
        media=layout.media.model_copy(update={"image_folder": None}),
        needs=Needs(kind=layout.needs.kind, label=False),
        codes=layout.codes,
    )


def _listed(
    model: Model, place: Place, source: str, is_logged: bool
) -> tuple[Layout, Sequence[InputFile]]:
    """Returns the layout that reads this input for the model, and the input's files."""
    reading, needs = _reading_for(model.layout), model.layout.needs
    assert issubclass(model.source_type, MediaSource)
    if (name := model.source_type.format_to_predict(place, reading)) is None:
        raise ConfigError(f"INPUT: this model reads nothing at {source}. {expectation(needs.kind)}")
    reading = reading.model_copy(update={"format": name})
    if importer_of(reading).leaves_out_short_episodes:
        reading = reading.model_copy(update={"needs": needs})
    listing, columns = importer_of(reading).listing(place), list(reading.columns)
    if is_logged:  # A table of images may have the id, the time and the slices for the log.
        listed = {name for file in listing.files for name in file.facts or ()} - {*reading.by_name}
        columns += [ColumnLayout(name=n, type="category", role="ignored") for n in sorted(listed)]
    return reading.model_copy(update={"codes": listing.codes, "columns": columns}), listing.files
