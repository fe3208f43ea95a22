"""`predict`: writes the predictions of a version, or of a run's candidate, to files."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from headrace_common.errors import ConfigError, SettingError
from headrace_common.locations import resolved, url_of
from headrace_common.progress import watcher
from pipeline.data.sql.connection import QueryError
from pipeline.data.sql.snapshots import rows_of
from pipeline.project.results import Predictions
from pipeline.registry.candidates import Candidate, candidate_of
from pipeline.registry.standalone import StandaloneVersion
from pipeline.registry.versions import Registry, Version
from pipeline.serving.batch.files import predict_files
from pipeline.serving.batch.logs import logging_predictions
from pipeline.serving.batch.media_extras import default_pictures
from pipeline.serving.batch.model import Model
from pipeline.serving.batch.scoring import scoring_live
from pipeline.serving.output_paths import safe_output
from pipeline.workspace.config.data import Data
from pipeline.workspace.config.document import is_query, query_text
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.metadata.runs import all_runs, run_named
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.digests import DigestMemo
from pipeline.workspace.storage.leases import in_use
from pipeline.workspace.storage.mirror import store


def predict(
    loaded: LoadedConfig | StandaloneVersion,
    source: str,
    output: str,
    version: str | None = None,
    run: str | None = None,
    draw: str | None = None,
    **options: Any,
) -> Predictions:
    """Predicts for `source`, which is files or a query. `options` go to `predict_files`."""
    chosen: Version | Candidate
    if isinstance(loaded, StandaloneVersion):
        if version or run:
            raise ConfigError("--version and --run need a config. This folder is one version.")
        config, chosen = None, loaded
        data = Data(path=os.curdir, **loaded.read_options.model_dump())  # It has no database.
    else:
        config = loaded.require_valid()
        chosen, data = chosen_model(loaded, version, run), config.data
        require_settings_of(chosen, loaded)
    model = Model.of(chosen)
    path = safe_output(loaded, resolved(output), model.is_a_folder(Path(output)))
    pictures = (
        resolved(draw) if draw else default_pictures(model, path, options.get("explain", False))
    )
    options["draw"] = pictures and safe_output(loaded, pictures, True)
    watcher().stage_started("Predicting")
    scorer = trial = None
    with ExitStack() as leases:
        for folder in model.sources:
            leases.enter_context(in_use(folder))
        if is_query(source):
            source = str(leases.enter_context(_rows_for(source, data)))
        if config:
            if version is None and run is None:
                scoring = scoring_live(config, model, options.get("explain", False))
                options["scorer"] = scorer = leases.enter_context(scoring)
                trial = scorer.trial
            logging = logging_predictions(config, model.number, model.layout, trial)
            log = leases.enter_context(logging)
            kept = float(config.monitor.keep_images) if config.monitor else 0
            options |= {"on_predicted": log, "kept_images": kept, "beam": config.beam}
        rows = predict_files(chosen, source, path, data.read_options, **options)
        store(path)
        if pictures:
            store(pictures)
            watcher().noted(f"The pictures are in {draw or url_of(pictures) or pictures}.")
    answered = scorer.answered if scorer else 0
    canary = trial.run if trial and answered else None
    return Predictions(
        rows=rows, output=output, model=str(model), canary=canary, canary_rows=answered
    )


@contextmanager
def _rows_for(query: str, data: Data) -> Iterator[Path]:
    try:
        with rows_of(query_text(query, Path()), data, os.getcwd()) as file:
            yield file
    except QueryError as error:
        raise ConfigError(f"INPUT: {error.problem}") from None


def require_settings_of(model: Version | Candidate, loaded: LoadedConfig) -> None:
    """Refuses a `--set task.…` that differs from the model's, as it would have no effect."""
    stages = model.records if isinstance(model, Candidate) else model.record and model.record.stages
    used = stages["Trainer"].ingredients if stages else {}
    for name, value in loaded.config.task.model_dump(mode="json").items():
        key = f"task.{name}"
        is_set = any(f"{given}.".startswith(f"{key}.") for given in loaded.document.set_keys)
        if is_set and name != "type" and str(used.get(key, value)) != str(value):
            problem = f"the model was made with {used[key]}, which is built into it."
            raise SettingError(key, f"{problem} Make another with: {loaded.command('run')}")


def require_live(loaded: LoadedConfig) -> Version:
    registry = Registry.of(loaded.config)
    if live := registry.live():
        return live
    raise ConfigError(f"There is no model in {registry.folder} yet. Run: {loaded.command('run')}")


def chosen_model(loaded: LoadedConfig, version: str | None, run: str | None) -> Version | Candidate:
    """Looks up only the model that was asked for, because the live version may be damaged."""
    if run is None:
        return Registry.of(loaded.config).named(version) if version else require_live(loaded)
    if version:
        raise ConfigError("Give only one of --version and --run.")
    root = Root.of(loaded.config)
    return candidate_of(
        run_named(all_runs(root), run), DigestMemo(root.digest_memo), needs_verdict=False
    )
