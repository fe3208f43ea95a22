"""How the input is read and split. Each version stores its layout, and later runs start from it."""

from pipeline.config.data import Format, MediaOptions, ReadOptions, Split
from pipeline.records.category_spelling import CategorySpelling
from trainer_module.dataset import Column, ColumnType
from trainer_module.settings import Record
from trainer_module.task_settings import Needs


class ColumnLayout(Column):
    is_declared: bool = False
    """Whether the config or a curated schema gave the type."""
    decimal: str | None = None
    day_first: bool | None = None
    last_year: int | None = None
    unit: str | None = None
    """The sign beside its numbers, such as $. With %, 12% is 12 in a workbook too."""
    na_is_missing: bool = False
    spelled_as: ColumnType | None = None
    """For a label whose classes are written as numbers or as booleans."""
    boolean_words: tuple[str, str] | None = None
    """Such a label's names for false and true."""

    @property
    def read_as(self) -> ColumnType:
        return self.spelled_as or self.type

    @property
    def is_optional(self) -> bool:
        return self.role in ("ignored", "identifier")

    def as_column(self) -> Column:
        return Column(**self.model_dump(include=set(Column.model_fields)))


class Layout(Record):
    columns: list[ColumnLayout] = []
    options: ReadOptions = ReadOptions()
    label_map: dict[str, str] = {}
    split: Split = Split()
    key_columns: list[str] = []
    """The columns whose values are hashed to a row's key."""
    pinned: dict[str, str] = {}
    """Groups that are in a split whatever their hash, because it would else be empty."""
    format: Format = "table"
    media: MediaOptions = MediaOptions()
    needs: Needs = Needs()
    codes: dict[str, int] = {}
    """The number of each class, where the data comes with a list of them."""
    spellings: dict[str, CategorySpelling] = {}
    """The one spelling that each category or text column is given in the examples."""

    @property
    def by_name(self) -> dict[str, ColumnLayout]:
        return {column.name: column for column in self.columns}

    @property
    def spelled_columns(self) -> list[str]:
        """Those whose values a model knows by their spelling."""
        return [
            column.name
            for column in self.columns
            if column.role in ("feature", "label") and column.read_as in ("category", "text")
        ]

    @property
    def label(self) -> ColumnLayout:
        """Its name is empty if the data has none."""
        absent = ColumnLayout(name="", type="category", role="label")
        return next((column for column in self.columns if column.role == "label"), absent)
