"""Runs some consecutive nodes as a session of their own, and gives all of their outputs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from typing import Any

import onnxruntime

from tensorstep.plugins.backends.onnx import private, tensors
from tensorstep.plugins.backends.onnx.graphs import Graph, Model, Node
from tensorstep.plugins.backends.onnx.messages import ModelProto
from tensorstep.plugins.backends.onnx.own_sessions import OwnSession, quiet_options, stop_spinning
from tensorstep.plugins.backends.onnx.values import Datum

_LONGEST_STRETCH = 32  # nodes; all of their outputs are in memory at once
_MOST_THREADS = 4  # each session has a pool of its own
_MOST_SESSIONS = 16  # of one kernel, for operands of other types

Type = tuple[str, tuple[int | None, ...] | None]  # a kind, and a shape with sizes left open


class Runner:
    """Gives all outputs of a session, whatever their dtypes."""

    def __init__(self, session: OwnSession) -> None:
        self._session = session
        self._kinds = {output.name: output.type for output in session.get_outputs()}
        dtypes = map(tensors.dtype_of, self._kinds.values())
        self._has_foreign = any(map(tensors.is_foreign, dtypes))

    def outputs(self, feeds: Mapping[str, Any]) -> dict[str, Datum]:
        names, kinds = list(self._kinds), self._kinds.values()
        if self._has_foreign:
            values = {name: tensors.as_ort_value(feed) for name, feed in feeds.items()}
            results = self._session.run_with_ort_values(names, values)
            items = list(map(tensors.as_item, results, kinds))
        else:
            items = private.run_directly(self._session, names, feeds)
        return dict(zip(names, map(Datum, items, kinds), strict=True))


class Kernel:
    """Weights are fed like any other operand, so no session holds a copy of them."""

    def __init__(
        self,
        nodes: Sequence[Node],
        kernels: Kernels,
        wanted: Sequence[str] = (),
        *,
        arena: bool = False,
    ) -> None:
        """It gives all outputs, or the `wanted` ones. An `arena` keeps their memory for reuse."""
        self.nodes = nodes
        outputs = dict.fromkeys(name for node in nodes for name in node.outputs if name)
        reads = (name for node in nodes for name in node.reads)
        self._inputs = [name for name in dict.fromkeys(reads) if name not in outputs]
        self._needs_sizes = False
        self._session = lru_cache(_MOST_SESSIONS)(
            partial(kernels.session, nodes, self._inputs, wanted or list(outputs), arena)
        )

    def run(self, scope: Mapping[str, Datum]) -> dict[str, Datum]:
        operands = [scope[name] for name in self._inputs]
        try:
            session = self._session(self._types(operands))
        except Exception:  # some ops cannot be set up without the sizes of their operands
            if self._needs_sizes:
                raise
            self._needs_sizes = True
            session = self._session(self._types(operands))
        feeds = {name: each.feed() for name, each in zip(self._inputs, operands, strict=True)}
        return session.outputs(feeds)

    def _types(self, operands: Sequence[Datum]) -> tuple[Type, ...]:
        types: list[Type] = []
        for datum in operands:
            if (array := datum.array()) is None:
                types.append((datum.kind, None))
            else:
                types.append(
                    (datum.kind, array.shape if self._needs_sizes else (None,) * array.ndim)
                )
        return tuple(types)


class Kernels:
    """Those of one model. `options` are the ones that the program gave its own session."""

    def __init__(self, model: Model, options: Any) -> None:
        self._model = model
        self._theirs = options
        self._alone: dict[Node, Kernel] = {}
        self._stretches: dict[Graph, list[Kernel]] = {}

    def alone(self, node: Node) -> Kernel:
        if node not in self._alone:
            self._alone[node] = Kernel([node], self)
        return self._alone[node]

    def stretches(self, graph: Graph) -> list[Kernel]:
        """A graph's nodes in order. One that has bodies is a stretch by itself."""
        if graph not in self._stretches:
            self._stretches[graph] = [Kernel(nodes, self) for nodes in _cut(graph.nodes)]
        return self._stretches[graph]

    @cached_property
    def leading(self) -> list[Kernel]:
        """The model's stretches up to its first node with bodies, made to run again and again."""
        stretches = takewhile(lambda nodes: not nodes[0].bodies, _cut(self._model.graph.nodes))
        return [Kernel(nodes, self, arena=True) for nodes in stretches]

    def session(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[str],
        outputs: Sequence[str],
        arena: bool,
        types: Sequence[Type],
    ) -> Runner:
        proto = ModelProto(ir_version=self._model.ir_version)
        for domain, version in self._model.opsets.items():
            proto.opset_import.add(domain=domain, version=version)
        if any(node.bodies or node.is_opaque for node in nodes):
            proto.functions.extend(self._model.functions.values())
        proto.graph.name = "nodes"
        proto.graph.node.extend(node.proto for node in nodes)
        for name, (kind, shape) in zip(inputs, types, strict=True):
            proto.graph.input.add(name=name, type=tensors.type_proto(kind, shape))
        for name in outputs:
            proto.graph.output.add(name=name)
        data = proto.SerializeToString()
        try:
            return Runner(OwnSession(data, self._options(nodes, arena)))
        except Exception:
            # Only the program's own options have its custom ops. Some of them write files.
            theirs = self._theirs
            if len(nodes) > 1 or not theirs:
                raise
            if theirs.optimized_model_filepath or theirs.enable_profiling:
                raise
            return Runner(OwnSession(data, theirs))

    def _options(self, nodes: Sequence[Node], arena: bool) -> Any:
        options = quiet_options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena, options.enable_mem_pattern = arena, False
        stop_spinning(options)
        # The program's own call, or its pool as it spins after one, has the other cores.
        spare = min(max((os.cpu_count() or 1) // 2, 1), _MOST_THREADS)
        threads = (self._theirs and self._theirs.intra_op_num_threads) or spare
        options.intra_op_num_threads = min(threads, spare) if len(nodes) > 1 else 1
        return options


def _cut(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    stretch: list[Node] = []
    for node in nodes:
        if stretch and (node.bodies or stretch[-1].bodies or len(stretch) == _LONGEST_STRETCH):
            yield stretch
            stretch = []
        stretch.append(node)
    if stretch:
        yield stretch
