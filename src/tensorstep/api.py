"""`watch`, `record`, `guard`, `debug`, `set_trace`, `tap` and `open`, over the core and plugins."""

from __future__ import annotations

import atexit
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from tensorstep.core.capture.debug import Debug
from tensorstep.core.capture.interrupts import pausing_at_ctrl_c
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.settings import Settings
from tensorstep.core.document import Document
from tensorstep.core.errors import TensorstepError
from tensorstep.core.grammar import quote
from tensorstep.core.model import Array
from tensorstep.core.registry import Registry
from tensorstep.core.session import Session, on_terminal
from tensorstep.core.source import without_our_frames
from tensorstep.core.trace.opening import open_trace
from tensorstep.core.trace.trace import Trace
from tensorstep.core.verdict import HarmError, Stop
from tensorstep.frontends.terminal import print_document

if TYPE_CHECKING:
    from tensorstep.plugins.stepper.taps import Tap

Step = TypeVar("Step", bound=Callable[..., Any])


class Watching:
    """Watches the code in a `with` block. `as` gives the Run, which has the `outcome`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._raises = not settings.keep_going
        self._run: Run | None = None

    def __enter__(self) -> Run:
        run = Run(Registry(), self._settings)
        run.start(sys._getframe(1).f_back)
        self._run = run
        return run

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        run.finish(error)
        if not run.finished:  # in a child that the block forked
            return
        if error is not None:
            without_our_frames(error)
        verdict, failure = run.outcome.verdict, run.outcome.failure
        if failure and not verdict:
            _show(run.session.render(failure))
        if verdict and self._raises:
            if isinstance(error, Stop | KeyboardInterrupt):
                return
            raise HarmError(verdict, str(run.session.render(verdict))) from error
        _show(run.ending())


def watch(*, defer_checks: bool = False) -> Watching:
    """Check every op in the block, and raise HarmError when a NaN or Inf does harm."""
    return Watching(Settings(defer_checks=defer_checks))


def record(
    path: str | os.PathLike[str],
    *,
    values: bool = False,
    watch: str | None = None,
    exclude: str | None = None,
    force: bool = False,
    embed_source: bool = False,
    disk_budget: int | None = None,
    keep_last: int | None = None,
    every: int = 1,
) -> Watching:
    """Write the block's ops to a trace, with statistics or values. It never stops the program.

    `keep_last` holds only that many steps, and `every` traces only each so-manyth one.
    """
    settings = Settings(
        program=os.path.basename(sys.argv[0]) if sys.argv else "",
        output=Path(path),
        values=values,
        watch=watch,
        exclude=exclude,
        force=force,
        embed_source=embed_source,
        disk_budget=disk_budget,
        keep_last=keep_last,
        every=every,
        keep_going=True,
        show=_show,
    )
    return Watching(settings)


def guard(step_fn: Step) -> Step:
    """Check each call at native speed; replay one that does harm, and raise HarmError."""
    from tensorstep.plugins.guard.guarding import guard

    return guard(step_fn)


def debug(
    fn: Callable[..., Any],
    /,
    *args: Any,
    breakpoints: str | Iterable[str] = (),
    break_immediately: bool = False,
    memory_budget: int = Settings.memory_budget,
    **kwargs: Any,
) -> Debug:
    """Call `fn(*args, **kwargs)` under the debugger, and return once it has paused or ended."""
    if not callable(fn):
        raise TensorstepError(
            f"ts.debug takes a function and its arguments, not {type(fn).__name__}"
        )
    specs = [breakpoints] if isinstance(breakpoints, str) else list(breakpoints)
    if wrong := [spec for spec in specs if not isinstance(spec, str)]:
        raise TensorstepError(f"a breakpoint is given as text, not as {type(wrong[0]).__name__}")
    settings = Settings(memory_budget=memory_budget, show=_show)
    settings.options.step = break_immediately
    return Debug(partial(fn, *args, **kwargs), settings, [f"break {quote(s)}" for s in specs])


def set_trace() -> None:
    """Pause at the next op. Where nothing is being watched, watching begins here."""
    if Run.released and not hasattr(sys, "ps1"):  # only at a Python prompt does a new program begin
        return
    run = _run_of_this_thread()
    if run.settings.frontend is None:
        from tensorstep.frontends.session_options import choose_frontend

        ui = "notebook" if "ipykernel" in sys.modules and not on_terminal() else None
        run.settings.frontend = choose_frontend(run.registry, Namespace(ui=ui, commands=None))
        run.settings.attended = True  # as pdb does, it takes commands from piped input too
        if run.settings.ambient:
            run.settings.keep_going = False
            atexit.register((stack := ExitStack()).close)
            stack.enter_context(pausing_at_ctrl_c(run))
    run.pause_soon("set_trace")
    if run.resting:
        run.resting = False
        run.sample(True, resting=set())


def tap(pattern: str, fn: Callable[[Any, Array], object]) -> Tap:
    """Call `fn(context, value)` with each tensor that matches. A returned array replaces it.

    The tap lasts as long as the run, or the next one where none is active; or until its `remove`,
    or the end of its `with` block.
    """
    from tensorstep.plugins.stepper.taps import Tap

    watch = Tap(pattern, fn)
    watch.spec.test(Run.current.session if Run.current else Session(Registry()))
    (Run.current or _run_of_this_thread()).add(watch)
    return watch


def open(path: str | os.PathLike[str]) -> Trace:
    """Read a recorded trace."""
    return open_trace(path)


def _run_of_this_thread() -> Run:
    """The active run; or a new one, which lasts until the program exits."""
    if run := Run.current:
        run.require_own_thread()
        return run
    run = Run(Registry(), Settings(ambient=True, keep_going=True, show=_show))
    run.start(None)
    atexit.register(_end, run, os.getpid())
    return run


def _end(run: Run, process: int) -> None:
    if run.finished or os.getpid() != process:
        return
    run.finish(Stop())  # how the program ended is not known here
    if run.settings.frontend:
        _show(run.ending())
        if run.pause_is_due and not run.signal:
            run.pause()


def _show(document: Document) -> None:
    print_document(document, sys.stderr)
