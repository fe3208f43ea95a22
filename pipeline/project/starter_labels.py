"""Works out the label for `init`: which columns it is, and its type where that is in doubt."""

from collections.abc import Sequence
from pathlib import Path

from headrace_common.errors import DataError, SettingError
from headrace_common.progress import watcher
from pipeline.components.checks import Checked, check
from pipeline.data.files import files_at_argument
from pipeline.data.kinds import source_of
from pipeline.data.media.formats import IMPORTERS
from pipeline.data.media.place import IMAGE_SUFFIXES, Place
from pipeline.data.source import Precedent
from pipeline.data.survey import UnknownColumnsError
from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.values import inference
from pipeline.data.tables.values.tag_inference import TagsInDoubtError
from pipeline.workspace.config.data import Data, Format, ReadOptions
from pipeline.workspace.config.document import Document
from pipeline.workspace.config.loader import load_document
from pipeline.workspace.records.layout import Layout
from trainer_module.task_settings import Needs

_LIKELY_LABELS = ("label", "labels", "target", "class", "y", "outcome")
_ALTERNATIVES = {
    "number": "the label looks like a score; if its values are classes, write category",
    "category": "the label looks like classes; if it is a score or a count, write number",
    "tags": "the label looks like lists of tags; if each cell is one class, write category",
}


def as_setting(labels: Sequence[str]) -> str | list[str]:
    """Returns `data.label` for these names."""
    names = list(dict.fromkeys(labels))
    return names if names[1:] else "".join(names)


def likely_labels(data: Data, name: Format) -> list[str]:
    """Guesses the labels of data in this format. Returns none if the format's default will do."""
    if name in ("table", "image_table"):
        return [_likely_column(str(data.path), data.read_options)]
    if data.cuts:
        return []
    layout = Layout(options=data.read_options, media=data.media_options, needs=Needs(label=False))
    return IMPORTERS[name](layout).likely_labels(Place.at(str(data.path)))


def split_at_commas(document: Document, folder: Path) -> None:
    """Reads the label `a,b` as two labels, unless the data has a column of that name."""
    config = load_document(document, folder).config
    if not any("," in label for label in config.data.labels):
        return
    problems: list[SettingError] = []
    try:
        source_of(config).survey(Precedent())
    except UnknownColumnsError as error:
        problems = error.problems
    except SettingError as error:
        problems = [error]
    except DataError:  # The check that follows reports it.
        return
    said, names = "\n".join(own.problem for own in problems if own.key == "data.label"), []
    for label in config.data.labels:
        is_unknown = f'no column "{label}"' in said
        names += [name.strip() for name in label.split(",")] if is_unknown else [label]
    document.values["data"]["label"] = as_setting(list(filter(None, names)))


def checked_with_type(document: Document, folder: Path) -> tuple[Checked, dict[str, str]]:
    """Checks the config, and adds the label's type to it if the data leaves that open.

    Also returns the comment to put beside that type.
    """
    data, kind = document.values["data"], None
    try:
        checked = check(load_document(document, folder))
        label, *others = checked.survey.layout.labels or [checked.survey.layout.label]
        if label.spelled_as == "number" and not (others or data.get("types")):
            kind = inference.likely_type_of_label(checked.survey.sample[label.name])
        if not kind:
            return checked, {}
        types = {label.name: str(kind)}
    except TagsInDoubtError as doubt:
        types = {doubt.column: "tags"}
        watcher().told(f'Took the cells of "{doubt.column}" for lists of tags. See data.types.')
    data["types"] = data.get("types", {}) | types
    return check(load_document(document, folder)), {"types": _ALTERNATIVES[kind or "tags"]}


def _likely_column(path: str, options: ReadOptions) -> str:
    files = sorted(files_at_argument(path), key=lambda file: file.suffix.lower() in IMAGE_SUFFIXES)
    largest = max(
        files[:20], key=lambda f: (f.suffix.lower() not in IMAGE_SUFFIXES, f.stat().st_size)
    )
    names = open_table(largest, options).names or [""]
    return next((name for name in names if name.lower() in _LIKELY_LABELS), names[-1])
