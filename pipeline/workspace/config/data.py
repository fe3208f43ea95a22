"""The `data` block of the config."""

import codecs
import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from headrace_common.base_models import ConfigPath, Name, Settings, Share
from headrace_common.durations import Duration, Length, Moment
from pipeline.workspace.config.database import DataUrl
from pipeline.workspace.config.expectations import expecting
from trainer_module.data.dataset import GAP, SPLITS, TableType


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'there is no text encoding "{name}"') from None
    return codecs.lookup(name).name


def _distinct_labels(given: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if isinstance(given, str):
        return given
    for name in (name for name in given if given.count(name) > 1):
        raise ValueError(f'lists "{name}" more than once')
    return given if given[1:] else "".join(given)


def _separator(given: Any) -> Any:
    return "\t" if given in ("tab", "\\t") else given


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Separator = Annotated[
    str, BeforeValidator(_separator), Field(pattern=r"^[\t !#-~]$"), expecting("one character")
]
LabelNames = Annotated[
    str | tuple[str, ...],
    expecting("a column's name or a list of names"),
    AfterValidator(_distinct_labels),
]
SplitSize = Annotated[Length, expecting("a share or a duration such as 7d")]
Window = Annotated[PositiveInt | Duration, expecting("a number of spans or a duration such as 8w")]


class ReadOptions(Settings):
    """How to read a table. Whatever is not set is worked out from each file."""

    columns: Names | None = None
    """The names of the columns, for files that have no header."""
    header: bool | None = None
    """Set this to true if the first row is a header even though it looks like data."""
    separator: Separator | None = None
    """The character between the cells of a text file, or `tab`. The default is to detect it."""
    quotes: bool | None = None
    """Set this to false if double quotes are ordinary characters, and do not enclose cells."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """The files' text encoding, by Python's name. UTF-8, UTF-16 and Windows-1252 are detected."""
    sheet: str | None = None
    """The sheet to read in a workbook, or the key that holds the records in a JSON document."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark in numbers. The default is to detect it."""
    dates: Literal["day_first", "month_first"] | None = None
    """Whether the day or the month comes first in a date such as 03/04/2024."""
    last_year: Annotated[int, Field(ge=1100, le=9999)] | None = None
    """The latest year that a two-digit year can mean. With 2030, 55 is 1955."""
    missing: Names = ()
    """Values to read as missing, in addition to the usual spellings."""


Format = Literal[
    "auto",
    "table",
    "image_folders",
    "image_table",
    "driving",
    "donkey_tub",
    "aggregation_records",
    "voc",
    "coco",
    "detection_records",
    "mtlcc",
    "mask_folders",
    "voc_masks",
    "yolo",
    "npz_tiles",
    "geotiff",
    "robonet",
    "npz_episodes",
    "rlds",
]


class MediaOptions(Settings):
    """How to read images and image sequences."""

    image_column: str | None = None
    """The column that holds the images' paths, if the data is a table of images."""
    image_folder: ConfigPath | None = None
    """The folder at which the image paths in a table or a COCO file start. The default is that
    file's own folder."""
    crowds: Literal["ignore", "objects"] | None = None
    """Whether boxes that are marked as crowds, as difficult or as ignored are left out or count as
    objects. By default they are left out, but the run stops if they are most of a class in COCO."""
    cuts: tuple[float, ...] = ()
    """Turns an image's numeric label into `classes`, by dividing its range at these values."""
    classes: Names = ()
    """The names of the ranges that `cuts` makes, lowest first."""
    block_frames: PositiveInt = 100
    """Driving data with fewer than three drives is split in blocks of this many frames."""
    years: Names = ()
    """The years to read from MTLCC data, as its `dataset.ini` names them. The default is all."""
    tile_fold: NonNegativeInt = 0
    """The number of the fold whose lists of tiles are used, in MTLCC data."""
    unknown: tuple[int, ...] = (255,)
    """The ids that mark a mask's pixel as unlabelled. Negative ids always do."""
    binary_masks: bool | None = None
    """Whether masks are black and white, so that 255 is a class. The default is to detect it."""
    area_side: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The side in metres of the squares of ground by which GeoTIFF scenes are split. The default
    divides the labelled ground into about 40, and then stays with the live model."""
    levels: tuple[float, float] | None = None
    """The values that mean black and white in 16-bit and float images. By default they are
    estimated from a sample."""
    cameras: tuple[NonNegativeInt, ...] = ()
    """The numbers of the cameras to read from each video episode. The default is all."""


class Split(Settings):
    train: Share = 0.7
    """The share of rows that the model learns from. The default is what `eval` and `test` leave."""
    eval: SplitSize = 0.1
    """The size of the split that early stopping and tuning use. Give a share, or with `time` a
    duration such as `7d` or `1mo`."""
    test: SplitSize = 0.2
    """The size of the split on which the gate judges the model. Give a share, or with `time` a
    duration such as `7d` or `1mo`."""
    gap: Length | None = None
    """With `time`, leaves out this much time before the test split, such as `3d`. Use it if labels
    arrive that late, so that the judged model learns only what would have been known."""
    by: Names = ()
    """Columns that identify a group, such as a customer. A group's rows all go to the same split,
    and `[]` splits row by row. Without `by` or `time`, Headrace chooses from the data."""
    time: str | None = None
    """A datetime or number column to split by. The model trains on the earliest rows, and is tested
    on the latest."""
    folds: Annotated[int, Field(ge=2)] | None = None
    """For cross-validation, divides the rows outside the test split into this many folds."""
    fold: PositiveInt | None = None
    """Which of the `folds` is the eval split, counting from 1. The others are the train split."""

    @property
    def is_stated(self) -> bool:
        """Whether the config says which rows belong together, even if that is none."""
        return bool(self.time) or "by" in self.model_fields_set

    @property
    def lengths(self) -> tuple[str | float, str | float] | None:
        """The durations of `eval` and `test`, or None for shares. A single one applies to both."""
        given = [n for n in (self.eval, self.test) if isinstance(n, str) or n >= 1]
        return (given[0], given[-1]) if given else None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_open = "train" not in self.model_fields_set and not (self.lengths or self.folds)
        if is_open and (rest := round(1 - float(self.eval) - float(self.test), 9)) > 0:
            object.__setattr__(self, "train", rest)  # Settings are frozen.
        if (self.lengths or self.gap) and not self.time:
            raise ValueError("a duration or a gap needs `time`. Set it, or give shares under 1")
        shares = [n for n in (self.train, self.eval, self.test) if not isinstance(n, str) and n < 1]
        if self.lengths and not set(shares) <= {0.7, 0.1, 0.2}:
            raise ValueError("give either shares or durations, but do not mix them")
        if not (self.folds or self.lengths or math.isclose(sum(shares), 1, abs_tol=1e-6)):
            raise ValueError(f"train, eval and test add up to {sum(shares):g}, not to 1")
        if (self.fold is None) != (self.folds is None) or (self.fold or 0) > (self.folds or 0):
            raise ValueError("give both fold and folds, with fold from 1 to folds")
        if self.time and (self.by or self.folds):
            raise ValueError("`time` cannot be combined with `by` or `folds`")
        return self


class SplitFiles(Settings):
    train: ConfigPath
    """The file, folder or glob that the model learns from."""
    eval: ConfigPath | None = None
    """The files of the eval split. By default a share of the `train` rows is used."""
    test: ConfigPath | None = None
    """The files of the test split. By default a share of the `train` rows is used."""


class Data(ReadOptions, MediaOptions):
    path: ConfigPath | None = None
    """The data: a file, folder or glob. If it arrives in spans, such as a folder for each day, mark
    them with `{YYYY}`, `{MM}`, `{DD}` or `{SPAN}`."""
    query: Annotated[str, Field(min_length=1)] | None = None
    """A SQL query or a `.sql` file, to use instead of `path`. It may hold the same span marks."""
    database: DataUrl | None = None
    """The URL of the database in which `query` runs. By default DuckDB runs it on files."""
    query_folder: ConfigPath | None = None
    """The folder at which the file paths in `query` start. The default is the config's folder."""
    spans: str | None = None
    """A query that lists the dates or numbers to put into the span marks of `query`. The default is
    the last `window` periods."""
    freeze_spans: bool = False
    """Whether to stop querying a span again once a later span has rows."""
    format: Format = "auto"
    """How the data is arranged on disk. Set this if it is not recognised."""
    files: SplitFiles | None = None
    """Separate files for each split, to use instead of `path`."""
    sources: Annotated[dict[Name, ConfigPath], Field(min_length=1)] | None = None
    """Several data sources by name, to use instead of `path`. Each is also scored by itself."""
    validation_sets: dict[Name, ConfigPath] = {}
    """More data sets by name, which are scored during training but not learned from."""
    window: Window | None = None
    """Uses only the latest data: a number of spans, or a duration such as `8w` or `18mo`. The
    default is all."""
    until: Moment | None = None
    """Leaves out the rows from this date on, judging by `split.time` or by their span's date."""

    label: LabelNames = ""
    """The column to predict, or a list of columns that are each a number or a yes or no. A table
    needs a label, while image formats bring their own."""
    label_map: dict[str, str] = {}
    """Label values to replace, each with its new value, as in `{">50K.": ">50K"}`."""
    weight: str | None = None
    """A column that holds each row's weight in the loss and the metrics."""
    ignore: Names = ()
    """Columns that the model must not see. The gate may still slice by them."""
    known_in_advance: Names = ()
    """Columns that seem to give the label away, but really are known when a prediction is made."""
    types: dict[str, Literal[TableType, "tags"]] = {}
    """The types of some columns, by name. The types of all others are inferred. `tags` is for a
    label whose cells are lists."""
    split: Split = Split()
    """How the rows are divided into the train, eval and test splits."""
    max_bad_rows: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of rows that may be unreadable before the run stops. Such rows are left out, and
    saved under `<root>/bad_rows`."""

    @model_validator(mode="before")
    @classmethod
    def _with_query_folder(cls, given: Any) -> Any:
        is_on_files = isinstance(given, dict) and given.get("query") and not given.get("database")
        return {"query_folder": ".", **given} if is_on_files else given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if [self.path, self.query, self.files, self.sources].count(None) != 3:
            raise ValueError("give exactly one of path, query, files and sources")
        if self.spans and not self.query:
            raise ValueError("`spans` needs a `query`")
        if self.query and self.validation_sets:
            raise ValueError("`query` cannot be combined with `validation_sets`")
        if taken := set(self.validation_sets) & {*SPLITS, *[GAP] * bool(self.split.gap)}:
            raise ValueError(f'a validation set cannot be called "{taken.pop()}"')
        if self.files and (self.split.time or self.split.folds):
            raise ValueError("files cannot be combined with a split by time or into folds")
        if (self.cuts or self.classes) and len(self.classes) != len(self.cuts) + 1:
            raise ValueError("`classes` needs one more entry than `cuts`, to name every range")
        if self.levels and not self.levels[0] < self.levels[1]:
            raise ValueError("levels must rise")
        if list(self.cuts) != sorted(set(self.cuts)):
            raise ValueError("cuts must rise")
        if self.cuts and (self.labels[1:] or "tags" in self.types.values()):
            raise ValueError("`cuts` needs a single label that is a number")
        for name in (name for name, kind in self.types.items() if kind == "tags"):
            if self.label and self.label != name:
                raise ValueError(f'"{name}" can have the type tags only if it is the only label')
        return self

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the label columns: none, one or several."""
        return tuple(filter(None, [self.label])) if isinstance(self.label, str) else self.label

    @property
    def label_order(self) -> list[str]:
        """The names of several labels. It is empty for a single one."""
        return [] if isinstance(self.label, str) else list(self.label)

    @property
    def has_span_marks(self) -> bool:
        places = [
            self.path,
            self.query,
            *(self.sources or {}).values(),
            *self.validation_sets.values(),
        ]
        places += [path for _, path in self.files or ()]
        return any(re.search(r"\{(YYYY|MM|DD|SPAN)\}", place or "") for place in places)

    @property
    def span_count(self) -> int | None:
        return self.window if isinstance(self.window, int) and self.has_span_marks else None

    @property
    def time_window(self) -> str | int | None:
        """The window as a length of `split.time`, or None if it counts spans."""
        return self.window if self.split.time and not self.span_count else None

    @property
    def media_options(self) -> MediaOptions:
        return MediaOptions(**self.model_dump(include=set(MediaOptions.model_fields)))

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include=set(ReadOptions.model_fields)))
