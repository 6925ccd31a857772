"""The built-in tensor filters, and `tensorstep run -f`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tensorstep.core.errors import TensorstepError, compile_pattern
from tensorstep.core.extensions import RunOption
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.watch import Watch
    from tensorstep.core.filter import Filter
    from tensorstep.core.registry import Registry


@hookimpl
def tensorstep_filters() -> list[Filter]:
    from tensorstep.plugins.filters import magnitudes, non_finite, unchanged

    return [*non_finite.FILTERS, *magnitudes.FILTERS, unchanged.unchanged()]


@hookimpl
def tensorstep_cli() -> list[RunOption]:
    return [RunOption("-f", _arguments, _check)]


@hookimpl
def tensorstep_insert_watches(run: Run) -> list[Watch]:
    if getattr(run.settings.options, "tensor_filter", None) is None:
        return []
    from tensorstep.plugins.filters.stopping import Stopper

    return [Stopper(run, run.settings.options).watch]


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-f",
        "--till_filter_pass",
        dest="tensor_filter",
        metavar="FILTER",
        help="also stop at the first tensor that passes, such as has_nan or 'max > 1e4'",
    )
    parser.add_argument(
        "-fenn",
        "--filter_exclude_node_names",
        metavar="RE",
        help="do not ask -f about tensors whose names match",
    )


def _check(registry: Registry, args: Namespace) -> None:
    if args.tensor_filter is not None:
        from tensorstep.core.filter import filter_named

        filter_named(registry, args.tensor_filter)
        compile_pattern(args.filter_exclude_node_names or "")
    elif args.filter_exclude_node_names:
        raise TensorstepError("-fenn needs -f FILTER")
