"""The screen of a pause: the source line, the op and its operands."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType

from tensorstep.core.capture.record import Op, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.document import Block, Document, Line, Source, Span, Style, Text
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Result, View
from tensorstep.core.model import NON_FINITE, Frame, Site, Stats, Tensor
from tensorstep.core.spans import kinds_text, line_span, node_span, stats_line, tensor_span
from tensorstep.core.statistics import statistics
from tensorstep.core.wording import format_figure, format_index, format_type

_MOST_OPERANDS = 8
_MOST_SUMMARISED = 1 << 22  # elements; a step must not wait for the statistics of a huge tensor


@dataclass(frozen=True)
class Item:
    """An operand or an output. A Python number has no name."""

    name: str | None
    execution: int | None = None
    dtype: str = ""
    shape: tuple[int, ...] | None = None
    view_of: tuple[int, ...] | None = None  # the shape of the named tensor, where it differs
    stats: Stats | None = None
    non_finite: str = ""
    number: float | None = None

    def line(self, label: str, width: int) -> Line:
        head: list[str | Span] = [Span(f"  {label:4}", Style.FAINT)]
        if self.name is None:
            return [*head, str(self.number)]
        form = format_type(self.dtype, self.shape)
        if self.view_of is not None:
            form += f" (a view of {format_index(self.view_of)})"
        head += [tensor_span(self.name, self.execution), " " * (width - len(self.name) + 2), form]
        stats = self.stats or Stats()
        if self.shape is not None and math.prod(self.shape) == 1 and stats.min is not None:
            return [*head, f"  = {format_figure(stats.min, 6)}"]
        if stats.nan is None:
            return [*head, "  ", Span(self.non_finite, Style.ALARM)] if self.non_finite else head
        return [*head, "  ", *stats_line(stats._replace(std=None, zero=None))]


@dataclass(frozen=True)
class Position(Result):
    """`state` is "before" or "after" a live op, "at" a recorded one, or else a phrase."""

    state: str
    step: int
    reasons: Sequence[str] = ()
    name: str | None = None
    op: str | None = None
    scope: str | None = None
    phase: str | None = None
    execution: int | None = None
    file: str | None = None
    line: int | None = None
    operands: Sequence[Item] = ()
    outputs: Sequence[Item] = ()
    more_operands: int = 0
    stack: Sequence[Frame] = ()
    source: Sequence[tuple[int, str]] = field(default=(), repr=False)
    full: bool = field(default=False, repr=False)

    def document(self, view: View) -> Document:
        blocks: list[Block] = [Text([self._headline()])]
        if self.file and self.source:
            blocks.append(Source(self.file, self.source, self.line))
        width = max((len(item.name or "") for item in (*self.operands, *self.outputs)), default=0)
        lines = [item.line("in", width) for item in self.operands]
        if self.more_operands:
            lines.append(Span(f"      and {self.more_operands:,} more", Style.FAINT))
        blocks.append(Text([*lines, *(item.line("out", width) for item in self.outputs)]))
        if self.full and self.stack:
            blocks.append(Text(["", "Stack, innermost last:", *map(_frame_line, self.stack)]))
        return Document(blocks, title=self.name or self.state)

    def _headline(self) -> Line:
        opening = {"before": "Paused before ", "after": "Paused after ", "at": "At "}
        line: list[str | Span]
        if self.name:
            line = [opening[self.state], node_span(self.name)._replace(link=None)]
            line.append(f"  ({self.phase}, step {self.step})")
        else:
            line = [f"{self.state.capitalize()} in step {self.step}"]
        if self.file and self.line:
            line += [" at ", line_span(self.file, self.line)]
        return [*line, *(Span(f"  [{reason}]", Style.STRONG) for reason in self.reasons)]


def position_of(op: Op, run: Run, reasons: Sequence[str]) -> Position:
    site, frame = op.site, op.site.frame
    execution = op.outputs[0].execution if op.outputs else site.executions[0]
    state = "after" if op.outputs else "before"
    return at_site(
        state, site, run.step, execution, reasons, op.operands, op.outputs, _statement(run, frame)
    )


def at_site(
    state: str,
    site: Site,
    step: int,
    execution: int,
    reasons: Sequence[str],
    operands: Sequence[Tensor | float],
    outputs: Sequence[Tensor],
    source: Sequence[tuple[int, str]],
) -> Position:
    file, line = site.frame[:2] if site.frame else (None, None)
    return Position(
        *(state, step, reasons, site.name, site.op, site.scope, site.phase.value, execution),
        file=file,
        line=line,
        operands=[_item(operand) for operand in operands[:_MOST_OPERANDS]],
        outputs=[_item(output) for output in outputs[:_MOST_OPERANDS]],
        more_operands=max(len(operands) - _MOST_OPERANDS, 0),
        stack=site.stack,
        source=source,
    )


def between_ops(
    state: str,
    step: int,
    reasons: Sequence[str] = (),
    run: Run | None = None,
    frame: FrameType | None = None,
) -> Position:
    stack = run.sites.walk(frame, None)[0] if run else ()
    own = next((level for level in reversed(stack) if level.user), None)
    if run is None or own is None:
        return Position(state, step, reasons, stack=stack)
    source = _statement(run, own)
    return Position(state, step, reasons, file=own.file, line=own.line, stack=stack, source=source)


def _statement(run: Run, frame: Frame | None) -> list[tuple[int, str]]:
    if frame is None or not (text := run.sources.text(frame)):
        return []
    return list(enumerate(text.split("\n"), run.sources.statement(frame)[0]))


def _item(tensor: Tensor | float) -> Item:
    if not isinstance(tensor, Tensor):
        return Item(None, number=tensor)
    shape, stats, kinds = tensor.shape, None, 0
    whole = tuple(tensor.record.form[1]) if isinstance(tensor, Value) else shape
    with suppress(TensorstepError):
        kinds = tensor.kinds if whole == shape else 0
        if math.prod(shape or ()) <= _MOST_SUMMARISED:
            stats = statistics(tensor.value()) if isinstance(tensor, Value) else tensor.stats
    bad = kinds_text(kinds) if kinds & NON_FINITE else ""
    view_of = whole if whole != shape else None
    return Item(tensor.name, tensor.execution, tensor.dtype, shape, view_of, stats, bad)


def _frame_line(frame: Frame) -> Line:
    if frame.user:
        return ["  ", line_span(frame.file, frame.line), f" in {frame.function}"]
    return Span(f"  {frame.file}:{frame.line} in {frame.function}", Style.FAINT)
