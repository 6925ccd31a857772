"""The options that `tensorstep run` and a notebook's `%%tensorstep` share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import RunOption, Subcommand
from tensorstep.core.faults import explain
from tensorstep.core.project import read_project, read_size
from tensorstep.core.registry import Registry

if TYPE_CHECKING:
    from tensorstep.core.capture.settings import Settings


def add_watching_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--keep-going", action="store_true", help="report harm and let the program finish")
    add("-o", dest="output", type=Path, metavar="PATH", help="write a trace")
    add("--record", choices=("stats", "values"), help="what the trace holds (default: stats)")
    add(
        "--keep-last",
        type=_count,
        metavar="N",
        help="hold only the last N steps for -o; write them at harm, at a crash and on SIGTERM",
    )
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
    add(
        "--memory-budget",
        type=_size,
        metavar="SIZE",
        help="keep this much of a step's values for a pause (default: 1G)",
    )
    add(
        "--harmless",
        action="append",
        metavar="SITE",
        help="never blame these tensors (a pattern) or this FILE:LINE; repeatable",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of steps, 1 or more")
    return int(text)


def _size(text: str) -> int:
    try:
        return read_size(text)
    except TensorstepError as error:
        raise argparse.ArgumentTypeError(error) from None


def add_plugin_options(registry: Registry, parser: argparse.ArgumentParser) -> None:
    options = (item for item in registry.command_line if isinstance(item, RunOption))
    parser.set_defaults(run_options=[o for o in options if add_arguments_of(o, registry, parser)])


def add_arguments_of(
    item: Subcommand | RunOption, registry: Registry, parser: argparse.ArgumentParser
) -> bool:
    """False if its plugin failed, which is reported."""
    try:
        if item.arguments:
            item.arguments(parser)
    except (Exception, SystemExit) as error:
        registry.report(f"{item.name} of {registry.owner(item)} failed: {explain(error)}")
        return False
    return True


def settle_options(registry: Registry, args: argparse.Namespace) -> None:
    """Fill in the project's default, and let each plugin refuse its own options."""
    if args.output:
        args.record = args.record or read_project().record
    elif args.keep_last:
        raise TensorstepError("--keep-last needs -o PATH, the file to write the last steps to")
    elif args.record:
        raise TensorstepError("--record needs -o PATH, the file to record to")
    for option in args.run_options:
        if option.check:
            option.check(registry, args)


def settings_from(args: argparse.Namespace, **own: Any) -> "Settings":
    """What the options ask for, and what the frontend sets itself."""
    from tensorstep.core.capture.settings import Settings

    return Settings(
        force=args.force,
        values=args.record == "values",
        embed_source=args.embed_source,
        disk_budget=args.disk_budget,
        memory_budget=args.memory_budget or Settings.memory_budget,
        keep_last=args.keep_last,
        watch=args.watch,
        exclude=args.exclude,
        harmless=args.harmless or (),
        keep_going=args.keep_going,
        script=args.commands,
        options=args,
        **own,
    )
