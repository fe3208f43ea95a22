"""A version's metrics and lineage, in a form that MLflow's tracking API accepts as it is."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from headrace_common.errors import shortened
from pipeline.registry.provenance import dotted_keys
from pipeline.registry.version_folder import INPUTS_FILE, VERDICT_FILE, Version
from pipeline.workspace.records.input_files import read_inputs
from pipeline.workspace.records.verdict import Verdict

_SETTINGS = ("data.label", "data.weight", "data.ignore", "data.split.", "task.", "train.", "gate.")
_FREE_FORM = "task.custom_config"
"""A team's own values, which may be anything, and so are not put on show."""
_MOST_FILES = 20
_LONGEST_NAME, _LONGEST_VALUE = 240, 4000


def metadata_of(version: Version) -> dict[str, Any]:
    """Returns the model's `name`, the gate's `metrics`, its `params` and its lineage as `tags`."""
    record = version.record
    assert record
    settings = {
        key: value
        for key, value in dotted_keys(record.config)
        if key.startswith(_SETTINGS) and not key.startswith(_FREE_FORM)
    }
    verdict, trainer = Verdict.read(version.folder / VERDICT_FILE), record.stages["Trainer"]
    files = itertools.islice(read_inputs(version.folder / INPUTS_FILE), _MOST_FILES)
    lineage = {
        "version": version.number,
        "run": record.run,
        "created": record.created.isoformat(),
        "action": record.action,
        "user": record.user,
        "copy_of": record.copy_of,
        "reason": record.reason,
        "passed_gate": verdict.passed,
        "against_version": verdict.live_version,
        "metrics_of": record.metrics_of,
        "training": trainer.summary,
        "model": record.model_fingerprint,
        "examples": record.stages["ExampleGen"].fingerprint,
        "code": trainer.ingredients.get("Headrace's code"),
        **{f"input.{n}": f"{file.path} sha256:{file.sha256}" for n, file in enumerate(files, 1)},
    }
    metrics = {n: v for n, v in record.metrics.items() if v is not None and math.isfinite(v)}
    return {
        "name": record.name,
        "metrics": with_valid_names(metrics),
        "params": with_valid_names(_as_texts(settings)),
        "tags": {f"headrace.{name}": text for name, text in _as_texts(lineage).items()},
    }


def with_valid_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces the characters that MLflow refuses in a name, which a class's name may have."""
    named: dict[str, Any] = {}
    for name, value in values.items():
        valid = re.sub(r"[^\w.\- ]|^\.", "_", name)[:_LONGEST_NAME]
        numbered = (f"{valid}_{number}" for number in itertools.count(2))
        free = (n for n in itertools.chain([valid], numbered) if n == name or n not in values)
        named[next(n for n in free if n not in named)] = value
    return named


def _as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {n: shortened(str(v), _LONGEST_VALUE) for n, v in values.items() if v not in (None, "")}
