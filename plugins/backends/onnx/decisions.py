"""Finds a NaN that the outputs of a call do not show, since it has only decided them."""

from collections.abc import Collection, Iterable, Sequence

from tensorstep.core.dtypes import is_inexact
from tensorstep.core.model import NAN
from tensorstep.plugins.backends.onnx import op_types
from tensorstep.plugins.backends.onnx.graphs import Graph, Node
from tensorstep.plugins.backends.onnx.kernels import Kernel, Kernels
from tensorstep.plugins.backends.onnx.values import Datum, Scope, kinds_within


class Decisions:
    """A model need not state the dtypes inside it, so these are learnt as its nodes run."""

    def __init__(self, graph: Graph, kernels: Kernels) -> None:
        self._graph = graph
        self._kernels = kernels
        nodes = (node for each in graph.all_graphs() for node in each.nodes)
        self.unknown = set(filter(op_types.may_decide, nodes))
        self._outermost = set(graph.nodes)
        self._deciding: set[str] = set()  # the floats of the main graph that such nodes read
        self._any_in_bodies = False
        self._probes: dict[frozenset[str], Kernel] = {}

    def learn(self, node: Node, operands: Sequence[Datum], outputs: Iterable[Datum]) -> None:
        self.unknown.discard(node)
        if all(datum.form()[:2] == ("bool", ()) for datum in outputs):
            return  # a test, such as a loop's condition, passes no origin on
        pairs = zip(node.reads, operands, strict=True)
        floats = [name for name, x in pairs if x.array() is not None and is_inexact(x.item.dtype)]
        if node in self._outermost:
            self._deciding.update(floats)
        elif floats:
            self._any_in_bodies = True

    def are_sound(self, scope: Scope, finite: Collection[str]) -> bool:
        """Whether no NaN took part in a decision. The tensors named `finite` need no look."""
        if self.unknown or self._any_in_bodies:
            return False
        if any(kinds_within(scope[name].item) & NAN for name in self._deciding & scope.keys()):
            return False
        if not (wanted := frozenset(self._deciding.difference(scope, finite))):
            return True
        if wanted not in self._probes:
            self._probes[wanted] = Kernel(self._makers_of(wanted), self._kernels, list(wanted))
        try:
            found = self._probes[wanted].run(scope)
        except Exception:
            return False
        return not any(kinds_within(datum.item) & NAN for datum in found.values())

    def _makers_of(self, names: Iterable[str]) -> list[Node]:
        needed, makers = set(names), []
        for node in reversed(self._graph.nodes):
            if not needed.isdisjoint(node.outputs):
                makers.append(node)
                needed.update(node.reads)
        return makers[::-1]
