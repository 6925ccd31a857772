"""`node_info`, `list_inputs` and `list_outputs`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tensorstep.core.document import Block, Document, Lazy, Line, Source, Span, Style, Text, Tree
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.manual import node_names
from tensorstep.core.model import Frame
from tensorstep.core.session import Session
from tensorstep.core.spans import line_span, node_span
from tensorstep.core.trace.graph import Neighbour, Node, Visit, Way, node_named
from tensorstep.core.trace.trace import Tensors, Trace
from tensorstep.core.wording import counted
from tensorstep.plugins.analyzer.table import tensor_table

_NO_ATTRIBUTES = "No attributes were recorded; only the nodes of a graph have them"
_DUMP_HEADERS = ("t (ms)", "Step", "Execution", "Tensor", "Type", "Min", "Max", "Non-finite")


@dataclass(frozen=True)
class Call:
    """A frame, with its line of source if the trace holds that."""

    frame: Frame
    source: str | None

    def blocks(self, label: str) -> list[Block]:
        frame = self.frame
        where: Line = [
            label,
            line_span(frame.file, frame.line),
            f" in {frame.function}" * bool(frame.function),
        ]
        return [
            Text([where]),
            Source(frame.file, [(frame.line, self.source)] if self.source else []),
        ]


@dataclass(frozen=True)
class NodeInfo(Result):
    """`attributes`, `dumps` and `traceback` are None unless they were asked for."""

    name: str
    op: str
    scope: str
    phase: str
    device: str
    execution: int | None
    made_at: Call | None
    inputs: Sequence[Neighbour]
    control_inputs: Sequence[Neighbour]
    recipients: Sequence[Neighbour]
    control_recipients: Sequence[Neighbour]
    attributes: Mapping[str, str] | None
    dumps: Tensors | None
    traceback: list[Call] | None

    def document(self, view: View) -> Document:
        facts = {"Op": self.op, "Scope": self.scope, "Phase": self.phase, "Device": self.device}
        lines: list[Line] = [[Span(f"Node {self.name}", Style.STRONG), _which(self.execution)]]
        lines += [f"  {name}: {fact}" for name, fact in facts.items() if fact]
        blocks: list[Block] = [
            Text(lines),
            *(self.made_at.blocks("  Made at: ") if self.made_at else ()),
        ]
        for noun, neighbours in (
            ("input", self.inputs),
            ("control input", self.control_inputs),
            ("recipient", self.recipients),
            ("control recipient", self.control_recipients),
        ):
            if neighbours or not noun.startswith("control"):
                rows = Lazy(lambda found: ["  ", *_neighbour_line(found, with_op=True)], neighbours)
                blocks += [_heading(counted(len(neighbours), noun)), Text(rows)]
        if self.attributes is not None:
            count = len(self.attributes)  # an eager op has arguments, but they are not recorded
            blocks.append(_heading(counted(count, "attribute") if count else _NO_ATTRIBUTES))
            for name, text in self.attributes.items():
                blocks += Document.of(f"  {name}: " + text.strip().replace("\n", "\n    ")).blocks
        if self.dumps is not None:
            blocks.append(_heading(counted(len(self.dumps), "recorded tensor")))
            blocks += [tensor_table(self.dumps, _DUMP_HEADERS, view)] if len(self.dumps) else []
        if self.traceback is not None:
            is_held = bool(self.traceback)
            blocks.append(
                _heading("Traceback, innermost last" if is_held else "No stack was recorded")
            )
            blocks += [block for call in self.traceback for block in call.blocks("  ")]
        return Document(blocks, self.name)


def _heading(text: str) -> Text:
    return Text(["", Span(text, Style.STRONG)])


def _which(execution: int | None) -> str:
    return f", execution {execution}" if execution else ""


def _neighbour_line(neighbour: Neighbour, *, with_op: bool) -> list[str | Span]:
    line: list[str | Span] = ["(control) " * neighbour.control]
    line += [f"[{neighbour.op}] "] if with_op and neighbour.op else []
    line.append(node_span(neighbour.node, neighbour.execution)._replace(text=neighbour.name))
    line += [Span(f" #{neighbour.execution}", Style.FAINT)] if neighbour.execution else []
    line += ["  ", Span(neighbour.non_finite, Style.ALARM)] if neighbour.non_finite else []
    return line


def _node_info(session: Session, args: Namespace) -> NodeInfo:
    trace = session.trace
    node = node_named(trace, args.node, args.number)
    site = node.site
    return NodeInfo(
        trace.names.of_node(site),
        site.op,
        site.scope,
        site.phase,
        site.device or (node.tensors[-1].device if len(node.tensors) else ""),
        node.execution,
        _call(trace, site.frame) if site.frame else None,
        *_neighbours(node, outward=False),
        *_neighbours(node, outward=True),
        site.attributes if args.attributes else None,
        node.tensors if args.dumps else None,
        [_call(trace, frame) for frame in site.stack] if args.traceback else None,
    )


def _call(trace: Trace, frame: Frame) -> Call:
    return Call(frame, trace.source.get(frame.file, {}).get(frame.line))


def _neighbours(node: Node, *, outward: bool) -> tuple[Sequence[Neighbour], Sequence[Neighbour]]:
    """Those by data, and those by control."""
    edges = node.edges(Way(outward, control=True))
    data, control = ([edge for edge in edges if edge[2] == kind] for kind in (False, True))
    return Lazy(node.graph.neighbour, data), Lazy(node.graph.neighbour, control)


class _Walk:
    """Visits that are found anew each time, and only as far as they are read."""

    def __init__(self, start: Callable[[], Iterator[Visit]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Visit]:
        return self._start()


@dataclass(frozen=True)
class Neighbourhood(Result):
    """`depth` is None where there is no limit."""

    node: str
    direction: str
    execution: int | None
    depth: int | None
    visits: _Walk
    with_ops: bool = field(repr=False)

    def document(self, view: View) -> Document:
        return Document([Tree(self._rows)], self.node)

    def _rows(self) -> Iterator[tuple[int, list[str | Span]]]:
        title = Span(f"{self.direction.capitalize()} of ", Style.STRONG)
        yield 0, [title, node_span(self.node, self.execution), _which(self.execution)]
        is_empty, is_cut = True, False
        for visit in self.visits:
            line = _neighbour_line(visit.neighbour, with_op=self.with_ops)
            if self.depth != 1 and (visit.cut or visit.elsewhere):
                line.append(Span(" ..." if visit.cut else " (unfolded elsewhere)", Style.FAINT))
                is_cut |= visit.cut
            is_empty = False
            yield visit.depth, line
        if is_empty:
            yield 0, [Span("(none)", Style.FAINT)]
        if is_cut:
            yield 0, [Span(f"... goes on beyond depth {self.depth}; -d 0 shows all.", Style.FAINT)]


def _list_neighbours(session: Session, args: Namespace, *, outward: bool) -> Neighbourhood:
    depth = args.depth
    if depth is None:
        depth = session.preferences["graph_recursion_depth"] if args.recursive else 1
    if depth < 0:
        raise TensorstepError("the depth is at least 1, or 0 for no limit")
    node = node_named(session.trace, args.node, args.number, outward=outward)
    visits = _Walk(
        partial(node.walk, Way(outward, args.control, args.through_variables), depth or None)
    )
    direction = "recipients" if outward else "inputs"
    name = session.trace.names.of_node(node.site)
    return Neighbourhood(name, direction, node.execution, depth or None, visits, args.op_type)


def _node_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("node", metavar="NODE", help="a node, or one of its tensors")
    parser.add_argument("-n", "--number", type=int, metavar="I", help="which execution")


def _info_arguments(parser: ArgumentParser) -> None:
    _node_arguments(parser)
    add = partial(parser.add_argument, action="store_true")
    add("-a", "--attributes", help="also show its attributes")
    add("-d", "--dumps", help="also list its recorded tensors")
    add("-t", "--traceback", help="also show the stack that made it")


def _walk_arguments(parser: ArgumentParser) -> None:
    _node_arguments(parser)
    add = parser.add_argument
    add("-c", "--control", action="store_true", help="follow control edges too")
    add("-r", "--recursive", action="store_true", help="go on, as a tree")
    add("-d", "--depth", type=int, metavar="N", help="how far: 20, or as configured; 0 for all")
    add("-v", "--through_variables", action="store_true", help="go on past parameters and buffers")
    add("-t", "--op_type", action="store_true", help="show each op")


def _walk_command(name: str, alias: str, help: str, *, outward: bool) -> Command:
    handler = partial(_list_neighbours, outward=outward)
    return Command(name, handler, help, [alias], _walk_arguments, node_names)


COMMANDS = [
    Command(
        "node_info",
        _node_info,
        "Show an op: where it was made, what it read, and what read it.",
        ["ni"],
        _info_arguments,
        node_names,
    ),
    _walk_command("list_inputs", "li", "List what an op read.", outward=False),
    _walk_command("list_outputs", "lo", "List the ops that read an op's outputs.", outward=True),
]
