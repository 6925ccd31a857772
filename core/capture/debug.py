"""A function that runs on a thread of its own, so that its caller goes on while it is paused."""

from __future__ import annotations

import contextvars
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from enum import StrEnum
from queue import SimpleQueue
from typing import Any

import numpy as np

from tensorstep.core.capture.replacing import inject, record_named
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.settings import Settings
from tensorstep.core.capture.snapshot import array_of
from tensorstep.core.capture.watch import keeping_values
from tensorstep.core.display import Displayable, load_notebook_frontend
from tensorstep.core.document import Document
from tensorstep.core.errors import TensorstepError
from tensorstep.core.faults import notice
from tensorstep.core.grammar import quote
from tensorstep.core.model import Array
from tensorstep.core.registry import Registry
from tensorstep.core.session import Response, Session
from tensorstep.core.source import without_our_frames
from tensorstep.core.trace.trace import Trace
from tensorstep.core.verdict import Outcome

_PATIENCE = 30  # seconds that a closed program gets to clean up


class State(StrEnum):
    PAUSED = "paused"
    FINISHED = "finished"


PAUSED = State.PAUSED
FINISHED = State.FINISHED


class Debug(Displayable):
    """A function under the debugger. Each call returns once it has paused again, or has ended.

    `commands` are executed before it starts. What it raises is raised by the call that resumed it.
    """

    def __init__(
        self, function: Callable[[], Any], settings: Settings, commands: Sequence[str] = ()
    ) -> None:
        if Run.current and Run.current.abandon:
            notice("the paused run of an earlier ts.debug was closed")
            Run.current.abandon()
        load_notebook_frontend()
        self._worker = _Worker(function, settings, commands)
        self._close = weakref.finalize(self, self._worker.close)
        self.run = self._worker.run
        self._worker.start()

    @property
    def state(self) -> State:
        return FINISHED if self._worker.ended else PAUSED

    @property
    def result(self) -> Any:
        """What the function returned; None until it has."""
        return self._worker.result

    @property
    def op(self) -> str | None:
        """The name of the op at which it is paused."""
        pause = self.run.paused
        return pause.op.site.name if pause and pause.op else None

    @property
    def outcome(self) -> Outcome:
        return self.run.outcome

    @property
    def trace(self) -> Trace:
        """The run so far."""
        return self.run.snapshot()

    def step(self, times: int = 1) -> State:
        """Run this many ops."""
        self.execute(f"step -t {times}")
        return self.state

    def cont(self, target: str | None = None) -> State:
        """Go on to a breakpoint, or until the target has been made."""
        self.execute("cont" if target is None else f"cont {quote(target)}")
        return self.state

    def value(self, name: str) -> Array:
        """A copy of the latest tensor of this name."""
        array = array_of(self.run, record_named(self.run, name))
        return np.array(self.trace[name].value() if array is None else array)

    def inject(self, name: str, array: object) -> None:
        """Replace a tensor that no op has read yet. If its op is next, that runs first."""
        if self.run.paused and self.run.paused.is_before(name):
            self.execute("step --after")
        inject(self.run, name, array)

    def execute(self, line: str) -> Response:
        """Run any command of the debugger. A failure raises TensorstepError."""
        session = self.run.session
        response = _executed(session, line)
        if session.done and not self._worker.ended:
            self._worker.resume()
        while session.opening:  # what the command has left for its arrival
            response = _executed(session, session.opening.pop(0))
        return response

    def close(self) -> None:
        """End the function where it is paused. Its `finally` blocks run."""
        self._close()

    def display(self) -> Document:
        return self.run.session.execute("where -b").document

    def display_session(self) -> Session | None:
        return self.run.session if self._close.alive else None

    def __enter__(self) -> Debug:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Debug {self.state}{f' at {self.op}' if self.op else ''}>"


class _Worker:
    """It knows nothing of its Debug, so that one which is abandoned is collected and closed."""

    def __init__(
        self, function: Callable[[], Any], settings: Settings, commands: Sequence[str]
    ) -> None:
        self.run = run = Run(Registry(), replace(settings, frontend=self._wait, attended=True))
        self.ended = False
        self.result: Any = None
        self._error: BaseException | None = None
        self._closing = False
        self._to_caller: SimpleQueue[None] = SimpleQueue()
        self._to_program: SimpleQueue[None] = SimpleQueue()
        backends = (b for b in run.registry.backends.values() if b.module in sys.modules)
        modes = [backend.modes() for backend in backends if backend.modes]
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._work, function, commands, modes),
            name="tensorstep-debug",
            daemon=True,
        )
        run.abandon = self.close
        run.inherit()
        run.add(keeping_values())

    def start(self) -> None:
        self._thread.start()
        self._await()

    def resume(self) -> None:
        self._to_program.put(None)
        self._await()

    def close(self) -> None:
        if self.ended or self._closing:
            return
        self._closing = self.run.session.done = True
        if not self.run.paused:
            self.run.pause_soon("to be closed")
        self._to_program.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join(_PATIENCE)
            if self._thread.is_alive():
                notice("the function under ts.debug has not ended yet; it will at its next op")

    def _await(self) -> None:
        try:
            self._to_caller.get()
        except KeyboardInterrupt:
            self.run.pause_soon("by Ctrl-C")
            try:
                self._to_caller.get()
            except KeyboardInterrupt:
                self.close()
                raise
        if self.ended:
            self._thread.join()
        error, self._error = self._error, None
        if error:
            raise without_our_frames(error)

    def _wait(self, session: Session) -> None:
        if not self._closing:
            self._to_caller.put(None)
            self._to_program.get()
        session.done = True

    def _work(
        self,
        function: Callable[[], Any],
        commands: Sequence[str],
        modes: list[AbstractContextManager[object]],
    ) -> None:
        run = self.run
        run.thread = threading.get_ident()
        try:
            with ExitStack() as stack:
                for mode in modes:
                    stack.enter_context(mode)
                run.start(sys._getframe(), lent=True)
                self._call(function, commands)
        except BaseException as error:
            self._error = None if error is run.signal else error
        finally:
            self.ended, run.abandon = True, None
            self._to_caller.put(None)

    def _call(self, function: Callable[[], Any], commands: Sequence[str]) -> None:
        run, error = self.run, None
        try:
            for line in commands:
                _executed(run.session, line)
            self.result = function()
        except BaseException as raised:
            error = raised
            raise
        finally:
            run.finish(error)
            run.window.values.freeze()  # the caller may write into what the function returned
            if run.outcome.verdict and run.settings.show and error is None:
                run.settings.show(run.ending())


def _executed(session: Session, line: str) -> Response:
    if (response := session.execute(line)).error is not None:
        raise TensorstepError(response.error)
    return response
