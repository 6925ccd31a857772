"""`tensorstep open`."""

import argparse
import io
import sys
from contextlib import suppress
from pathlib import Path

from tensorstep.core.errors import MISUSE, TensorstepError
from tensorstep.core.extensions import Subcommand
from tensorstep.core.faults import notice
from tensorstep.core.registry import Registry
from tensorstep.core.session import Session
from tensorstep.frontends.session_options import add_session_options, choose_frontend


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path",
        nargs="?",
        type=Path,
        metavar="PATH",
        help="a .tstep file, a folder of them, or a dump",
    )
    add("other", nargs="?", type=Path, metavar="OTHER", help="a second trace, to compare with")
    add_session_options(parser)
    add = parser.add_argument_group("as for tfdbg's offline analyzer").add_argument
    add("--dump_dir", type=Path, metavar="PATH", help="the same as PATH")
    add("--ui_type", dest="ui", type=_ui_type, metavar="NAME", help="curses (tui) or readline")
    add(
        "--validate_graph",
        "--log_usage",
        nargs="?",
        metavar="BOOL",
        help="accepted and ignored: a dump is always checked against its graph; nothing is logged",
    )


def _ui_type(name: str) -> str:
    return {"curses": "tui", "readline": "plain"}.get(name, name)


def _open(registry: Registry, args: argparse.Namespace) -> int:
    from tensorstep.core.trace.opening import open_trace
    from tensorstep.frontends.terminal import showing_progress

    if (args.validate_graph or "true").lower() not in ("true", "false", "1", "0"):
        args.path = args.path or Path(args.validate_graph)  # the bare flag came before the path
    if (args.path is None) == (args.dump_dir is None):
        raise TensorstepError("open what? Give one path (see `tensorstep open --help`)")
    frontend = choose_frontend(registry, args)
    with showing_progress(f"opening {(path := args.path or args.dump_dir)}"):
        trace = open_trace(path, registry)
    if "program" not in trace.info:
        trace.info["opened"] = path.absolute().name
    session = Session(registry, trace, script=args.commands)
    for warning in session.trace.warnings:
        notice(warning)
    if isinstance(sys.stdin, io.TextIOWrapper) and not (sys.stdin.closed or sys.stdin.isatty()):
        with suppress(io.UnsupportedOperation):  # a caller of main has read from it
            sys.stdin.reconfigure(encoding="utf-8", errors=sys.stdin.errors, newline=None)
    is_judged_job = "ranks" in trace.info and trace.outcome and trace.outcome.verdict
    session.opening = ["why" if is_judged_job else "lt"]  # `lt` would load every rank
    if args.other is not None:
        trace.info["opened"] = str(path)  # what the comparison calls it
        with showing_progress(f"comparing with {args.other}"):
            session.compare_with(args.other)
        session.opening = ["diff"]
    session.interact(frontend)
    return MISUSE if session.failed else 0


OPEN = Subcommand("open", _open, "Open a recorded trace, or two, in the debugger.", _arguments)
