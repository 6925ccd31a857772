"""What DebugDumpDir answers about the graph, under tfdbg's names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tensorstep.core.errors import unknown
from tensorstep.plugins.tfdbg.graph import (
    Node,
    reconstruct_non_debug_graph_def,
    split_slot,
    tidy,
)
from tensorstep.plugins.tfdbg.partitions import Partitions
from tensorstep.plugins.tfdbg.tfdbg_pb2 import AttrValue, GraphDef

# Ops whose output is a reference, so that those which read it may also write it.
_REFERENCES = frozenset(
    "Assign AssignAdd AssignSub RefEnter RefExit RefIdentity RefMerge RefNextIteration RefSwitch "
    "TemporaryVariable Variable VariableV2".split()
)
_UPDATES = ("Apply", "SparseApply")


class DumpGraphs:
    def __init__(self, partitions: Partitions, devices: list[str]) -> None:
        self._partitions = partitions
        self._devices = devices
        self.python_graph: Any = None

    def devices(self) -> list[str]:
        return list(self._devices)

    def loaded_partition_graphs(self) -> bool:
        return bool(self._partitions.graphs)

    def partition_graphs(self) -> list[GraphDef]:
        """With the debugger's nodes. TensorFlow's GraphDef parses their `SerializeToString()`."""
        return [self._partitions.graphs[device] for device in self._nodes_by_device()]

    def reconstructed_non_debug_partition_graphs(self) -> dict[str, GraphDef]:
        graphs = self._partitions.graphs
        return {device: reconstruct_non_debug_graph_def(graphs[device]) for device in graphs}

    def nodes(self, device_name: str | None = None) -> list[str]:
        return [name for nodes in self._nodes_by_device(device_name).values() for name in nodes]

    def node_exists(self, node_name: str, device_name: str | None = None) -> bool:
        return bool(self._devices_with(node_name, device_name))

    def node_device(self, node_name: str) -> str | list[str]:
        devices = self._devices_with(node_name)
        return devices if len(devices) > 1 else self._device_of(node_name, None)

    def node_op_type(self, node_name: str, device_name: str | None = None) -> str:
        return self._node(node_name, device_name).op

    def node_attributes(
        self, node_name: str, device_name: str | None = None
    ) -> Mapping[str, AttrValue]:
        return self._node(node_name, device_name).definition.attr

    def node_inputs(
        self, node_name: str, is_control: bool = False, device_name: str | None = None
    ) -> list[str]:
        node = self._node(node_name, device_name)
        return list(node.control_inputs if is_control else node.inputs)

    def node_recipients(
        self, node_name: str, is_control: bool = False, device_name: str | None = None
    ) -> list[str]:
        device = self._device_of(node_name, device_name)
        return list(self._recipients[device, tidy(node_name), bool(is_control)])

    def transitive_inputs(
        self,
        node_name: str,
        include_control: bool = True,
        include_reversed_ref: bool = False,
        device_name: str | None = None,
    ) -> list[str]:
        """Depth first, on the node's own device. As in tfdbg, the search ends at a Merge."""
        device = self._device_of(node_name, device_name)
        found = self._walk(device, tidy(node_name), include_control, include_reversed_ref)
        return [name for name, _ in found]

    def find_some_path(
        self,
        src_node_name: str,
        dst_node_name: str,
        include_control: bool = True,
        include_reversed_ref: bool = False,
        device_name: str | None = None,
    ) -> list[str] | None:
        """The nodes from source to destination, both included; None if there is no way."""
        source, destination = tidy(src_node_name), tidy(dst_node_name)
        device = self._device_of(destination, device_name)
        if self._device_of(source, device_name) != device:
            raise ValueError(f"{source} and {destination} are not on the same device")
        if source == destination:
            return [source]
        readers: dict[str, str] = {}
        for name, reader in self._walk(device, destination, include_control, include_reversed_ref):
            readers[name] = reader
            if split_slot(name)[0] == source:
                path = [name]
                while path[-1] in readers:
                    path.append(readers[path[-1]])
                return path
        return None

    def set_python_graph(self, python_graph: Any) -> None:
        """A tf.Graph, for `node_traceback`: a version 1 dump holds no stacks."""
        self.python_graph = python_graph

    def node_traceback(self, element_name: str) -> tuple[tuple[Any, ...], ...]:
        if self.python_graph is None:
            raise LookupError("the dump holds no tracebacks; call set_python_graph first")
        operation = self.python_graph.get_operation_by_name(split_slot(element_name)[0])
        return tuple(tuple(frame) for frame in operation.traceback)

    def _walk(
        self, device: str, start: str, control: bool, reversed_ref: bool
    ) -> Iterator[tuple[str, str]]:
        """Each input that is reached, with the one that it was reached from."""
        nodes = self._partitions.nodes[device]
        seen: set[str] = set()
        pending = [(start, start)]
        while pending:
            spelt, reader = pending.pop()
            if (name := split_slot(spelt)[0]) in seen:
                continue
            if seen:
                yield spelt, reader
            seen.add(name)
            if (node := nodes.get(name)) and node.op != "Merge":
                sources = node.inputs + node.control_inputs * bool(control)
                if reversed_ref and (node.op in _REFERENCES or node.op.startswith(_UPDATES)):
                    sources += self._recipients[device, name, False]
                pending += [(source, spelt) for source in reversed(sources)]

    @cached_property
    def _recipients(self) -> dict[tuple[str, str, bool], list[str]]:
        recipients = defaultdict(list)
        for device, nodes in self._partitions.nodes.items():
            for name, node in nodes.items():
                for is_control, sources in ((False, node.inputs), (True, node.control_inputs)):
                    for source in sources:
                        recipients[device, split_slot(source)[0], is_control].append(name)
        return recipients

    def _require_device(self, device: str | None) -> None:
        if device is not None and device not in self._devices:
            raise ValueError(unknown("device", device, self._devices))

    def _nodes_by_device(self, only: str | None = None) -> dict[str, dict[str, Node]]:
        if not (nodes := self._partitions.nodes):
            raise LookupError("the dump holds no partition graphs")
        self._require_device(only)
        return nodes if only is None else {only: nodes.get(only, {})}

    def _devices_with(self, name: str, only: str | None = None) -> list[str]:
        name = tidy(name)
        return [device for device, nodes in self._nodes_by_device(only).items() if name in nodes]

    def _device_of(self, name: str, only: str | None) -> str:
        if not (devices := self._devices_with(name, only)):
            raise ValueError(unknown("node", name, self.nodes(only)))
        if len(devices) > 1:
            raise ValueError(f"multiple devices have a node named {name!r}; give device_name")
        return devices[0]

    def _node(self, name: str, device: str | None) -> Node:
        return self._partitions.nodes[self._device_of(name, device)][tidy(name)]
