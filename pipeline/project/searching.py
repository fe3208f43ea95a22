"""`neighbours`: writes the images that an embedding model finds most similar to the given ones."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from headrace_common.errors import ConfigError
from headrace_common.locations import resolved
from headrace_common.progress import watcher
from pipeline.data.media.source import MediaSource
from pipeline.project.predicting import chosen_model, require_settings_of
from pipeline.project.results import Predictions
from pipeline.registry.candidates import Candidate, candidate_of
from pipeline.serving.batch.files import predict_files
from pipeline.serving.batch.media_writers import writer_of_kind
from pipeline.serving.batch.model import Model
from pipeline.serving.batch.neighbours import nearest, require_embeddings
from pipeline.serving.batch.writers import writer_for
from pipeline.serving.output_paths import require_unread, safe_output, writing_output
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.metadata.runs import all_runs, run_named
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.digests import DigestMemo
from pipeline.workspace.storage.leases import in_use
from trainer_module.data.dataset import Dataset, row_groups

MOST_NEIGHBOURS = 1000


def neighbours(
    loaded: LoadedConfig,
    source: str,
    output: str,
    among: str | None = None,
    count: int = 5,
    version: str | None = None,
    run: str | None = None,
) -> Predictions:
    """Searches the images at `among`, or else those that the model was trained on."""
    config = loaded.require_valid()
    if not (isinstance(count, int) and 1 <= count <= MOST_NEIGHBOURS):
        raise ConfigError(f"count: expected a whole number from 1 to 1,000, got {count!r}.")
    chosen = chosen_model(loaded, version, run)
    model = Model.of(chosen)
    require_settings_of(chosen, loaded)
    if model.layout.needs.kind != "images":
        raise ConfigError("neighbours needs a model of images, with task.type: embedding.")
    path = safe_output(loaded, resolved(output))
    for name, given in {"INPUT": source, "--among": among}.items():
        if given is not None:
            require_unread(path, str(resolved(given)), name, MediaSource.skipped_names)
    writer, written = writer_for(path, model.metadata), 0

    def embed(images: str, file: Path) -> None:
        # Odd images are fair to search with, and the log is only for what was served.
        predict_files(chosen, images, file, config.data.read_options, accept_data=True)

    watcher().stage_started("Searching")
    with ExitStack() as stack:
        for folder in model.sources:
            stack.enter_context(in_use(folder))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        embed(source, queries := scratch / "queries.parquet")
        require_embeddings(queries)
        others, copied = scratch / "others.parquet", []
        if among is None:
            trained = _training_of(model, loaded)
            stack.enter_context(in_use(trained.folders["ExampleGen"]))
            _embed_train_split(model, trained.examples, others)
            copied = [trained.examples]
        else:
            try:
                embed(among, others)
            except ConfigError as error:
                raise ConfigError(str(error).replace("INPUT", "--among", 1)) from None
        with writing_output(path, copied) as draft, writer(draft) as write:
            for rows in nearest(queries, others, count):
                write(rows)
                written += len(rows)
    return Predictions(rows=written, output=output, model=str(model))


def _training_of(model: Model, loaded: LoadedConfig) -> Candidate:
    root = Root.of(loaded.config)
    try:
        return candidate_of(
            run_named(all_runs(root), model.run), DigestMemo(root.digest_memo), needs_verdict=False
        )
    except ConfigError:
        raise ConfigError(
            f"The root no longer has the training images of {model}. Name the images to search "
            "with --among."
        ) from None


def _embed_train_split(model: Model, examples: Path, file: Path) -> None:
    from trainer_module.export.served import ServedModel

    served, dataset, done = ServedModel.at(model.folder), Dataset.of_examples(examples), 0
    with writer_of_kind(file, model, dataset.label) as write:
        for group in row_groups(examples, dataset.shards_of("train")):
            rows = group.load()
            write(rows, served.predict(rows))
            done += len(rows)
            watcher().advanced(done, dataset.rows("train"), f"{done:,} training images")
