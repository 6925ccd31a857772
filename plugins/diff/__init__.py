"""The first op where two runs part."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tensorstep.core.extensions import Command, Subcommand
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.registry import Registry
    from tensorstep.core.session import Session

_HELP = """Compare with another trace, and name the first op where the two runs part.

The runs need share no names: one may be a port, an export or a cast of the other. Afterwards `pt`
shows each tensor beside its partner. Without a trace, it is the one that was given last."""


@hookimpl
def tensorstep_cli() -> list[Subcommand]:
    return [
        Subcommand("diff", _on_paths, "Name the first op where two runs part.", _path_arguments)
    ]


@hookimpl
def tensorstep_commands() -> list[Command]:
    return [Command("diff", _in_session, _HELP, arguments=_session_arguments)]


def _path_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help="a .tstep file, a folder of them, or a dump")
    add("b", metavar="B", nargs="?", help="another; it may be left out with two ranks")
    _options(parser)
    add("--json", type=Path, metavar="FILE", help="also write the outcome as JSON")
    add("--force", action="store_true", help="overwrite that file, whatever it holds")
    add("--ui", metavar="NAME", help="the frontend: plain, json, tui, or a plugin's")
    add(
        "-c",
        dest="commands",
        action="append",
        metavar="COMMAND",
        help="then run a debugger command; repeatable",
    )


def _session_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "other", metavar="TRACE", nargs="?", help="a .tstep file, a folder or a dump"
    )
    _options(parser)


def _options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--rtol", type=float, metavar="R", help="allow this relative error, in place of rounding")
    add("--atol", type=float, metavar="A", help="allow this absolute error, in place of rounding")
    add("--exact", action="store_true", help="allow no error, to find nondeterminism")
    add("--rank", type=_ranks, metavar="N[,M]", help="compare only rank N, or rank N with rank M")


def _ranks(text: str) -> int | tuple[int, int]:
    first, comma, second = text.partition(",")
    try:
        return (int(first), int(second)) if comma else int(first)
    except ValueError:
        raise ArgumentTypeError(f"give a rank or two, as in 1 or 0,1, not {text!r}") from None


def _on_paths(registry: Registry, args: Namespace) -> int:
    from tensorstep.plugins.diff.command import on_paths

    return on_paths(registry, args)


def _in_session(session: Session, args: Namespace) -> object:
    from tensorstep.plugins.diff.command import in_session

    return in_session(session, args)
