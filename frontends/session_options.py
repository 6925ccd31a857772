"""`--ui` and `-c`: where a subcommand's debugger commands come from, and who shows them."""

import argparse
from collections.abc import Callable

from tensorstep.core.errors import TensorstepError
from tensorstep.core.project import read_project
from tensorstep.core.registry import Registry
from tensorstep.core.session import Session, on_terminal


def choose_frontend(registry: Registry, args: argparse.Namespace) -> Callable[[Session], object]:
    full_screen = "tui" in registry.frontends and on_terminal() and not args.commands
    project = read_project()
    if args.ui or project.ui in (None, "tui"):  # "tui" is the default wherever it can work
        return registry.frontend(args.ui or ("tui" if full_screen else "plain"))
    try:
        return registry.frontend(str(project.ui))
    except TensorstepError as error:
        raise TensorstepError(f"ui in {project.path}: {error}") from None


def add_session_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ui", metavar="NAME", help="the frontend: tui, plain, json, or a plugin's"
    )
    parser.add_argument(
        "-c",
        dest="commands",
        action="append",
        metavar="COMMAND",
        help="run a debugger command in place of the prompt; repeatable",
    )
