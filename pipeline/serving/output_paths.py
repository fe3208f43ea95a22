"""Refuses an output that cannot be written, or that would harm what Headrace reads and keeps."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from headrace_common import atomic
from headrace_common.base_models import require_possible_path
from headrace_common.errors import ConfigError
from headrace_common.locations import url_of
from pipeline.data.file_patterns import would_read
from pipeline.data.kinds import source_for
from pipeline.data.media.place import IMAGE_SUFFIXES
from pipeline.registry.receipts import in_serving_folder
from pipeline.registry.staging import STAGED_FOLDER
from pipeline.registry.standalone import StandaloneVersion
from pipeline.workspace.code_digests import user_files, user_modules
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.data import Data
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.access import shut_out_of, take_away
from trainer_module.export.model_files import DESCRIPTION
from trainer_module.task_settings import Needs

_ADVICE = "Choose another output."


def safe_output(
    loaded: LoadedConfig | StandaloneVersion, output: Path, is_folder: bool = False
) -> Path:
    """Returns the output, if writing it harms nothing that the config or version reads or keeps."""
    require_possible_path(output, "--output")
    if isinstance(loaded, StandaloneVersion):
        _require_safe_beside(output, loaded, is_folder)
    else:
        require_safe(output, loaded.config, loaded.file, is_folder)
    return output


@contextmanager
def writing_output(output: Path, copy_of: Sequence[Path] = ()) -> Iterator[Path]:
    """Yields a draft file, which becomes `output` on success and is uploaded if that is a URL.

    Only those who can read the files in `copy_of` can read the output.
    """
    try:
        with atomic.writing_file(output) as draft:
            take_away(shut_out_of(copy_of, draft), draft)
            yield draft
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}.") from None
    mirror.store(output)


@contextmanager
def writing_output_folder(output: Path, copy_of: Sequence[Path] = ()) -> Iterator[Path]:
    """Does for a new folder what `writing_output` does for a file."""
    try:
        with atomic.writing_folder(output) as draft:
            yield draft
            take_away(shut_out_of(copy_of, draft), draft)
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}.") from None
    mirror.store(output)


def require_safe(
    output: Path, config: Config, config_file: Path | None, is_folder: bool = False
) -> None:
    """Refuses an output that would replace or become an input, a version or a file of the root."""
    require_writable(output, is_folder)
    for what, path in _inputs(config, config_file):
        if _is_within(output, path):
            relation = "is in" if path.is_dir() else "is"
            raise ConfigError(f"{output} {relation} {what}. {_ADVICE}")
    if _is_in_a_version(output, config.serving_folder):
        raise ConfigError(f"{output} belongs to the served versions. {_ADVICE}")
    if any(_is_within(output, path) for path in Root.of(config).own_paths):
        raise ConfigError(f"{output} belongs to the root {config.root}. {_ADVICE}")

    # A user's task is not imported just to ask it, so its data counts as tables.
    _require_no_data(output, config.data, Needs(kind=config.task.reads), is_folder)
    _require_no_query_or_image(output)


def _require_safe_beside(output: Path, version: StandaloneVersion, is_folder: bool) -> None:
    require_writable(output, is_folder)
    above = version.folder.parent
    is_served = os.path.exists(in_serving_folder(above))
    if _is_in_a_version(output, above if is_served else version.folder):
        raise ConfigError(f"{output} belongs to a version. {_ADVICE}")
    if output.is_file():  # The training data may still be where the version's config had it.
        with suppress(ValidationError):
            data = Data.model_validate(version.facts.config.get("data"))
            if not data.query:
                _require_no_data(output, data, version.facts.layout.needs, is_folder)
    _require_no_query_or_image(output)


def _require_no_data(output: Path, data: Data, needs: Needs, is_folder: bool) -> None:
    source = source_for(data, needs)
    for key, pattern in source.patterns():
        what = f"training data, by {key}"
        require_unread(output, pattern, what, source.skipped_names, is_folder)


def _require_no_query_or_image(output: Path) -> None:
    if output.suffix == ".sql":
        raise ConfigError(f"{output} is named like a query. {_ADVICE}")
    # A table or a COCO file may name images anywhere, and no output is itself an image.
    if output.suffix.lower() in IMAGE_SUFFIXES and _exists(output):
        raise ConfigError(f"{output} is an image, which may be training data. {_ADVICE}")


def require_unread(
    output: Path, pattern: str, what: str, skipped: re.Pattern[str], is_folder: bool = False
) -> None:
    """Refuses an output that `pattern` would match. `what` is the pattern's name in messages."""
    file = output / "0.npz" if is_folder else output
    if would_read(pattern, file, skipped) or (is_folder and _is_within(Path(pattern), output)):
        problem = "is read as" if output.is_file() else "would be read as"
        raise ConfigError(f"{output} {problem} {what}. Choose an output outside {pattern}.")


def require_writable(output: Path, is_folder: bool = False) -> None:
    if is_folder:
        require_empty(output)
    elif os.path.exists(output) and not output.is_file():
        raise ConfigError(f"Cannot write {output}: it is not a file. {_ADVICE}")
    above = next(path for path in output.absolute().parents if os.path.lexists(path))
    if not os.path.isdir(above):
        raise ConfigError(f"Cannot write {output}: {above} is not a folder. {_ADVICE}")
    if not os.access(above, os.W_OK | os.X_OK):
        raise ConfigError(f"Cannot write {output}: {above} is read-only. {_ADVICE}")


def require_empty(folder: Path) -> None:
    """Refuses a folder that has anything in it. For a URL it asks the store, not the local copy."""
    if url_of(folder):
        is_taken = bool(mirror.remote_files(folder))
    else:
        is_taken = any(folder.iterdir()) if os.path.isdir(folder) else os.path.lexists(folder)
    if is_taken:
        raise ConfigError(
            f"{folder} exists already. A folder is written there, so name a new or empty one."
        )


def _inputs(config: Config, config_file: Path | None) -> Iterator[tuple[str, Path]]:
    if config_file:
        yield "the config", config_file
    if config.validation.schema_file:
        yield "the schema", Path(config.validation.schema_file)
    if config.train.init_from and config.train.init_from.checkpoint:
        yield "the checkpoint of train.init_from", Path(config.train.init_from.checkpoint)
    for file in config.task.files():
        yield "a file that the task reads", file
    for entry in user_files(*config.task.user_code(), config.components):
        yield "your code", entry
        with suppress(OSError, SyntaxError):  # Whatever loads the file reports these.
            for file in user_modules(entry):
                yield "your code", file


def _is_in_a_version(output: Path, serving_folder: Path) -> bool:
    real, serving = Path(os.path.realpath(output)), os.path.realpath(serving_folder)
    if real.is_relative_to(serving):
        first = next(iter(real.relative_to(serving).parts), "")
        # Beside its versions, the folder keeps its records, such as the hold.
        if first.isdigit() or first.endswith(".json") or first[:1] in ("", "."):
            return True
        if first == STAGED_FOLDER:
            return True
    return any(os.path.exists(folder / DESCRIPTION) for folder in real.parents)


def _is_within(path: Path, other: Path) -> bool:
    if os.path.exists(path) and os.path.exists(other) and path.samefile(other):
        return True
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(other))


def _exists(path: Path) -> bool:
    return os.path.exists(path) or bool(mirror.remote_files(path))
