"""The sites of a model's nodes. They keep the model's names."""

from collections.abc import Hashable
from typing import Any

from tensorstep.core.capture.attributes import NodeAttributes
from tensorstep.core.capture.compiled import UnrecordedOps
from tensorstep.core.capture.record import LiveSite
from tensorstep.core.capture.run import Run
from tensorstep.core.model import Frame, Phase, Role
from tensorstep.plugins.backends.onnx import exports, op_types
from tensorstep.plugins.backends.onnx.graphs import Graph, Node
from tensorstep.plugins.backends.onnx.messages import AttributeProto, library

_LONGEST_ATTRIBUTE = 400


class NodeSites:
    """For the calls from one Python stack. An exported node's own stack continues that one."""

    def __init__(self, run: Run, caller: tuple[Frame, ...]) -> None:
        self._run = run
        self._caller = caller
        self._sites: dict[Hashable, LiveSite] = {}
        self._unseen: UnrecordedOps | None = None

    def of(self, node: Node) -> LiveSite:
        return self._sites.get(node) or self._sites.setdefault(node, self._new(node))

    def count_unseen(self, graph: Graph) -> None:
        """Its nodes have run once more, out of sight."""
        self._unseen = self._unseen or UnrecordedOps((self.of(node), 1) for node in graph.nodes)
        self._unseen.ran()

    def of_input(self, graph: Graph, name: str, owner: Node | None = None) -> LiveSite:
        """Where a value enters the model, or where `owner` makes one for its body."""
        if (graph, name) not in self._sites:
            how = (Phase.FORWARD, Role.MOVE) if owner else (Phase.INPUT, Role.ENTER)
            site = LiveSite(graph.names[name], "input", graph.scope, *how, self._stack(owner))
            self._sites[graph, name] = self._run.sites.intern(site)
        return self._sites[graph, name]

    def of_weight(self, graph: Graph, name: str) -> LiveSite:
        return self._run.sites.variable(graph.names[name], "parameter", graph.scope, Phase.INPUT)

    def of_whole(self, output: str) -> LiveSite:
        """The plain run as one op, where its output is not what the nodes gave."""
        site = LiveSite(f"onnxruntime/{output}", "onnxruntime", stack=self._caller)
        return self._run.sites.intern(site)

    def _new(self, node: Node) -> LiveSite:
        if node.is_opaque or op_types.is_custom(node):
            self._run.gap(f"what happens inside the {node.op} nodes of a model was not seen")
        role = op_types.role_of(node)
        site = LiveSite(node.name, node.op, node.scope, Phase.FORWARD, role, self._stack(node))
        site.attributes, site.aliases = NodeAttributes(node.proto, _texts), tuple(node.outputs)
        return self._run.sites.intern(site)

    def _stack(self, node: Node | None) -> tuple[Frame, ...]:
        while node and not (levels := exports.stack_of(node.proto)):
            node = node.parent
        own = (self._run.sources.recalled(*level) for level in levels) if node else ()
        return (*self._caller, *own)


def _texts(node: Any) -> dict[str, str]:
    return {each.name: _text(each)[:_LONGEST_ATTRIBUTE] for each in node.attribute}


def _text(attribute: Any) -> str:
    helper = library().helper
    match attribute.type:
        case AttributeProto.TENSOR:
            dtype = helper.tensor_dtype_to_np_dtype(attribute.t.data_type)
            return f"{dtype}{list(attribute.t.dims)}"
        case AttributeProto.GRAPH:
            return f"a graph of {len(attribute.g.node)} nodes"
        case AttributeProto.STRING:
            return str(attribute.s.decode(errors="backslashreplace"))
    return " ".join(str(helper.get_attribute_value(attribute)).split())
