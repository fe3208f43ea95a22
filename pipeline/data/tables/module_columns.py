"""Tells what a TFX module or an estimator does with a table's columns, without running it."""

import ast
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pipeline.workspace.code_digests import user_modules, user_sources
from pipeline.workspace.config.config import Config
from trainer_module.task_settings import Needs
from trainer_module.tasks.tfx.eval_config import stated_label_key
from trainer_module.tasks.tfx.settings import TfxSettings

_TRANSFORMED = re.compile(r"^(xf|transformed)_|_(xf|tf|t|transformed|encoded|index|idx|ids?)$")

_OF_CLASSES = re.compile("crossentropy|accuracy|sigmoid|softmax|hinge")
_OF_NUMBERS = re.compile(r"mse|mae|mape|msle|huber|logcosh|poisson|mean\w+error")


def with_module_needs(needs: Needs, config: Config) -> Needs:
    """Adds what the code shows of the label, and the names by which it takes columns."""
    task = config.task
    if needs.as_frame:
        with suppress(OSError, SyntaxError, ValueError):  # `check` reports such a file.
            trees = (ast.parse(file.read_bytes()) for _, file in user_sources(task))
            texts = _texts(node for tree in trees for node in ast.walk(tree))
            return needs.model_copy(update={"mentioned": texts})
    if not isinstance(task, TfxSettings):
        return needs
    with suppress(OSError, SyntaxError, ValueError):
        needs = needs.model_copy(update=_kind_of_label(task))
    if not task.module_of("transform"):
        return needs
    key = stated_label_key(task)
    key = key if task.label_key or key != config.data.label else None
    with suppress(OSError, SyntaxError, ValueError):  # `check` reports such a module.
        needs = needs.model_copy(update={"named": _texts_in(task)})
    return needs.model_copy(update={"label_key": key})


def raw_column_of(output: str, columns: Collection[str]) -> str | None:
    """Returns the column that an output of `preprocessing_fn` is named after, as tips_xf is."""
    return next((name for name in (output, _TRANSFORMED.sub("", output)) if name in columns), None)


def columns_taken(features: Collection[str], named: Collection[str] | None) -> list[str]:
    """Returns the features that a module may take, if its code has only the texts in `named`."""
    # The code may build a name such as V12 from "V".
    taken = [name for name in features if {name, name.rstrip("0123456789")} & {*(named or ())}]
    return taken or list(features)


def _kind_of_label(task: TfxSettings) -> dict[str, bool]:
    """Tells from the trainer's loss whether whole numbers in the label are classes."""
    trainer = task.module_of("trainer") or Path()
    files = user_modules(trainer, task.import_folders(trainer))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    names = [getattr(node, "attr", None) or getattr(node, "id", "") for node in nodes]
    words = {word.lower().replace("_", "") for word in (*names, *_texts(nodes)) if " " not in word}
    has_classes = any(map(_OF_CLASSES.search, words))
    return {
        "numeric_label": any(map(_OF_NUMBERS.fullmatch, words)) and not has_classes,
        "numbered_classes": any("categoricalcrossentropy" in word for word in words),
    }


def _texts_in(task: TfxSettings) -> list[str] | None:
    """Returns the texts in the modules and `custom_config`, or None if any column may be taken."""
    transform, trainer = (task.module_of(key) or Path() for key in ("transform", "trainer"))
    files = {f for own in (transform, trainer) for f in user_modules(own, task.import_folders(own))}
    sources = [*(file.read_bytes() for file in files), json.dumps(task.custom_config).encode()]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    functions = [
        n for n in nodes if isinstance(n, ast.FunctionDef) and n.name == "preprocessing_fn"
    ]
    if not (functions and all(map(_only_looks_up, functions))):
        return None
    return _texts(nodes)


def _texts(nodes: Iterable[ast.AST]) -> list[str]:
    return sorted({n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str})


def _only_looks_up(function: ast.FunctionDef) -> bool:
    """Returns whether the function uses its first argument only as in `inputs[key]`."""
    nodes, first = list(ast.walk(function)), [own.arg for own in function.args.args[:1]]
    indexed = [node.value for node in nodes if isinstance(node, ast.Subscript)]
    return all(node in indexed for node in nodes if isinstance(node, ast.Name) and node.id in first)
