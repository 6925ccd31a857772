"""`where`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from tensorstep.core.extensions import Command
from tensorstep.core.session import Session
from tensorstep.plugins.stepper.movers import mover_of
from tensorstep.plugins.stepper.position import Position


def _where(session: Session, args: Namespace) -> Position:
    position = mover_of(session).position()
    return position if args.brief else replace(position, full=True)


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-b", "--brief", action="store_true", help="leave out the stack")


COMMANDS = [
    Command("where", _where, "Show the op, its line, operands and stack.", ["w", "bt"], _arguments)
]
