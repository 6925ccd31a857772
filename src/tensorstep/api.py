"""`watch`, `record` and `open`: each only configures the core."""

import os
import sys
from pathlib import Path
from types import TracebackType

from tensorstep.core.capture.run import Run
from tensorstep.core.capture.settings import Settings
from tensorstep.core.document import Document
from tensorstep.core.registry import Registry
from tensorstep.core.source import without_our_frames
from tensorstep.core.trace.opening import open_trace
from tensorstep.core.trace.trace import Trace
from tensorstep.core.verdict import HarmError, Stop
from tensorstep.frontends.terminal import print_document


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
        if run is None or Run.current is not run:
            return
        run.finish(error)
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
) -> Watching:
    """Write the block's ops to a trace, with statistics or values. It never stops the program."""
    settings = Settings(
        program=os.path.basename(sys.argv[0]) if sys.argv else "",
        output=Path(path),
        values=values,
        watch=watch,
        exclude=exclude,
        force=force,
        embed_source=embed_source,
        disk_budget=disk_budget,
        keep_going=True,
        show=_show,
    )
    return Watching(settings)


def open(path: str | os.PathLike[str]) -> Trace:
    """Read a recorded trace."""
    return open_trace(path)


def _show(document: Document) -> None:
    print_document(document, sys.stderr)
