"""The columns that the model learns from: the table's, the derived ones and the user's own."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from headrace_common.errors import SettingError, UserCodeError, suggestion
from headrace_common.user_code import last_line, module_at, user_traceback
from trainer_module.data.dataset import Column, Dataset
from trainer_module.data.graph_ops import require_no_python
from trainer_module.data.tensors import Tensors, rest_name, to_tensors
from trainer_module.tasks.tabular.derive import expressions
from trainer_module.tasks.tabular.derive.operations import derived
from trainer_module.tasks.tabular.settings import TabularSettings

_KEY = "task.preprocessing"
_MOST_WIDTH = 1_000


class Features:
    """Applies `task.derive` and `task.preprocessing` to a table's columns."""

    def __init__(self, settings: TabularSettings, dataset: Dataset) -> None:
        self._settings, self._dataset = settings, dataset
        self._inputs = [dataset.column(name) for name in expressions.inputs_of(settings.derive)]

    def computed(self, columns: Tensors) -> tuple[Tensors, Dataset]:
        """Returns all features' tensors and their description, inside the Transform graph."""
        whole = {column.name: _without_offset(column, columns) for column in self._inputs}
        described = {c.name: c for c in self._dataset.features() if not c.is_hidden}
        described |= {n: Column(name=n, type=node.column_type) for n, node in self._nodes.items()}
        cells = columns | derived(self._nodes, whole, self._inputs)
        if self._settings.preprocessing:
            given = {c.name: _without_offset(c, columns) for c in self._dataset.features()}
            given = {
                n: t if t.dtype == tf.string else tf.cast(t, tf.float32) for n, t in given.items()
            }
            own = _own_features(
                self._settings.preprocessing, given | {n: cells[n] for n in self._nodes}
            )
            if taken := own.keys() & {self._dataset.label.name, self._dataset.weight}:
                raise SettingError(_KEY, f'a feature cannot be called "{taken.pop()}".')
            cells |= own
            for name, tensor in own.items():
                is_text = (
                    tensor.dtype == tf.string
                    and name in described
                    and described[name].type == "text"
                )
                kind = "text" if is_text else "category" if tensor.dtype == tf.string else "number"
                described[name] = Column.model_validate({"name": name, "type": kind})
        empty = [name for name in self._dataset.empty_columns if name in described]
        update = {"columns": list(described.values()), "empty_columns": empty, "shards": []}
        return cells, self._dataset.model_copy(update=update)

    def derived_from(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        """Computes the derived columns as the graph does, for slices and the report."""
        found = derived(self._nodes, to_tensors(rows, self._inputs), self._inputs)
        return {name: _as_array(found[name].numpy(), n.kind) for name, n in self._nodes.items()}

    @cached_property
    def _nodes(self) -> dict[str, expressions.Node]:
        return expressions.checked(
            self._settings.derive, {c.name: c for c in self._dataset.columns}
        )


def _without_offset(column: Column, columns: Tensors) -> tf.Tensor:
    if not column.offset:
        return columns[column.name]
    rest = tf.cast(columns[rest_name(column)], tf.float64) if column.is_exact else 0
    return tf.cast(columns[column.name], tf.float64) + rest + column.offset


def _own_features(reference: str, given: Tensors) -> Tensors:
    """Returns what the user's function adds or changes. A vector is split into its elements."""
    file, _, name = reference.rpartition(":")
    try:
        members = vars(module_at(Path(file)))
        returned = members[name](dict(given)) if name in members else None
    except (Exception, SystemExit) as error:
        what = f"{user_traceback(error)}{last_line(error)}"
        raise UserCodeError(f"Your {name} raised an exception:\n{what}") from error
    if name not in members:
        raise SettingError(_KEY, f'{file} has no function "{name}". {suggestion(name, members)}')
    if not isinstance(returned, dict):
        raise SettingError(_KEY, f"{name} must return a dict of tensors.")
    require_no_python(_KEY)
    own: Tensors = {}
    for key, tensor in returned.items():
        if tensor is given.get(key):
            continue
        shape = (
            tensor.shape.as_list() if isinstance(tensor, tf.Tensor) and tensor.shape.rank else []
        )
        if len(shape) not in (1, 2) or not all(0 < (n or 0) <= _MOST_WIDTH for n in shape[1:]):
            problem = (
                f"a dense tensor with one value a row, or a fixed number up to {_MOST_WIDTH:,}"
            )
            raise SettingError(_KEY, f'"{key}" must be {problem}.')
        tensor = tensor if tensor.dtype == tf.string else tf.cast(tensor, tf.float32)
        places = tf.unstack(tensor, axis=1) if shape[1:] else [tensor]
        own |= {f"{key}[{i}]" if places[1:] else key: t for i, t in enumerate(places)}
    return own


def _as_array(values: np.ndarray, kind: str) -> pa.Array:
    if kind in "td":
        return pa.array(values, mask=values == b"").cast(pa.string())
    numbers = pa.array(values, mask=~np.isfinite(values))
    # The cast goes through text, so that a slice is named 0.1 and not 0.10000000149.
    return numbers.cast(pa.bool_()) if kind == "b" else numbers.cast(pa.string()).cast(pa.float64())
