"""Refuses an output that cannot be written, or that would harm what Headrace reads and keeps."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.components.code import user_code
from pipeline.config.config import Config
from pipeline.data.files import NOT_DATA, data_patterns
from pipeline.data.patterns import would_read
from pipeline.media.place import IMAGE_SUFFIXES
from pipeline.root import LAYOUT_FILE, Root
from pipeline.storage import mirror
from trainer_module.errors import ConfigError
from trainer_module.locations import url_of
from trainer_module.model_files import DESCRIPTION
from trainer_module.tasks.registry import BUILT_IN, source_file

# An importer of images goes by the whole folder, in which a table or a JSON file has a meaning.
NOT_MEDIA = re.compile(r"\.|.*\.(html?|py|ya?ml|md)$", re.IGNORECASE)

_ADVICE = "Choose another output."


def require_safe(output: Path, config: Config, config_file: Path, is_folder: bool = False) -> None:
    require_writable(output, is_folder)
    for what, path in _inputs(config, config_file):
        if _is_within(output, path):
            relation = "is in" if path.is_dir() else "is"
            raise ConfigError(f"{output} {relation} {what}. {_ADVICE}")
    if _is_in_a_version(output, config.serving_folder):
        raise ConfigError(f"{output} belongs to the served versions. {_ADVICE}")
    if any(_is_within(output, path) for path in _own_paths(Root.of(config))):
        raise ConfigError(f"{output} belongs to the root {config.root}. {_ADVICE}")

    built_in = BUILT_IN.get(config.task.type)
    reads_media = built_in is not None and built_in.settings.reads != "table"
    patterns = [(key, pattern) for key, pattern, _ in data_patterns(config.data)]
    if config.data.image_folder:
        patterns.append(("data.image_folder", config.data.image_folder))
    for key, pattern in patterns:
        what = f"training data, by {key}"
        require_unread(output, pattern, what, NOT_MEDIA if reads_media else NOT_DATA, is_folder)
    # A table or a COCO file may name images anywhere, and no output is itself an image.
    if output.suffix.lower() in IMAGE_SUFFIXES and _exists(output):
        raise ConfigError(f"{output} is an image, which may be training data. {_ADVICE}")


def require_unread(
    output: Path, pattern: str, what: str, skipped: re.Pattern[str], is_folder: bool = False
) -> None:
    """`pattern` names `what`, and must not name the output, now or once it is written."""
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
    """For a URL the store counts, and not what an earlier command left in the mirror."""
    if url_of(folder):
        is_taken = bool(mirror.remote_files(folder))
    else:
        is_taken = any(folder.iterdir()) if os.path.isdir(folder) else os.path.lexists(folder)
    if is_taken:
        raise ConfigError(f"{folder} exists already. This model's output is a new folder.")


def _inputs(config: Config, config_file: Path) -> Iterator[tuple[str, Path]]:
    yield "the config", config_file
    if config.validation.schema_file:
        yield "the schema", Path(config.validation.schema_file)
    if config.train.init_from and config.train.init_from.checkpoint:
        yield "the checkpoint of train.init_from", Path(config.train.init_from.checkpoint)
    for file in config.task.files():
        yield "a file that the task reads", file
    if config.task.type not in BUILT_IN:
        yield "the task's code", source_file(config.task.type)
        with suppress(OSError, SyntaxError):  # Whatever loads the task reports these.
            for file in user_code(config.task.type):
                yield "the task's code", file


def _own_paths(root: Root) -> list[Path]:
    """A root may also hold the user's files, as with `root: .`."""
    names = ("runs", "bad_rows", "serving", ".tfx", ".lock", "format.json", LAYOUT_FILE)
    journals = (Path(f"{root.metadata}-{kind}") for kind in ("journal", "wal", "shm"))
    return [
        *(root.metadata, *journals, root.digest_memo),
        *(root.artifacts, root.parts, root.trainings, root.logs),
        *(root.path / name for name in names),
    ]


def _is_in_a_version(output: Path, serving_folder: Path) -> bool:
    real, serving = Path(os.path.realpath(output)), os.path.realpath(serving_folder)
    if real.is_relative_to(serving):
        first = next(iter(real.relative_to(serving).parts), "")
        # Beside its versions, the folder keeps its records, such as the hold.
        if first.isdigit() or first.endswith(".json") or first[:1] in ("", "."):
            return True
    return any(os.path.exists(folder / DESCRIPTION) for folder in real.parents)


def _is_within(path: Path, other: Path) -> bool:
    if os.path.exists(path) and os.path.exists(other) and path.samefile(other):
        return True
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(other))


def _exists(path: Path) -> bool:
    return os.path.exists(path) or bool(mirror.remote_files(path))
