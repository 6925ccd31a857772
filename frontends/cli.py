"""The command line. It imports what a subcommand needs only once that is chosen."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tensorstep.core.errors import MISUSE, TensorstepError, describe
from tensorstep.core.extensions import RunOption, Subcommand
from tensorstep.core.registry import Registry, notice
from tensorstep.core.session import Session, on_terminal


def main(argv: Sequence[str] | None = None) -> int:
    try:
        registry = Registry()
        parser = _parser(registry)
        args = parser.parse_args(argv)
        if args.subcommand is None:
            parser.print_help()
            return MISUSE
        return int(args.subcommand.handler(registry, args))
    except TensorstepError as error:
        notice(describe(error))
        return MISUSE
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TensorstepError(f"{message} (see `{self.prog} --help`)")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print("tensorstep", version("tensorstep"))
        parser.exit()


def _parser(registry: Registry) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tensorstep",
        description="A debugger for tensor programs.",
        epilog="Start with: tensorstep run train.py",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.set_defaults(subcommand=None)
    choices = parser.add_subparsers(metavar="COMMAND")
    added = registry.collect("tensorstep_cli", Subcommand | RunOption)
    subcommands = [*_BUILT_IN, *(item for item in added if isinstance(item, Subcommand))]
    for name, command in registry.by_name("subcommand", subcommands).items():
        sub = choices.add_parser(name, help=command.help, description=command.help)
        sub.allow_abbrev = False
        sub.set_defaults(subcommand=command)
        options: list[Any] = [o for o in added if name == "run" and isinstance(o, RunOption)]
        sub.set_defaults(run_options=options)
        item: Subcommand | RunOption
        for item in [command, *options]:
            try:
                if item.arguments:
                    item.arguments(sub)
            except Exception as error:
                registry.report(f"{item.name} of {registry.owner(item)} failed: {describe(error)}")
    return parser


def choose_frontend(registry: Registry, args: argparse.Namespace) -> Callable[[Session], object]:
    full_screen = "tui" in registry.frontends and on_terminal() and not args.commands
    return registry.frontend(args.ui or ("tui" if full_screen else "plain"))


def _session_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ui", metavar="NAME", help="the frontend: plain, json, or a plugin's")
    parser.add_argument(
        "-c",
        dest="commands",
        action="append",
        metavar="COMMAND",
        help="run a debugger command in place of the prompt; repeatable",
    )


def _run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS]"
    add = parser.add_argument
    add("program", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]", help="as for python")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as for python -m")
    _session_arguments(parser)
    add("--json", type=Path, metavar="FILE", help="also write the outcome as JSON")
    add("--keep-going", action="store_true", help="report harm and let the program finish")
    add("-o", dest="output", type=Path, metavar="PATH", help="write a trace")
    add("--record", choices=("stats", "values"), help="what the trace holds (default: stats)")
    add("--watch", metavar="RE", help="record only tensors whose names match")
    add("--exclude", metavar="RE", help="do not record tensors whose names match")
    add("--force", action="store_true", help="overwrite existing output files")
    add("--embed-source", action="store_true", help="store whole source files in the trace")
    add(
        "--disk-budget",
        type=_size,
        metavar="SIZE",
        help="stop recording values after this much (default: 10G, or half the free space)",
    )


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*) ?(|K|M|G|T)(I?B)?", text.strip().upper())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 2G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def _run(registry: Registry, args: argparse.Namespace) -> int:
    from tensorstep.frontends.running import run_program

    for option in args.run_options:
        if option.check:
            option.check(registry, args)
    return run_program(registry, args, choose_frontend(registry, args))


def _open_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", type=Path, metavar="PATH", help="a .tstep file, or a tfdbg dump")
    _session_arguments(parser)
    add = parser.add_argument_group("as for tfdbg's offline analyzer").add_argument
    add("--dump_dir", type=Path, metavar="PATH", help="the same as PATH")
    add("--ui_type", dest="ui", type=_ui_type, metavar="NAME", help="curses (tui) or readline")
    add(
        "--validate_graph",
        nargs="?",
        metavar="BOOL",
        help="accepted; a dump that does not fit its graph is always reported, and still opens",
    )


def _ui_type(name: str) -> str:
    return {"curses": "tui", "readline": "plain"}.get(name, name)


def _open(registry: Registry, args: argparse.Namespace) -> int:
    from tensorstep.core.trace.opening import open_trace

    if (args.path is None) == (args.dump_dir is None):
        raise TensorstepError("open what? Give one path (see `tensorstep open --help`)")
    frontend = choose_frontend(registry, args)
    trace = open_trace(args.path or args.dump_dir, registry)
    session = Session(registry, trace, script=args.commands)
    for warning in session.trace.warnings:
        notice(warning)
    session.opening = ["lt"]
    session.interact(frontend)
    return MISUSE if session.failed else 0


def _plugins(registry: Registry, args: argparse.Namespace) -> int:
    from tensorstep.frontends.inventory import inventory
    from tensorstep.frontends.terminal import print_document

    print_document(inventory(registry), sys.stdout)
    return 0


_BUILT_IN = (
    Subcommand(
        "run",
        _run,
        "Run a program, and name the op and line of a harmful NaN or Inf.",
        _run_arguments,
    ),
    Subcommand("open", _open, "Open a recorded trace in the debugger.", _open_arguments),
    Subcommand("plugins", _plugins, "List what is installed, and what failed to load."),
)
