"""Checking at native speed: `ts.guard`, and `run --fast`, `--from-step` and `--every`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from typing import TYPE_CHECKING

from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import RunOption
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.watch import Watch
    from tensorstep.core.document import Document
    from tensorstep.core.extensions import View
    from tensorstep.core.registry import Registry

_NEED_OPS = {
    "step": "--step",
    "breakpoints": "--break",
    "tensor_filter": "-f",
    "record": "--record",
}


@hookimpl
def tensorstep_cli() -> list[RunOption]:
    return [RunOption("--fast", _arguments, _check)]


@hookimpl
def tensorstep_insert_watches(run: Run) -> list[Watch]:
    options = run.settings.options
    first = getattr(options, "from_step", None)
    every = getattr(options, "every", None) or run.settings.every
    fast = getattr(options, "fast", False) and first is None and every == 1
    if not (fast or first or every > 1):
        return []
    from tensorstep.plugins.guard.schedule import Schedule

    run.settings.every = every
    return [Schedule(run, None if fast else first or 0, every).watch]


@hookimpl
def tensorstep_render(result: object, view: View) -> Document | None:
    if type(result).__name__ not in ("Verdict", "Outcome"):
        return None
    from tensorstep.plugins.guard.screens import render

    return render(result, view)


def _arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--fast", action="store_true", help="check only updates, at native speed; names the step")
    add(
        "--from-step",
        type=partial(_number, least=0),
        metavar="N",
        help="run as --fast does until step N, and trace from there",
    )
    add(
        "--every",
        type=partial(_number, least=1),
        metavar="N",
        help="trace every Nth step, and check the others as --fast does",
    )


def _number(text: str, least: int) -> int:
    if not text.isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
    return int(text)


def _check(registry: Registry, args: Namespace) -> None:
    args.typed = sys.argv.copy()  # the program is about to get its own
    if args.fast and args.from_step is None and args.every is None:
        for name, option in _NEED_OPS.items():
            if getattr(args, name, None) and (name != "record" or option in args.typed):
                raise TensorstepError(
                    f"--fast traces no op, and {option} needs them; use --from-step N or --every N"
                )
