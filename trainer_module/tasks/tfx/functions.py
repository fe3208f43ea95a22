"""Finds out which functions a module has from its source code, without running it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def import_folders(file: Path, project: Path) -> list[Path]:
    """Returns the import path of a module: its folder, the project's, and those between the two."""
    between = [folder for folder in file.parents[1:] if folder.is_relative_to(project)]
    return list(dict.fromkeys([file.parent, project, *between]))


def names_in(file: Path, project: Path, seen: frozenset[Path] = frozenset()) -> set[str]:
    """Returns the names that a module defines or imports. A file that does not parse has none."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return set()
    names = set()
    for node in _outside_definitions(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.ImportFrom):
            names.update(alias.asname or alias.name for alias in node.names)
            source = node.names[0].name == "*" and _imported_file(node, file, project)
            if source and source not in seen:
                names |= names_in(source, project, seen | {file})
    return names


def _outside_definitions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from _outside_definitions(child)


def _imported_file(node: ast.ImportFrom, file: Path, project: Path) -> Path | None:
    folders = [*import_folders(file, project), *map(Path, sys.path)]
    folders = [file.parents[node.level - 1]] if node.level else folders
    stems = (Path(folder, *(node.module or "").split(".")) for folder in folders)
    files = (own for stem in stems for own in (Path(f"{stem}.py"), stem / "__init__.py"))
    return next(filter(Path.is_file, files), None)
