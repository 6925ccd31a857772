"""The commands that set, list, disable and delete breakpoints."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tensorstep.core.capture.watch import Watch
from tensorstep.core.document import Block, Document, Span, Style, Table, Text
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.manual import node_names
from tensorstep.core.session import Session
from tensorstep.plugins.stepper.breakpoints import Breakpoint
from tensorstep.plugins.stepper.movers import breakpoints_of, replay_of, with_file
from tensorstep.plugins.stepper.spec import SPEC_HELP

_HELP = f"""Set a breakpoint, or list them.

It pauses before its op; with a condition, after it. A line, module, step or phase pauses once each
time that it is entered.
{SPEC_HELP}"""


@dataclass(frozen=True)
class Row:
    number: int
    spec: str
    enabled: bool
    temporary: bool
    hits: int | None


@dataclass(frozen=True)
class BreakpointList(Result):
    breakpoints: Sequence[Row]
    note: str | None = None

    def document(self, view: View) -> Document:
        rows = [
            [
                str(row.number),
                "disabled" if not row.enabled else "once" if row.temporary else "enabled",
                "" if row.hits is None else f"{row.hits:,}",
                Span(row.spec, Style.NAME if row.enabled else Style.FAINT),
            ]
            for row in self.breakpoints
        ]
        table = Table(["Breakpoint", "State", "Hits", "Where"], rows, ["Breakpoint", "Hits"])
        blocks: list[Block] = [table if rows else Text(["There are no breakpoints."])]
        return Document([*blocks, Text([self.note] if self.note else [])], "breakpoints")


def _break(session: Session, args: Namespace) -> BreakpointList:
    if args.spec is None:
        return _list(session)
    watch = Breakpoint(with_file(session, args.spec), after=args.after, temporary=args.temporary)
    watch.spec.test(session)
    if run := session.run:
        run.add(watch)
        return _list(session)
    breakpoints_of(session).add(watch)
    ops = replay_of(session).ops
    last = int(ops.steps.max(initial=0))
    if watch.spec.steps.start <= last and any(map(watch.spec.matches, ops.trace.sites)):
        return _list(session)
    return _list(
        session, f"{watch.name!r} matches no op: {watch.why_unmatched(ops.trace.sites, last)}"
    )


def _list(session: Session, note: str | None = None) -> BreakpointList:
    return BreakpointList([_row(*pair) for pair in breakpoints_of(session).numbered.items()], note)


def _row(number: int, watch: Watch) -> Row:
    if isinstance(watch, Breakpoint):
        return Row(number, watch.name, watch.enabled, watch.temporary, watch.hits)
    pattern = f" on {watch.tensors!r}" if isinstance(watch.tensors, str) else ""
    return Row(number, watch.name + pattern, watch.enabled, False, None)


def _switch(session: Session, args: Namespace, *, on: bool) -> BreakpointList:
    breakpoints = breakpoints_of(session)
    for number in breakpoints.chosen(args.numbers):
        breakpoints.numbered[number].enabled = on
    if session.run:
        session.run.refresh()
    return _list(session)


def _delete(session: Session, args: Namespace) -> BreakpointList:
    breakpoints = breakpoints_of(session)
    for number in breakpoints.chosen(args.numbers):
        breakpoints.discard(breakpoints.numbered[number])
    return _list(session)


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("spec", nargs="?", metavar="SPEC", help="where to pause")
    parser.add_argument("-t", "--temporary", action="store_true", help="delete it at its first hit")
    parser.add_argument("-a", "--after", action="store_true", help="pause once the op has run")


def _numbers(parser: ArgumentParser) -> None:
    parser.add_argument("numbers", nargs="*", type=int, metavar="N", help="by default, all")


COMMANDS = [
    Command("break", _break, _HELP, ["b"], _arguments, node_names, rest="spec"),
    Command("breakpoints", lambda session, args: _list(session), "List the breakpoints.", ["lb"]),
    Command("disable", partial(_switch, on=False), "Switch breakpoints off.", (), _numbers),
    Command("enable", partial(_switch, on=True), "Switch breakpoints on again.", (), _numbers),
    Command("delete", _delete, "Delete breakpoints.", ["clear"], _numbers),
]
