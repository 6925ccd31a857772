"""`path`."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from tensorstep.core.document import Document, Line, Span, Style, Text
from tensorstep.core.errors import NotRecordedError, TensorstepError
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.grammar import quote
from tensorstep.core.manual import tensor_names
from tensorstep.core.model import NON_FINITE, UNCHECKED, Array
from tensorstep.core.pictures import PathGraph, PathNode
from tensorstep.core.progress import counting
from tensorstep.core.session import Session
from tensorstep.core.spans import kinds_text, line_span, non_finite_counts, tensor_span
from tensorstep.core.trace.graph import operands_in
from tensorstep.core.trace.trace import Tensors, Trace, TraceTensor
from tensorstep.core.verdict import Verdict

_HELP = """Draw the path from the culprit to the harm, or to a tensor that is not finite.

Of several paths through non-finite tensors, it is a shortest one."""
_ENDS = 4  # tensors shown at each end of a long path
_MOST_OPERANDS = 4


@dataclass(frozen=True)
class Path(Result):
    """`tensors` begin with the culprit. `arrives` is false where the trace's edges end early."""

    headline: str
    tensors: Tensors
    arrives: bool
    whole: bool = field(repr=False)

    def document(self, view: View) -> Document:
        count = len(self.tensors)
        is_cut = count > 2 * _ENDS + 1 and not self.whole
        shown = [*range(_ENDS), *range(count - _ENDS, count)] if is_cut else range(count)
        tensors = [self.tensors[number] for number in shown]
        nodes = [_node(tensors[0]), *(_node(now, before) for before, now in pairwise(tensors))]
        inputs = self.tensors[0].inputs[:_MOST_OPERANDS]
        operands = [*map(_link, inputs)]
        nodes[0] = nodes[0]._replace(note="born here", operands=operands)
        notes: list[Line] = []
        if is_cut:
            nodes[_ENDS] = nodes[_ENDS]._replace(skipped=count - 2 * _ENDS)
            notes.append(Span("-a shows every op.", Style.FAINT))
        if not self.arrives:
            notes.append(Span("The trace does not hold the edges from here on.", Style.FAINT))
        heading = Text([Span(self.headline, Style.ALARM), ""])
        return Document([heading, PathGraph(nodes), Text(notes)], "path", alarm=True)


def _link(tensor: TraceTensor) -> Span:
    return tensor_span(tensor.trace.names.full_name(tensor.row), tensor.execution)


def _node(tensor: TraceTensor, before: TraceTensor | None = None) -> PathNode:
    frame = tensor.site.frame
    health = non_finite_counts(tensor.trace.columns.stats_at(tensor.row)) or kinds_text(
        tensor.kinds
    )
    where = line_span(frame.file, frame.line) if frame else None
    note = f"in step {tensor.step}" if before and before.step != tensor.step else ""
    return PathNode(_link(tensor), where, health, note)


def _path(session: Session, args: Namespace) -> Path:
    trace = session.trace
    end = None
    if args.name is not None:
        executions = trace.executions(args.name)
        if args.number is not None:
            tensor = executions.execution(args.number)
        else:
            spoilt = (tensor for tensor in executions if tensor.kinds & NON_FINITE)
            tensor = executions.latest() if trace.stopped else next(spoilt, executions[-1])
        args.number, end = tensor.execution, tensor.row
    explanation = _explanation(session, args)
    verdict: Verdict | None = explanation.verdict
    if verdict is None or verdict.culprit is None:
        cause = f"{args.name} holds no NaN or Inf" if args.name else "`why` names no culprit"
        raise TensorstepError(f"there is no path: {cause}")
    culprit = trace.at(place := verdict.culprit)
    if culprit and end is not None and trace.outcome and trace.named_by_device:
        file = TraceTensor(trace, end).site.device  # no edge leads from one file to another
        culprit = trace.executions(f"{file}:{place.tensor}").execution(place.execution)
    if culprit is None:
        raise NotRecordedError(f"{place.tensor} is no longer in memory; `-o FILE` keeps it")
    parents = _descendants(trace, culprit.row, verdict.step)
    reached = parents >= 0
    arrivals = np.flatnonzero(reached & _harmed(trace, verdict)) if end is None else [end]
    arrives = bool(len(arrivals) and reached[arrivals[-1]])
    rows, before = [int((arrivals if arrives else np.flatnonzero(reached))[-1])], parents.data
    while rows[-1] != culprit.row:
        rows.append(before[rows[-1]])
    return Path(verdict.headline, Tensors(trace, np.array(rows[::-1])), arrives, args.all)


def _explanation(session: Session, args: Namespace) -> Any:
    """Blame is another plugin, and so is asked as the user would ask it."""
    execution = "" if args.number is None else f" -n {args.number}"
    response = session.execute(f"why{execution}" + (f" -- {quote(args.name)}" if args.name else ""))
    if response.error is not None:
        raise TensorstepError(response.error)
    return response.result


def _descendants(trace: Trace, source: int, last_step: int) -> Array:
    """For each non-finite row that a row led to, the one before it on a shortest path; else -1."""
    columns = trace.columns
    suspects = (columns["kinds"] & (NON_FINITE | UNCHECKED) != 0) & (columns["step"] <= last_step)
    suspects[: source + 1] = False
    found, steps = np.full((2, columns.count), -1)
    found[source], steps[source] = source, 0
    # The items of a memoryview cost a fraction of an array's.
    parents, depths, kinds = found.data, steps.data, columns["kinds"].data
    starts, inputs = operands_in(columns)
    rows = np.flatnonzero(suspects).data
    for row in counting(rows, "tensors", len(rows)):
        parent, least = -1, columns.count
        for before in inputs[starts[row] : starts[row + 1]]:
            if 0 <= depths[before] < least:
                parent, least = before, depths[before]
        if parent >= 0 and (kinds[row] < UNCHECKED or TraceTensor(trace, row).kinds):
            parents[row], depths[row] = parent, least + 1
    return np.asarray(found)


def _harmed(trace: Trace, verdict: Verdict) -> Array:
    """True for each row that may be the harm: a verdict names only the op at its path's end."""
    last = verdict.path[-1] if verdict.path else ""
    return trace.rows_where(lambda site: last in (site.op, site.op.partition(".")[0], site.name))


def _arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="end at this tensor in place of the harm")
    add("-n", "--number", type=int, metavar="I", help="which execution")
    add("-a", "--all", action="store_true", help="show every op")


PATH = Command("path", _path, _HELP, (), _arguments, tensor_names)
