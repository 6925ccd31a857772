"""Documents as HTML, and the report."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tensorstep.core.extensions import Command, Subcommand
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.registry import Registry
    from tensorstep.core.session import Session

_HELP = "Write one HTML page about a run, or a pair of runs, to share."


@hookimpl
def tensorstep_cli() -> list[Subcommand]:
    return [Subcommand("report", _report_on_path, _HELP, _path_arguments)]


@hookimpl
def tensorstep_commands() -> list[Command]:
    return [Command("report", _report_on_session, _HELP, arguments=_arguments)]


def _path_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a .tstep file or a tfdbg dump")
    parser.add_argument(
        "other", nargs="?", type=Path, metavar="OTHER", help="a second trace, to compare with"
    )
    _arguments(parser)


def _arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", dest="output", default="report.html", metavar="FILE", help="default: report.html")
    add("--force", action="store_true", help="overwrite an existing file")


def _report_on_path(registry: Registry, args: Namespace) -> int:
    from tensorstep.frontends.html.saving import report_on_path

    return report_on_path(registry, args)


def _report_on_session(session: Session, args: Namespace) -> str:
    from tensorstep.frontends.html.saving import report_on_session

    return report_on_session(session, args)
