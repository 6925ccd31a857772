"""`list_sorted_nodes`: the ops of the step in the order in which they run."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorstep.core.capture.run import Run
from tensorstep.core.document import Document, Lazy, Span, Style, Table, Text
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.model import Array, Role, Site
from tensorstep.core.session import Session
from tensorstep.core.spans import line_span, node_span
from tensorstep.plugins.stepper.movers import mover_of
from tensorstep.plugins.stepper.ops import Ops
from tensorstep.plugins.stepper.replay import Replay

_AROUND = 8  # ops on each side of the current one, for a person at a terminal
_LEGEND = "--> here   H value held   U consumed   O overridden   P input   ? as in the last step"


@dataclass(frozen=True)
class Node:
    number: int
    name: str
    op: str
    phase: str
    file: str | None
    line: int | None
    marks: str
    current: bool


@dataclass(frozen=True)
class SortedNodes(Result):
    step: int
    total: int
    nodes: Sequence[Node]

    def document(self, view: View) -> Document:
        shown = len(self.nodes)
        part = f"{shown:,} of {self.total:,} (-l and -u choose)" if shown < self.total else shown
        table = Table(["", "#", "Marks", "Node", "Phase", "Line"], Lazy(_cells, self.nodes), ["#"])
        headline = Text([f"Ops of step {self.step}: {part}"])
        return Document([headline, table, Text([Span(_LEGEND, Style.FAINT)])], "sorted nodes")


def _cells(node: Node) -> list[str | Span]:
    where = line_span(node.file, node.line) if node.file and node.line else ""
    arrow = Span("-->" * node.current, Style.STRONG)
    return [arrow, str(node.number), node.marks, node_span(node.name), node.phase, where]


def _list(session: Session, args: Namespace) -> SortedNodes:
    mover, run = mover_of(session), session.run
    ops = mover.ops if isinstance(mover, Replay) else Ops(session.trace)
    cursor = mover.cursor if isinstance(mover, Replay) else None
    if cursor is not None:
        step = int(ops.steps[cursor])
    elif run and not run.finished:
        step = run.step
    else:
        step = int(ops.steps[-1]) if len(ops) else 0
    made = ops.stops[ops.steps[ops.stops] == step] if len(ops) else np.zeros(0, int)
    coming = _coming(run, ops, made) if run and not isinstance(mover, Replay) else []
    here = len(made) - (not coming or coming[0][1] == "?")
    if cursor is not None:
        here = int(np.searchsorted(made, cursor, "right")) - 1
    marks = _Marks(ops, run, None if cursor is None else ops.ends[cursor])

    def node(number: int) -> Node:
        index = number - len(made)
        site, text = coming[index] if index >= 0 else (ops.site(made[number]), marks(made[number]))
        file, line = site.frame[:2] if site.frame else (None, None)
        return Node(number, site.name, site.op, site.phase, file, line, text, number == here)

    total = len(made) + len(coming)
    return SortedNodes(step, total, Lazy(node, _bounds(args, total, here, session.interactive)))


def _coming(run: Run, ops: Ops, made: Array) -> list[tuple[Site, str]]:
    """The op that is about to run, and those that followed it in the last step."""
    if run.finished or run.paused is None or (op := run.paused.op) is None:
        return []
    last = (
        [ops.site(n) for n in ops.stops[ops.steps[ops.stops] == run.step - 1]] if len(ops) else []
    )
    earlier = sum(ops.site(n).name == op.site.name for n in made) - bool(op.outputs)
    places = [index for index, site in enumerate(last) if site.name == op.site.name]
    expected = last[places[earlier] + 1 :] if 0 <= earlier < len(places) else []
    return [(op.site, "")] * (not op.outputs) + [(site, "?") for site in expected]


def _bounds(args: Namespace, total: int, here: int, interactive: bool) -> range:
    lower, upper = args.lower_bound, args.upper_bound
    if lower is None and upper is None and interactive and total > 2 * _AROUND + 1:
        lower, upper = max(here - _AROUND, 0), here + _AROUND + 1
    if not (chosen := range(total)[lower:upper]) and total:
        raise TensorstepError(f"the bounds hold no op; the step has ops 0 to {total - 1}")
    return chosen


class _Marks:
    def __init__(self, ops: Ops, run: Run | None, end: int | None) -> None:
        columns = ops.trace.columns
        self._ops = ops
        self._read = np.zeros(columns.count, bool)
        counts = columns["input_count"][:end]
        computing = ~ops.trace.rows_where(lambda site: site.role is Role.VARIABLE)[:end]
        self._read[columns["inputs"][: counts.sum()][np.repeat(computing, counts)]] = True
        replaced = (record for record in run.window if record.id in run.replaced) if run else ()
        self._replaced = {(record.site.name, record.execution) for record in replaced}

    def __call__(self, op: int) -> str:
        outputs = self._ops.outputs(op)
        marks = {
            "H": any(tensor.has_value for tensor in outputs),
            "U": self._read[outputs.rows].any(),
            "O": (outputs[0].site.name, outputs[0].execution) in self._replaced,
            "P": outputs[0].site.role is Role.ENTER,
        }
        return "".join(mark for mark, holds in marks.items() if holds)


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-l", "--lower_bound", type=int, metavar="N", help="from this op")
    parser.add_argument("-u", "--upper_bound", type=int, metavar="N", help="up to, but without, it")


COMMANDS = [
    Command("list_sorted_nodes", _list, "List the ops of the step in order.", ["lsn"], _arguments)
]
