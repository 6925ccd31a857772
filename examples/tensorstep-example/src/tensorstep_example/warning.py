from __future__ import annotations

from argparse import ArgumentParser

import tensorstep as ts


@ts.hookimpl
def tensorstep_cli() -> list[ts.RunOption]:
    return [ts.RunOption("--warn-above", arguments)]


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--warn-above", type=float, metavar="X", help="name the first value over X")


@ts.hookimpl
def tensorstep_insert_watches(run: ts.Run) -> list[ts.Watch]:
    limit = getattr(run.settings.options, "warn_above", None)  # ts.watch() has no options
    if limit is None:
        return []

    def look(tensor: ts.Value) -> None:
        largest = None if tensor.array() is None else tensor.stats.max
        if largest is not None and largest > limit:
            ts.notice(f"{tensor.name} reached {largest:g} in step {tensor.step}")
            run.remove(watch)

    watch = ts.Watch(lambda site: site.role is not ts.Role.ALLOCATE, observer=look)
    return [watch]
