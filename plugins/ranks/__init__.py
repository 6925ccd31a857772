"""Distributed jobs: each process learns its rank, and gets a trace file of its own."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tensorstep.core.extensions import RunOption
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run
    from tensorstep.core.registry import Registry


@hookimpl
def tensorstep_cli() -> list[RunOption]:
    return [RunOption("--rank", _arguments, _check)]


@hookimpl
def tensorstep_insert_watches(run: Run) -> None:
    from tensorstep.plugins.ranks.joining import join

    join(run)


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--rank",
        type=int,
        metavar="N",
        help="under torchrun, the one process that pauses and opens the debugger",
    )


def _check(registry: Registry, args: Namespace) -> None:
    from tensorstep.plugins.ranks.joining import leave_pauses_to_one_rank

    leave_pauses_to_one_rank(args)
