"""What a function does to the world, and so what it takes to replay a call of it."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tensorstep.core.graph_ops import BRANCH_OPS, LOOP_OPS
from tensorstep.plugins.backends.tensorflow import op_types
from tensorstep.plugins.backends.tensorflow.graphs import Function, Node, Port
from tensorstep.plugins.backends.tensorflow.values import RESOURCE


@dataclass
class Access:
    """What is done to one resource."""

    dense_writes: int = 0
    sparse_writes: int = 0
    in_control_flow: bool = False
    opaque: bool = False  # it is handed to an op whose inside cannot be seen
    writer: Node | None = None  # the last of the function's own nodes that may change it

    @property
    def written(self) -> bool:
        return bool(self.dense_writes or self.sparse_writes)

    @property
    def needs_stand_in(self) -> bool:
        """A replay redoes its writes on a copy. For the others, keeping what was read is enough."""
        several = self.dense_writes and self.dense_writes + self.sparse_writes > 1
        return self.written and bool(self.in_control_flow or several)


@dataclass
class Effects:
    roots: dict[Port, Port] = field(default_factory=dict)  # where each handle comes from
    access: dict[Port, Access] = field(default_factory=dict)  # by root
    # Nodes that would not give the same again: random numbers, iterators, Python.
    unrepeatable: set[Node] = field(default_factory=set)
    has_unrepeatable: bool = False  # here or in what it calls
    ends_step: bool = False  # likewise
    replayable: bool = True  # nothing unrepeatable lies in a loop or a branch
    loops_over_steps: bool = False
    has_own_state: bool = False  # a kernel remembers something from call to call

    def written(self, function: Function, dtypes: dict[int, int]) -> dict[int, int]:
        """Those of the variables among its arguments that it may change."""
        access = (self.access.get(function.arguments[position]) for position in dtypes)
        pairs = zip(dtypes.items(), access, strict=True)
        return dict(item for item, done in pairs if done and done.writer)


_KNOWN: WeakKeyDictionary[Function, Effects] = WeakKeyDictionary()


def effects_of(function: Function) -> Effects:
    if function not in _KNOWN:
        _KNOWN[function] = effects = Effects(ends_step=function.ends_step)
        handles = [port for port in function.arguments if port[0].dtypes[port[1]] == RESOURCE]
        if function.definition is None:
            handles += [(node, 0) for node in function.nodes if node.op == "VarHandleOp"]
        effects.roots = {port: port for port in handles}
        for node in function.nodes:
            if node.functions and node.op not in op_types.DATASET_LOOPS:
                _add_call(effects, node)
            else:
                _add(effects, node)
        effects.has_unrepeatable |= bool(effects.unrepeatable)
        effects.has_own_state = not function.is_xla and any(  # XLA ignores seeds
            node.has_own_state or any(effects_of(inner).has_own_state for inner in node.functions)
            for node in function.nodes
        )
    return _KNOWN[function]


def passed_to(node: Node) -> list[Port]:
    """The inputs of a node that are the arguments of its functions."""
    return node.inputs[1:] if node.op in BRANCH_OPS else node.inputs


def _add(effects: Effects, node: Node) -> None:
    roots = [effects.roots[port] for port in node.inputs if port in effects.roots]
    op = node.op
    if op in ("Identity", "IdentityN"):
        pairs = enumerate(node.inputs)
        effects.roots.update({(node, i): effects.roots[p] for i, p in pairs if p in effects.roots})
        return
    if op == "VarIsInitializedOp" or node.functions:
        effects.replayable = False
    is_known = bool(roots) and (op in op_types.READS or op_types.writes(op))
    for root in roots:
        access = effects.access.setdefault(root, Access())
        if op_types.writes(op):
            access.sparse_writes += op_types.writes_sparsely(op)
            access.dense_writes += not op_types.writes_sparsely(op)
            access.writer = node
        elif not is_known and op != "DisableCopyOnRead":
            access.opaque, access.writer = True, node
    if node.dtypes and op_types.is_stateful(op) and not is_known and (node, 0) not in effects.roots:
        effects.unrepeatable.add(node)


def _add_call(effects: Effects, node: Node) -> None:
    is_control_flow = node.op not in op_types.CALLS
    for function in node.functions:
        inner = effects_of(function)
        outer = dict(zip(function.arguments, map(effects.roots.get, passed_to(node)), strict=True))
        effects.has_unrepeatable |= inner.has_unrepeatable
        effects.ends_step |= inner.ends_step
        effects.replayable &= inner.replayable and not (is_control_flow and inner.has_unrepeatable)
        effects.loops_over_steps |= inner.loops_over_steps
        effects.loops_over_steps |= inner.ends_step and node.op in LOOP_OPS
        for argument, theirs in inner.access.items():
            if (root := outer[argument]) is None:
                effects.replayable = False  # a resource that the function makes itself
                continue
            access = effects.access.setdefault(root, Access())
            access.dense_writes += theirs.dense_writes
            access.sparse_writes += theirs.sparse_writes
            access.in_control_flow |= theirs.in_control_flow or is_control_flow
            access.opaque |= theirs.opaque
            access.writer = node if theirs.writer else access.writer
        for slot, port in enumerate(function.outputs):
            if port in inner.roots and (root := outer[inner.roots[port]]):
                effects.roots[node, slot] = root
