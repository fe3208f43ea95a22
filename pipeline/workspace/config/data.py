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


def _separator(given: Any) -> Any:
    return "\t" if given in ("tab", "\\t") else given


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Separator = Annotated[
    str, BeforeValidator(_separator), Field(pattern=r"^[\t !#-~]$"), expecting("one character")
]
SplitSize = Annotated[Length, expecting("a share or a duration such as 7d")]
Window = Annotated[PositiveInt | Duration, expecting("a number of spans or a duration such as 8w")]


class ReadOptions(Settings):
    """How to read a table. Whatever is not set is worked out from each file."""

    columns: Names | None = None
    """The names of the columns, for files that have no header."""
    header: bool | None = None
    """Set to true if the first row is the header although it looks like data."""
    separator: Separator | None = None
    """One character, or `tab`."""
    quotes: bool | None = None
    """Set to false if double quotes are plain text."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """Any that Python knows, for files that are not in UTF-8, UTF-16 or Windows-1252."""
    sheet: str | None = None
    """The sheet of a workbook, or the key of the records in a JSON document."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    dates: Literal["day_first", "month_first"] | None = None
    """How to read 03/04/2024."""
    last_year: Annotated[int, Field(ge=1100, le=9999)] | None = None
    """The latest year that two digits can mean: with 2030, 55 is 1955."""
    missing: Names = ()
    """More spellings of a missing value."""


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
    "robonet",
    "npz_episodes",
]


class MediaOptions(Settings):
    """How to read images and image sequences."""

    image_column: str | None = None
    """In a table of images, the column with their paths."""
    image_folder: ConfigPath | None = None
    """Where the paths of a table or a COCO file start. The default is beside that file."""
    crowds: Literal["ignore", "objects"] | None = None
    """What boxes marked as crowds, as difficult or to be ignored are. The default is to ignore
    them, and to stop if they are most of a class in COCO."""
    cuts: tuple[float, ...] = ()
    """Cuts the number that an image is labelled with into `classes` at these values."""
    classes: Names = ()
    """The names of the ranges that `cuts` makes, from the lowest."""
    block_frames: PositiveInt = 100
    """With fewer than three drives, they are split in blocks of this many frames."""
    years: Names = ()
    """The sections of an MTLCC `dataset.ini` to read. The default is all."""
    tile_fold: NonNegativeInt = 0
    """Which of MTLCC's lists of tiles to use."""
    unknown: tuple[int, ...] = (255,)
    """The ids in a mask that mean no class, besides negative ones."""
    binary_masks: bool | None = None
    """Whether masks are black and white, so that 255 is a class. The default is as they look."""
    levels: tuple[float, float] | None = None
    """The values for black and white in 16-bit and float images. The default is from a sample."""
    cameras: tuple[NonNegativeInt, ...] = ()
    """The cameras of an episode to read. The default is all."""


class Split(Settings):
    train: Share = 0.7
    """The default is what `eval` and `test` leave."""
    eval: SplitSize = 0.1
    """Watched during training. A share; or with `time`, a duration such as `7d`."""
    test: SplitSize = 0.2
    """Seen only by the gate. A share; or with `time`, a duration such as `7d`."""
    gap: Length | None = None
    """With `time`: how long before `test` the judged model's rows end, as labels come late."""
    by: Names = ()
    """Rows that agree in these columns stay together, and `[]` splits row by row. Without this
    or `time`, the data decides."""
    time: str | None = None
    """A datetime or number column: train on the earliest rows, and test on the latest."""
    folds: Annotated[int, Field(ge=2)] | None = None
    """Cuts the rows outside `test` into this many parts."""
    fold: PositiveInt | None = None
    """Which of those parts, from 1, is `eval`. The others are `train`."""

    @property
    def is_stated(self) -> bool:
        """Whether the config says which rows belong together, even if that is none."""
        return bool(self.time) or "by" in self.model_fields_set

    @property
    def lengths(self) -> tuple[str | float, str | float] | None:
        """Of `eval` and `test`, unless they are shares. One that is given stands for both."""
        given = [n for n in (self.eval, self.test) if isinstance(n, str) or n >= 1]
        return (given[0], given[-1]) if given else None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_open = "train" not in self.model_fields_set and not (self.lengths or self.folds)
        if is_open and (rest := round(1 - float(self.eval) - float(self.test), 9)) > 0:
            object.__setattr__(self, "train", rest)  # Settings are frozen.
        if (self.lengths or self.gap) and not self.time:
            raise ValueError("without time, eval and test are shares under 1, and there is no gap")
        shares = [n for n in (self.train, self.eval, self.test) if not isinstance(n, str) and n < 1]
        if self.lengths and not set(shares) <= {0.7, 0.1, 0.2}:
            raise ValueError("give either shares or durations")
        if not (self.folds or self.lengths or math.isclose(sum(shares), 1, abs_tol=1e-6)):
            raise ValueError(f"train, eval and test add up to {sum(shares):g}, not to 1")
        if (self.fold is None) != (self.folds is None) or (self.fold or 0) > (self.folds or 0):
            raise ValueError("give both fold and folds, with fold from 1 to folds")
        if self.time and (self.by or self.folds):
            raise ValueError("a split by time takes neither by nor folds")
        return self


class SplitFiles(Settings):
    train: ConfigPath
    eval: ConfigPath | None = None
    """If absent, taken from `train` by hash."""
    test: ConfigPath | None = None
    """If absent, taken from `train` by hash."""


class Data(ReadOptions, MediaOptions):
    path: ConfigPath | None = None
    """A file, folder or glob. `{YYYY}`, `{MM}`, `{DD}` and `{SPAN}` in it mark spans."""
    query: Annotated[str, Field(min_length=1)] | None = None
    """Instead of `path`: SQL, or a `.sql` file. It may have the same span marks."""
    database: DataUrl | None = None
    """Where the query runs. The default is DuckDB, on files."""
    query_folder: ConfigPath | None = None
    """Where the paths in a query on files start. The default is beside the config."""
    spans: str | None = None
    """A query for the dates or numbers of the spans. The default is the last `window` periods."""
    freeze_spans: bool = False
    """Whether a span is kept as it is, and not queried again, once a later one has rows."""
    format: Format = "auto"
    """The layout on disk, if it is not recognised."""
    files: SplitFiles | None = None
    """Instead of `path`: the files of each split."""
    sources: Annotated[dict[Name, ConfigPath], Field(min_length=1)] | None = None
    """Instead of `path`: several named data sources, which are scored apart."""
    validation_sets: dict[Name, ConfigPath] = {}
    """More named data to score during training."""
    window: Window | None = None
    """How many of the latest spans to use, or a duration such as `8w`. The default is all."""
    until: Moment | None = None
    """Leaves out the rows from this date on, by `split.time` or by their spans."""

    label: str = ""
    """The column to predict. A table needs one; other layouts have their own."""
    label_map: dict[str, str] = {}
    """Labels to rewrite, such as `{">50K.": ">50K"}`."""
    weight: str | None = None
    """A column with each row's weight in the loss and the metrics."""
    ignore: Names = ()
    """Columns that the model must not see. The gate may still slice by them."""
    known_in_advance: Names = ()
    """Columns that look like leaks of the label, but are truly known at prediction time."""
    types: dict[str, TableType] = {}
    """The types that should not be inferred."""
    split: Split = Split()
    max_bad_rows: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of rows that may be unreadable. They are left out, and kept in a file."""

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
            raise ValueError("spans needs a query")
        if self.query and self.validation_sets:
            raise ValueError("a query takes no validation_sets")
        if taken := set(self.validation_sets) & {*SPLITS, *[GAP] * bool(self.split.gap)}:
            raise ValueError(f'a validation set cannot be called "{taken.pop()}"')
        if self.files and (self.split.time or self.split.folds):
            raise ValueError("files cannot be combined with a split by time or into folds")
        if (self.cuts or self.classes) and len(self.classes) != len(self.cuts) + 1:
            raise ValueError("give one more of classes than of cuts")
        if self.levels and not self.levels[0] < self.levels[1]:
            raise ValueError("levels must rise")
        if list(self.cuts) != sorted(set(self.cuts)):
            raise ValueError("cuts must rise")
        return self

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
        """The window as a length in `split.time`."""
        return self.window if self.split.time and not self.span_count else None

    @property
    def media_options(self) -> MediaOptions:
        return MediaOptions(**self.model_dump(include=set(MediaOptions.model_fields)))

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include=set(ReadOptions.model_fields)))
