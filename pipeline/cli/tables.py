"""Plain tables for the terminal."""

from collections.abc import Iterable, Mapping, Sequence


def as_table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def first_metric(metrics: Mapping[str, float | None] | None) -> str:
    name, value = next(iter((metrics or {}).items()), ("", None))
    return "" if value is None else f"{name} {value:.4g}"
