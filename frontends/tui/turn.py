"""One turn of the frontend: takes the terminal, and gives it back on every way out."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any, TextIO, cast

from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_input
from prompt_toolkit.output import create_output

from tensorstep.core.session import Session
from tensorstep.frontends.terminal import wants_colour
from tensorstep.frontends.tui.browser import Browser
from tensorstep.frontends.tui.keys import SHOW_OUTPUT
from tensorstep.frontends.tui.window import application, follow_size
from tensorstep.frontends.tui.worker import Terminated

# Between these, a terminal that knows them goes on showing its last picture.
_HOLD, _RELEASE = "\x1b[?2026h", "\x1b[?2026l"
_LONGEST_HOLD = 0.25  # seconds; a program that runs longer is seen running
_TICK = 0.1  # seconds between pictures of progress
_RETURN = " The program's output. Any key returns. "

_resumed: dict[Session, "_Terminal"] = {}  # what is kept until the next pause


def take_turn(session: Session) -> None:
    terminal = _resumed.pop(session, None) or _Terminal(session)
    _resumed.clear()
    while not session.done:
        try:
            with terminal.browser.worker.taking_signals():
                terminal.serve()
        except Terminated:
            signal.raise_signal(signal.SIGTERM)  # a program that survives it is still paused
    if _is_resumed(session):
        _resumed[session] = terminal


def _is_resumed(session: Session) -> bool:
    return bool(session.run and session.run.paused and session.run.paused.resumed)


class _Terminal:
    def __init__(self, session: Session) -> None:
        self.browser = Browser(session)
        stdout = cast(TextIO, sys.__stdout__)
        self._input, self._output = create_input(sys.__stdin__), create_output(stdout)
        self._app = application(
            self.browser, self._input, self._output, colour=wants_colour(stdout)
        )
        self._app.after_render += lambda _: self._drawn.set()
        self._drawn, self._is_over = threading.Event(), False
        self._release: threading.Timer | None = None
        self._error: BaseException | None = None

    def serve(self) -> None:
        browser, session = self.browser, self.browser.session
        for stream in (sys.stdout, sys.stderr):  # what is still buffered belongs on the main screen
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        self._drawn.clear()
        self._is_over = False
        screen = threading.Thread(target=self._show, name="tensorstep screen", daemon=True)
        screen.start()
        try:
            self._drawn.wait()  # the size is known, and the last pause's picture is back
            self._end_hold()
            browser.work(("opening", browser.arrive))  # before what was typed ahead
            while not session.done:
                self._app.invalidate()
                browser.work()
            if _is_resumed(session):
                browser.leave()
                self._hold()
        finally:
            self._is_over = True
            while screen.is_alive():
                if loop := self._app.loop:
                    with suppress(RuntimeError):  # it has closed
                        loop.call_soon_threadsafe(self._exit)
                screen.join(0.02)
        if self._error:
            raise self._error

    def _exit(self) -> None:
        if self._app.future and not self._app.future.done():
            self._app.exit(result="")

    def _fail(self, loop: object, context: dict[str, Any]) -> None:
        self._error = self._error or context.get("exception")
        if self._error:
            self._exit()

    def _show(self) -> None:
        try:
            with create_app_session(self._input, self._output):
                asyncio.run(self._run())
        except EOFError:  # the terminal is gone
            pass
        except BaseException as error:
            self._error = error
        finally:
            self._drawn.set()
            if not self._is_over:
                self.browser.worker.cancel()
                self.browser.submit("quit")

    async def _run(self) -> None:
        asyncio.get_running_loop().set_exception_handler(self._fail)
        ticking = asyncio.create_task(self._tick())
        begin = partial(follow_size, self._app)
        run = partial(self._app.run_async, begin, set_exception_handler=False, handle_sigint=False)
        while await run() == SHOW_OUTPUT:
            await self._show_output()
        ticking.cancel()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            if self.browser.worker.progress:
                self._app.invalidate()

    async def _show_output(self) -> None:
        """The main screen, with a line below the cursor that leaves no trace."""
        pressed = asyncio.Event()

        def read() -> None:
            self._input.read_keys()
            self._input.flush_keys()
            pressed.set()

        line = _RETURN[: self._output.get_size().columns - 1]
        with self._input.raw_mode(), self._input.attach(read):
            self._write(f"\x1bD\x1bM\x1b7\r\n\x1b[7m{line}\x1b[0m")
            while not pressed.is_set() and not self._is_over:
                await asyncio.sleep(0.02)
            self._write("\r\x1b[K\x1b8")

    def _hold(self) -> None:
        """The program writes to the main screen, which should not flash by at each step."""
        self._write(_HOLD)
        self._release = threading.Timer(_LONGEST_HOLD, self._write, [_RELEASE])
        self._release.start()

    def _end_hold(self) -> None:
        if self._release:
            self._release.cancel()
            self._release = None
            self._write(_RELEASE)

    def _write(self, text: str) -> None:
        with suppress(OSError):
            os.write(self._output.fileno(), text.encode())
