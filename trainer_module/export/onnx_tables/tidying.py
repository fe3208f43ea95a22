"""Makes a converted graph smaller and quicker, and leaves its results as they are."""

from collections import defaultdict
from collections.abc import Mapping

import onnx
from onnx import helper

from trainer_module.export.onnx_tables.nodes import graphs_in


def hoist_invariants(graph: onnx.GraphProto) -> None:
    """Lets each loop read from outside what it only passes on, such as the tables of trees.

    ONNX Runtime would copy those on every turn, and could not treat them as constants.
    """
    for own in graphs_in(graph):
        nodes = []
        for node in own.node:
            nodes += _without_invariants(node) if node.op_type == "Loop" else [node]
        own.ClearField("node")
        own.node.extend(nodes)


def _without_invariants(loop: onnx.NodeProto) -> list[onnx.NodeProto]:
    """A loop and its body both take two inputs before the carried values."""
    body, after = helper.get_node_attr_value(loop, "body"), []
    copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    for index in reversed(range(len(loop.input) - 2)):
        name, inner = body.output[index + 1].name, body.input[index + 2].name
        while name in copies:
            name = copies[name]
        if name == inner and len(loop.input) > 3:  # ONNX Runtime wants one carried value.
            outer = loop.input.pop(index + 2)
            body.node.insert(0, helper.make_node("Identity", [outer], [inner]))
            after.append(helper.make_node("Identity", [outer], [loop.output.pop(index)]))
            del body.input[index + 2], body.output[index + 1]
    return [loop, *after]


def drop_unused(graph: onnx.GraphProto) -> set[str]:
    """Removes what no output needs, of which ONNX Runtime would warn. Returns the names in use."""
    used = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint((node := graph.node[index]).output):
            del graph.node[index]
        else:
            used.update(node.input, *(drop_unused(a.g) for a in node.attribute if a.HasField("g")))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    return used


def rename(graph: onnx.GraphProto, public: Mapping[str, str]) -> None:
    """Gives every other tensor a short name that no column has. Long names would fill the file."""
    prefix = "_"
    while any(name.startswith(prefix) for name in public.values()):
        prefix += "_"
    names: dict[str, str] = defaultdict(lambda: f"{prefix}{len(names)}", {"": "", **public})
    for own in graphs_in(graph):
        for tensor in (*own.input, *own.initializer, *own.output):
            tensor.name = names[tensor.name]
        for node in own.node:
            node.name = ""
            node.input[:] = [names[name] for name in node.input]
            node.output[:] = [names[name] for name in node.output]
