"""Every extension point.

Hooks hand over objects, and the core calls those objects: no hook is called per op. A hook that
raises, or returns the wrong type, is reported in one line with its package, and the others go on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from pathlib import Path

    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.watch import Watch
    from tensorstep.core.document import Document
    from tensorstep.core.extensions import Backend, Command, Frontend, RunOption, Subcommand, View
    from tensorstep.core.filter import Filter
    from tensorstep.core.trace.trace import Trace

hookspec = pluggy.HookspecMarker("tensorstep")
hookimpl = pluggy.HookimplMarker("tensorstep")


@hookspec
def tensorstep_insert_watches(run: Run) -> Iterable[Watch] | None:
    """Watches to add to a run. Called once, before the program starts; all are added."""


@hookspec
def tensorstep_filters() -> Iterable[Filter] | None:
    """Tensor filters. Called once, on first need. The first owner of a name keeps it."""


@hookspec
def tensorstep_commands() -> Iterable[Command] | None:
    """Debugger commands. Called once, on first need. The first owner of a name keeps it."""


@hookspec(firstresult=True)
def tensorstep_render(result: object, view: View) -> Document | None:
    """A Document for a command's result, or None to pass.

    The first answer wins. Third parties are asked before the built-ins, so they can restyle any
    screen.
    """


@hookspec
def tensorstep_backends() -> Iterable[Backend] | None:
    """Frameworks. Each backend is attached to a run once the program has imported its module."""


@hookspec(firstresult=True)
def tensorstep_open_trace(path: Path) -> Trace | None:
    """The trace at this path, or None if it is not in your format.

    Raise TensorstepError if it is, but cannot be read. The first answer wins.
    """


@hookspec
def tensorstep_cli() -> Iterable[Subcommand | RunOption | Frontend] | None:
    """Subcommands, options of `run`, and frontends that have no entry point.

    Called at every start, so import nothing heavy.
    """


@hookspec(firstresult=True)
def tensorstep_compile(expression: str) -> Callable[[Mapping[str, object]], object] | None:
    """An expression as a function of the names that it may use.

    A tensor in backticks is looked up under its text, backticks included. Raise TensorstepError
    for bad syntax. The first answer wins.
    """


@hookspec
def tensorstep_run_start(run: Run) -> None:
    """Called when the watches are in place, just before the program starts."""


@hookspec
def tensorstep_run_end(run: Run) -> None:
    """Called when the program has ended or was stopped. `run.outcome` is final."""
