"""A partition graph as the user built it, without the debugger's own nodes."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from tensorstep.plugins.tfdbg.tfdbg_pb2 import GraphDef, NodeDef

G = TypeVar("G")

_DEBUG, _COPY = "__dbg_", "__copy_"
_FEED = re.compile(r"_arg_(.+)_([0-9]{1,9})_[0-9]+|_recv_(.+)_([0-9]{1,9})", re.DOTALL)


class Node(NamedTuple):
    """`inputs` are spelt as in the graph: `node` or `node:slot`."""

    op: str
    inputs: list[str]
    control_inputs: list[str]
    definition: NodeDef


def users_nodes(graph: GraphDef) -> dict[str, Node]:
    """By name. Slashes do not repeat in these names, as they cannot in those of the files."""
    return {
        tidy(name): Node(node.op, list(map(tidy, inputs)), list(map(tidy, controls)), node)
        for name, node, inputs, controls in _undecorated(graph)
    }


def reconstruct_non_debug_graph_def(debug_graph_def: G) -> G:
    """A copy of a GraphDef, ours or TensorFlow's, without the nodes that the debugger added."""
    original: Any = debug_graph_def
    graph = type(original)()
    graph.CopyFrom(original)
    del graph.node[:]
    for _, node, inputs, controls in _undecorated(original):
        copy = graph.node.add()
        copy.CopyFrom(node)
        copy.input[:] = [*inputs, *(f"^{name}" for name in controls)]
    return graph  # type: ignore[no-any-return]


def watched_dtypes(graph: GraphDef) -> Iterator[tuple[str, int]]:
    """The debugger copies each tensor that it watches. Gives their names and dtypes."""
    for node in graph.node:
        if node.op in ("Copy", "CopyHost") and node.input and "T" in node.attr:
            yield node.input[0], node.attr["T"].type


def tidy(name: str) -> str:
    return re.sub("//+", "/", name) if "//" in name else name


def fed_tensor(node: str) -> tuple[str, int] | None:
    """The node and slot that were fed, if this node took their place."""
    if node.startswith("_") and (match := _FEED.fullmatch(node)):
        return match[1] or match[3], int(match[2] or match[4])
    return None


def fed_name(text: str) -> str:
    """A typed name, with a feed's stand-in replaced by the tensor that was fed."""
    parts = text.split(":")
    for index, part in enumerate(parts):
        if feed := fed_tensor(part):
            parts[index : index + 2] = map(str, feed)
            break
    return ":".join(parts)


def split_slot(tensor: str) -> tuple[str, int]:
    node, _, slot = tensor.rpartition(":")
    return (node, int(slot)) if node and slot.isdecimal() and len(slot) < 10 else (tensor, 0)


def _undecorated(graph: GraphDef) -> Iterator[tuple[str, NodeDef, list[str], list[str]]]:
    kept, copied = [], {}
    for node in graph.node:
        name = node.name
        if name.startswith(_COPY) and (inputs := node.input):
            copied[name] = inputs[0]
        elif not name.startswith(_DEBUG):
            kept.append((name, node))
    for name, node in kept:
        data, controls = [], []
        for source in node.input[:]:
            if not source.startswith("^"):
                data.append(copied.get(source, source))
            elif not source.startswith(_DEBUG, 1):
                controls.append(source[1:])
        yield name, node, data, controls
