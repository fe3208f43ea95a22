"""The entry point of batch prediction, for every kind of data."""

from pathlib import Path

from headrace_common.errors import ConfigError
from headrace_common.progress import watcher
from pipeline.registry.candidates import Candidate
from pipeline.registry.versions import Version
from pipeline.serving.batch.logs import OnPredicted
from pipeline.serving.batch.media import predict_media
from pipeline.serving.batch.media_extras import MediaExtras, default_pictures
from pipeline.serving.batch.model import Model
from pipeline.serving.batch.scoring import Scorer
from pipeline.serving.batch.tables import Extras, predict_tables
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.config.deployment import Beam


def predict_files(
    version: Version | Candidate,
    source: str,
    output: Path,
    options: ReadOptions,
    *,
    strict: bool = False,
    accept_data: bool = False,
    with_version: bool = False,
    explain: bool = False,
    min_score: float | None = None,
    draw: Path | None = None,
    on_predicted: OnPredicted | None = None,
    kept_images: float = 0,
    beam: Beam | None = None,
    scorer: Scorer | None = None,
) -> int:
    """Writes predictions for the files at `source` to `output`, and returns the number of rows.

    The output appears only when it is complete. Input that is plainly broken is refused, unless
    `accept_data`. Input that is merely unlike the training data gets a note, or is refused if
    `strict`. `kept_images` is the share of the images of which `on_predicted` gets a thumbnail.
    During a trial, `scorer` brings in the candidate.
    """
    model = Model.of(version)
    scorer = scorer or Scorer(model)
    for_media = MediaExtras(min_score, draw or default_pictures(model, output, explain), explain)
    for_media.require_possible(model, source, output)
    if model.source_type.has_plain_columns:
        extras = Extras(with_version, explain, on_predicted, beam or Beam(), accept_data)
        written = predict_tables(scorer, source, output, options, strict, extras)
    else:
        written = predict_media(
            scorer, source, output, with_version, for_media, on_predicted, strict, kept_images
        )
    count = 0
    try:
        for rows in written:
            count += rows
            watcher().advanced(count, None, f"{count:,} rows")
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}.") from None
    return count
