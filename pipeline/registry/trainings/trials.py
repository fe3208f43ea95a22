"""A search's trials as they are stored, and the best one's values as TFX's Tuner stores them."""

import json
from pathlib import Path
from typing import Any, Literal

from headrace_common.base_models import Record

TRIAL_FILE = "trial.json"
BEST_FILE = "best_hyperparameters.txt"


class Trial(Record):
    number: int
    values: dict[str, Any] = {}
    """The settings that the trial changes, by dotted key. The first trial changes none."""
    status: Literal["done", "pruned", "diverged", "out of time"] = "done"
    score: float | None = None
    """The gate's metric on the eval split."""
    course: dict[int, float] = {}
    """The score of each validation, of which higher is better."""
    seconds: float = 0.0


def write_best(folder: Path, values: dict[str, Any]) -> None:
    """Writes KerasTuner's format. That holds only scalars, so others become JSON."""
    texts = {name: v if isinstance(v, int | float) else json.dumps(v) for name, v in values.items()}
    space = [
        {"class_name": "Fixed", "config": {"name": name, "conditions": [], "value": value}}
        for name, value in texts.items()
    ]
    (folder / BEST_FILE).write_text(json.dumps({"space": space, "values": texts}))


def read_best(folder: Path) -> dict[str, Any]:
    texts = json.loads((folder / BEST_FILE).read_bytes())["values"]
    return {name: json.loads(v) if isinstance(v, str) else v for name, v in texts.items()}


def as_yaml(values: dict[str, Any]) -> str:
    """Returns the values as YAML that a user can paste into a config."""
    lines, above = [], list[str]()
    for key, value in sorted(values.items()):
        *blocks, name = key.split(".")
        lines += [
            f"{'  ' * n}{b}:" for n, b in enumerate(blocks) if above[: n + 1] != blocks[: n + 1]
        ]
        lines.append(f"{'  ' * len(blocks)}{name}: {json.dumps(value)}")
        above = blocks
    return "\n".join(lines)
