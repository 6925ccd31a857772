"""The stepper: breakpoints, stepping in a live program or a trace, injection, and taps."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tensorstep.core.extensions import Command, RunOption
from tensorstep.core.hookspecs import hookimpl
from tensorstep.core.session import Session

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.watch import Watch
    from tensorstep.core.registry import Registry


@hookimpl
def tensorstep_cli() -> list[RunOption]:
    return [RunOption("--step", _arguments, _check)]


@hookimpl
def tensorstep_insert_watches(run: Run) -> list[Watch]:
    from tensorstep.plugins.stepper.breakpoints import Breakpoint
    from tensorstep.plugins.stepper.live import Live

    specs = getattr(run.settings.options, "breakpoints", None) or ()
    return [*map(Breakpoint, specs), Live(run).watch]


@hookimpl
def tensorstep_run_start(run: Run) -> None:
    from tensorstep.plugins.stepper.live import live_of

    live_of(run).start(stepping=getattr(run.settings.options, "step", False))


@hookimpl
def tensorstep_commands() -> list[Command]:
    from tensorstep.plugins.stepper import breaking, injecting, moving, sorted_nodes, where

    modules = (moving, breaking, where, sorted_nodes, injecting)
    return [command for module in modules for command in module.COMMANDS]


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--step", action="store_true", help="pause before the first op")
    parser.add_argument(
        "--break",
        dest="breakpoints",
        action="append",
        metavar="SPEC",
        help="pause at head/linear, model.py:23, op=sqrt, step=40 or 'loss if max > 9'; repeatable",
    )


def _check(registry: Registry, args: Namespace) -> None:
    for text in args.breakpoints or ():
        from tensorstep.plugins.stepper.spec import Spec

        Spec(text).test(Session(registry))
