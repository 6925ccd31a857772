"""`where` and `list`."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, replace

from tensorstep.core.document import Document, Source
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.session import Session
from tensorstep.plugins.stepper.movers import mover_of
from tensorstep.plugins.stepper.position import Position

_AROUND = 5  # lines on each side of the current one


@dataclass(frozen=True)
class Excerpt(Result):
    file: str
    line: int
    lines: list[tuple[int, str]]

    def document(self, view: View) -> Document:
        return Document([Source(self.file, self.lines, self.line)], self.file)


def _where(session: Session, args: Namespace) -> Position:
    position = mover_of(session).position()
    return position if args.brief else replace(position, full=True)


def _list(session: Session, args: Namespace) -> Excerpt:
    here = mover_of(session).position()
    if not (here.file and here.line and (lines := session.trace.source.get(here.file))):
        raise TensorstepError("there is no current source line; `ls` lists the files")
    near = [row for row in sorted(lines.items()) if abs(row[0] - here.line) <= _AROUND]
    return Excerpt(here.file, here.line, near)


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-b", "--brief", action="store_true", help="leave out the stack")


COMMANDS = [
    Command("where", _where, "Show the op, its line, operands and stack.", ["w", "bt"], _arguments),
    Command("list", _list, "Show the source around the current line.", ["l"]),
]
