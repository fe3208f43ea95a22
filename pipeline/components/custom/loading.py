"""Adds the components that the config's `components` function returns to the pipeline."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_node import BaseNode
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.types import Channel

from headrace_common.errors import SettingError, suggestion
from headrace_common.user_code import last_line, module_at, user_traceback
from pipeline.components import blessings
from pipeline.components.custom import stock
from pipeline.components.custom.executor import UserExecutor
from pipeline.components.example_copies import ListExamples, TfExamples
from pipeline.components.executions import parameters
from pipeline.components.tfx_layer import add_input, component
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.stages import COMPONENT_PREFIX, RunOptions

_KEY = "components"
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class Channels(Mapping[str, Channel]):
    """The stages' outputs: `channels["model"]`, or `channels.model`."""

    def __init__(self, by_name: Mapping[str, Channel]) -> None:
        self._by_name = by_name

    def __getitem__(self, name: str) -> Channel:
        if name not in self._by_name:
            raise KeyError(f'There is no channel "{name}". {suggestion(name, self._by_name)}')
        return self._by_name[name]

    def __getattr__(self, name: str) -> Channel:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)


def user_components(
    function: str,
    stages: Mapping[str, BaseComponent],
    channels: Mapping[str, Channel],
    config: Config,
    options: RunOptions,
) -> list[BaseNode]:
    """Calls the user's function, and returns its components and the example copies they need.

    `function` is the `file.py:name` on this machine. `config` is the executors' config, in which
    the same file may have another path.
    """
    copies = [
        component(stage, config, options, examples=channels["examples"])
        for stage in (TfExamples, ListExamples)
    ]
    offered = Channels({**channels, **copies[0].outputs, **copies[1].outputs})
    nodes = _returned_by(function, offered)
    _name_apart(nodes, taken={*stages, *(copy.id for copy in copies)})
    for node in nodes:
        if isinstance(node, BaseComponent):
            stock.adapt(
                node, offered, config.data.label if isinstance(config.data.label, str) else None
            )
            _wrap_executor(node, config, options)
    by_id = {node.id: node for node in (*stages.values(), *copies, *nodes)}
    upstream = {node.id: _upstream_of(node, by_id) for node in nodes}
    for node in nodes:
        _place(node, stages["Pusher"], is_after_push="Pusher" in upstream[node.id])
        if not node.inputs:  # The first stage opens the run, and on Vertex gives it its id.
            node.add_upstream_node(stages["LiveModel"])
    needed = set[str]().union(*upstream.values())
    return [*(copy for copy in copies if copy.id in needed), *nodes]


def _returned_by(function: str, channels: Channels) -> list[BaseNode]:
    file, _, name = function.rpartition(":")
    if not Path(file).is_file():
        raise SettingError(_KEY, f"there is no file {file}.")
    try:
        members = {k: v for k, v in vars(module_at(Path(file))).items() if callable(v)}
        returned = members[name](channels) if name in members else None
        nodes = list(returned) if isinstance(returned, Iterable) else [returned]
    except (Exception, SystemExit) as error:
        where = user_traceback(error) or f"  In {file}, {name}(channels):\n"
        raise SettingError(_KEY, f"your code failed:\n{where}{last_line(error)}") from None
    if name not in members:
        raise SettingError(_KEY, f'{file} has no function "{name}". {suggestion(name, members)}')
    for node in nodes:
        if not isinstance(node, BaseNode):
            code = getattr(members[name], "__code__", None)
            place = f"{file}:{code.co_firstlineno}" if code else file
            problem = f"{name}, at {place}, must return TFX components, and gave {node!r:.80}."
            raise SettingError(_KEY, problem)
    return list(dict.fromkeys(nodes))


def _name_apart(nodes: list[BaseNode], taken: set[str]) -> None:
    """Numbers the ids that are taken. A stock StatisticsGen has the same id as Headrace's."""
    for node in nodes:
        if not _ID.fullmatch(node.id):
            problem = f'the id "{node.id}" is not a name of ASCII letters, digits, _, - and .'
            raise SettingError(_KEY, f"{problem} Rename it with `with_id`.")
        numbered = (f"{node.id}_{number}" for number in itertools.count(2))
        node.with_id(next(i for i in itertools.chain([node.id], numbered) if i not in taken))
        taken.add(node.id)


def _wrap_executor(node: BaseComponent, config: Config, options: RunOptions) -> None:
    if not isinstance(node.executor_spec, ExecutorClassSpec):
        raise SettingError(_KEY, f"{node.id} runs in a container. Only Python components can run.")
    # A component that the user's module creates on import may have been wrapped before.
    key = f"{COMPONENT_PREFIX}executor"
    executor = node.exec_properties.get(key) or node.executor_spec.class_path
    if "<locals>" in executor:
        raise SettingError(_KEY, f"define the executor of {node.id} at the top of its file.")
    own = {**parameters(node.id, config, options), "executor": executor}
    node.exec_properties.update({COMPONENT_PREFIX + name: value for name, value in own.items()})
    node.executor_spec = ExecutorClassSpec(UserExecutor)


def _upstream_of(node: BaseNode, by_id: Mapping[str, BaseNode]) -> set[str]:
    found, waiting = set[str](), [node]
    while waiting:
        consumer = waiting.pop()
        ids = {
            i for channel in consumer.inputs.values() for i in channel.get_data_dependent_node_ids()
        }
        for name in (ids | {earlier.id for earlier in consumer.upstream_nodes}) - found:
            if name not in by_id:
                raise SettingError(_KEY, f"{consumer.id} needs {name}. Return {name} too.")
            found.add(name)
            waiting.append(by_id[name])
    return found


def _place(node: BaseNode, pusher: BaseComponent, is_after_push: bool) -> None:
    """Orders a component before the Pusher if it can be, so that its failure stops the push."""
    for name, channel in node.outputs.items():
        if channel.type_name not in blessings.BLESSING_TYPES:
            continue
        if is_after_push:
            raise SettingError(_KEY, f"{node.id} gives a blessing, so it cannot follow the push.")
        add_input(pusher, blessings.input_name(node.id, name), channel)
    if not is_after_push:
        pusher.add_upstream_node(node)
