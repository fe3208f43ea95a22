"""The two forms of `task.costs`, which says what each kind of mistake costs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Field, Tag

from headrace_common.base_models import Settings
from headrace_common.errors import SettingError, suggestion

KEY = "task.costs"

Cost = Annotated[float, Field(ge=0, le=1e15)]
Cells = Mapping[tuple[str, str], float]
"""The cost of some pairs of a true and a predicted class."""


class MistakeCosts(Settings):
    """What the two mistakes of a yes or no cost. A right answer costs nothing."""

    false_positive: Annotated[Cost, Field(gt=0)]
    """The cost of predicting the positive class for a row that is negative."""
    false_negative: Annotated[Cost, Field(gt=0)]
    """The cost of predicting the negative class for a row that is positive."""

    @property
    def threshold(self) -> float:
        """The probability at which both answers have the same expected cost."""
        return self.false_positive / (self.false_positive + self.false_negative)


def _with_text_keys(given: Any) -> Any:
    """Python's callers may name a class by a number or by True."""
    if not isinstance(given, dict):
        return given
    return {str(k).lower() if isinstance(k, bool) else str(k): v for k, v in given.items()}


def _form_of(given: Any) -> str:
    is_nested = isinstance(given, dict) and any(isinstance(row, dict) for row in given.values())
    return "a matrix" if is_nested else "two costs"


_Row = Annotated[dict[str, Cost], BeforeValidator(_with_text_keys)]
_Matrix = Annotated[dict[str, _Row], BeforeValidator(_with_text_keys)]
Costs = Annotated[
    Annotated[MistakeCosts, Tag("two costs")] | Annotated[_Matrix, Tag("a matrix")],
    Discriminator(_form_of),
]


def cells_of(costs: Costs, classes: Sequence[str], positive: str | None) -> Cells:
    """Returns the stated cells among these classes. `cost_of` gives the others."""
    if isinstance(costs, MistakeCosts):
        negative = next((name for name in classes if name != positive), None)
        if positive is None or negative is None:
            return {}
        return {
            (negative, positive): costs.false_positive,
            (positive, negative): costs.false_negative,
        }
    known = set(classes)
    pairs = ((true, said, cost) for true, row in costs.items() for said, cost in row.items())
    return {(true, said): cost for true, said, cost in pairs if {true, said} <= known}


def cost_of(cells: Cells, true: str, predicted: str) -> float:
    """Returns one cell. If it is not stated, a mistake costs 1 and a right answer costs 0."""
    return cells.get((true, predicted), float(true != predicted))


def cost_problems(costs: Costs, classes: Sequence[str]) -> Iterator[SettingError]:
    """Yields an error if the costs do not fit a label with these classes."""
    if not classes:
        yield SettingError(KEY, "needs classes, but the label is a number.")
    elif isinstance(costs, MistakeCosts):
        if len(classes) > 2:
            example = f"{{{classes[0]}: {{{classes[1]}: 5}}}}"
            yield SettingError(
                KEY,
                f"false_positive and false_negative need two classes, and the label has "
                f"{len(classes):,}. Give a cost by true and then predicted class, as in {example}.",
            )
    elif unknown := [n for true, row in costs.items() for n in (true, *row) if n not in classes]:
        name = unknown[0]
        yield SettingError(KEY, f'there is no class "{name}". {suggestion(name, classes)}')
    elif len(costs) >= len(classes) - 1 > 0:
        cells = cells_of(costs, classes, None)
        least = {true: min(cost_of(cells, true, said) for said in classes) for true in classes}
        for name in classes:
            if all(cost_of(cells, true, name) == least[true] for true in classes):
                problem = f'"{name}" is the cheapest answer whatever the true class is'
                yield SettingError(KEY, f"{problem}, so no model can do better than that.")
