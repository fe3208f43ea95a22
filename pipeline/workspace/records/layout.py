"""The layout: how the input is read and split. Later runs start from the live version's."""

from typing import Literal

from pydantic import Field

from headrace_common.base_models import Record
from pipeline.workspace.config.data import Format, MediaOptions, ReadOptions, Split
from pipeline.workspace.records.category_spelling import CategorySpelling
from trainer_module.data.dataset import Column, ColumnType, Dataset
from trainer_module.task_settings import Needs

Clock = Literal["h:mm", "m:ss"]


class TagSpelling(Record):
    """How the cells of a label write its tags."""

    separators: str = ""
    """The characters that stand between the tags of a cell without brackets."""
    has_brackets: bool = False
    """Whether the cells are lists such as `["a", "b"]`. An empty cell then has no label, since `[]`
    says that a row has no tags. Without brackets, an empty cell says that."""


class ColumnLayout(Column):
    is_declared: bool = False
    """Whether the config or a curated schema gave the type."""
    decimal: str | None = None
    day_first: bool | None = None
    last_year: int | None = None
    unit: str | None = None
    """The sign beside the column's numbers, such as $. With %, 12% is 12, in a workbook too."""
    suffix: str | None = None
    """The word after the column's numbers, such as kg."""
    clock: Clock | None = None
    """How to read a time of day or a duration such as 12:30, which becomes seconds."""
    zone: str | None = None
    """The zone of a time that comes without its offset, as `tables.zones` names it."""
    na_is_missing: bool = False
    spelled_as: ColumnType | None = None
    """The type to parse a label with, if its classes are written as numbers or booleans."""
    boolean_words: tuple[str, str] | None = None
    """The names of a boolean label's classes, for false and for true."""
    tags: TagSpelling | None = None
    """Set for a label whose cells are lists of tags. Its type is `categories`."""

    @property
    def no_and_yes(self) -> tuple[str, str]:
        """The two classes of a yes or no that is one of several labels."""
        return self.boolean_words or ("0", "1")

    @property
    def read_as(self) -> ColumnType:
        return self.spelled_as or self.type

    is_spare: bool = Field(False, exclude=True)
    """Whether it is a feature that the model at hand does not take. See `Layout.for_model`."""

    @property
    def is_optional(self) -> bool:
        return self.is_spare or self.role in ("ignored", "identifier")

    def as_column(self) -> Column:
        return Column(**self.model_dump(include=set(Column.model_fields)))


class Layout(Record):
    columns: list[ColumnLayout] = []
    options: ReadOptions = ReadOptions()
    label_map: dict[str, str] = {}
    label_order: list[str] = []
    """The names of several labels, in the order of `data.label`."""
    split: Split = Split()
    key_columns: list[str] = []
    """The columns whose values are hashed to a row's key."""
    pinned: dict[str, str] = {}
    """The groups that are put in a split whatever their hash, so that it is not empty."""
    placed: dict[str, str] | None = {}
    """The rows of small classes that are put in a split, by key. None until a run decides."""
    moved: dict[str, str] = {}
    """The images that are put in the split of their near copies, by key. ExampleGen decides it."""
    numbers_copies: bool = False
    """Whether equal rows get different keys. With few columns, rows are equal by chance."""
    is_split_found: bool = False
    """Whether Headrace chose `split.by` or `split.time` from the data, and not the config."""
    telling: list[str] | None = None
    """The features that alone explain most of the label, or None if that was not recorded."""
    format: Format = "table"
    media: MediaOptions = MediaOptions()
    needs: Needs = Needs()
    codes: dict[str, int] = {}
    """The number of each class, where the data comes with a list of them."""
    spellings: dict[str, CategorySpelling] = {}
    """The one spelling that each category or text column is given in the examples."""
    yes_no_words: dict[str, tuple[str, str]] = {}
    """How the files spell false and true, for each feature that is written as no and yes."""
    integers: list[str] = []
    """The numeric features that the files hold as integers. This is for an estimator."""

    @property
    def by_name(self) -> dict[str, ColumnLayout]:
        return {column.name: column for column in self.columns}

    @property
    def split_rule(self) -> object:
        """A value that is equal for layouts that split rows alike, unless they split by time."""
        keys = [self.by_name[name] for name in self.key_columns]
        moved = self.pinned, (self.placed or {}) | self.moved, self.numbers_copies
        return self.split.test, self.split.time, self.options.missing, keys, moved

    def for_model(self, dataset: Dataset) -> "Layout":
        """Returns the layout for predictions by the model that `dataset` describes.

        A model from elsewhere may take only some features. The others are not required or screened.
        They are still logged, so that the monitor can try another version on the same rows.
        """
        spare = {c.name for c in self.columns if c.role == "feature"}
        spare &= {column.name for column in dataset.columns if column.role == "ignored"}
        columns = [c.model_copy(update={"is_spare": c.name in spare}) for c in self.columns]
        return self.model_copy(update={"columns": columns})

    def placed_as(self, earlier: "Layout | None") -> dict[str, str] | None:
        """Returns the `placed` to carry over from `earlier`, or None if keys or shares changed."""
        rules = {
            (tuple(o.key_columns), o.split.eval, o.split.test) for o in (self, earlier or self)
        }
        return {} if self.split.time else earlier.placed if earlier and len(rules) == 1 else None

    @property
    def spelled_columns(self) -> list[str]:
        """The category and text columns, whose values a model knows by their spelling."""
        return [
            column.name
            for column in self.columns
            if column.role in ("feature", "label") and column.read_as in ("category", "text")
            if not column.is_identifier
        ]

    @property
    def labels(self) -> list[ColumnLayout]:
        """The label columns, in the order of `data.label`: none, one or several."""
        places = {name: place for place, name in enumerate(self.label_order)}
        labels = (column for column in self.columns if column.role == "label")
        return sorted(labels, key=lambda column: places.get(column.name, 0))

    @property
    def label_names(self) -> list[str]:
        return [column.name for column in self.labels]

    @property
    def has_compound_label(self) -> bool:
        """Whether there are several labels, or one of tags."""
        return bool(self.label_order or self.label.tags)

    @property
    def label(self) -> ColumnLayout:
        """The only label's column, or the first of several. Without a label, its name is empty."""
        return next(iter(self.labels), ColumnLayout(name="", type="category", role="label"))
