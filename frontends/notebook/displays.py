"""The Document of each object that a notebook shows, made by the debugger's own commands."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorstep.core.capture.run import Run
from tensorstep.core.display import Displayable
from tensorstep.core.document import Block, Document, Lazy, Span, Style, Text
from tensorstep.core.model import Tensor
from tensorstep.core.registry import Registry
from tensorstep.core.session import Session
from tensorstep.core.spans import kinds_text
from tensorstep.core.trace.columns import Columns
from tensorstep.core.trace.trace import Tensors, Trace, TraceTensor
from tensorstep.core.verdict import HarmError, Verdict
from tensorstep.core.wording import counted, format_type
from tensorstep.frontends.html.portraits import (
    command_on,
    picture_of,
    printing,
    table_in,
    without_headline,
)
from tensorstep.frontends.notebook.screens import Screen

_SHOWN = (Trace, Tensors, Tensor, Verdict, HarmError, Run, Displayable)
_GAP = Text([""])


class Displays:
    """`session` is the one that commands go to: of what was watched, opened or shown last."""

    def __init__(self) -> None:
        self.session: Session | None = None
        # Weak, since a paused program ends once nothing refers to it.
        self.program: Callable[[], Displayable | None] = lambda: None

    def register(self, formatter: Any) -> None:
        for kind in _SHOWN:
            formatter.for_type(kind, self._bundle)

    def turn_to(self, subject: object) -> Session | None:
        """The session of a trace or a run, which now gets the commands. None for anything else."""
        match subject:
            case Trace():
                session: Session | None = _session_on(subject)
            case Run():
                session = subject.session
            case Displayable():
                session = subject.display_session()
            case _:
                return None
        if session:
            self.session = session
            self.program = (
                weakref.ref(subject) if isinstance(subject, Displayable) else lambda: None
            )
        return session

    def _bundle(self, subject: object) -> dict[str, str]:
        screen = Screen(self.document(subject))
        return {"text/html": screen.html, "text/plain": screen.text}

    def document(self, subject: Any) -> Document:
        session = self.turn_to(subject)
        match subject:
            case Trace() if session:
                return _overview(session)
            case Run():
                return subject.session.execute("why").document
            case Displayable():
                return subject.display()
            case Tensors():
                return _listed(subject)
            case TraceTensor():
                return _recorded(subject)
            case Tensor():
                return _known(subject)
        verdict = subject.verdict if isinstance(subject, HarmError) else subject
        return _session_on(Trace([], [], Columns.of(0, {}), lambda *_: np.empty(0))).render(verdict)


def _overview(session: Session) -> Document:
    why, summary = (session.execute(line).document for line in ("why", "summary"))
    outcome = session.trace.outcome
    summary = without_headline(summary, outcome.verdict if outcome else None)
    return Document([*why.blocks, _GAP, *summary.blocks], alarm=why.alarm)


def _listed(tensors: Tensors) -> Document:
    """Their rows of `lt`, which has none for a tensor that is kept only for its edges."""
    trace = tensors.trace
    rows = tensors.rows[trace.columns["listed"][tensors.rows]]
    heading = counted(len(tensors), "tensor")
    if unlisted := len(tensors) - len(rows):
        heading += f", of which {unlisted:,} not recorded"
    blocks: list[Block] = [Text([Span(heading, Style.STRONG)])]
    if len(rows) and (table := table_in(_session_on(trace).execute("lt").document)):
        places = np.searchsorted(trace.tensors.rows, rows).tolist()
        blocks.append(replace(table, rows=Lazy(table.rows.__getitem__, places)))
    return Document(blocks)


def _recorded(tensor: TraceTensor) -> Document:
    session = _session_on(tensor.trace)
    printed = session.execute(command_on(printing(tensor), tensor))
    document = printed.document
    if printed.error:
        return Document([*_known(tensor).blocks, Text([Span(printed.error, Style.FAINT)])])
    return Document([*document.blocks[:1], *picture_of(session, tensor), *document.blocks[1:]])


def _known(tensor: Tensor) -> Document:
    """What needs no value."""
    form = f"  {format_type(tensor.dtype, tensor.shape)}  step {tensor.step}  "
    health = Span(kinds_text(tensor.kinds), Style.ALARM)
    return Document([Text([[Span(tensor.name, Style.STRONG), form, health]])])


def _session_on(trace: Trace) -> Session:
    return Session(trace.registry or Registry(), trace)
