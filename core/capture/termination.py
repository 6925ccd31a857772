"""Last words at SIGTERM. The signal then does what it would have done without us."""

import _thread
import ctypes
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from time import sleep
from types import FrameType
from typing import Any

from tensorstep.core.capture.tracer import patch
from tensorstep.core.verdict import Stop

# It is told whether the process dies straight afterwards, and returns True to forbid that.
# On the main thread it may raise Stop, which unwinds the program in place of the signal.
LastWords = Callable[[bool], object]

_PATIENCE = 1.0  # seconds for the main thread to hear the signal, which in a collective it cannot
_MOST_RETRIES = 2000  # a millisecond or more apart
_PAUSING = "tensorstep.core.capture.pausing"
_BOOKKEEPING = {
    f"tensorstep.core.capture.{name}" for name in ("run", "ledger", "filing", "recorder", "window")
}


def before_termination(words: LastWords) -> Callable[[], None]:
    """Call `words` at SIGTERM, the latest first, until the returned function is called."""
    if _Listener.current is None:
        if not on_main_thread():
            return lambda: None  # Python lets no other thread handle signals
        _Listener.current = _Listener()
    _Listener.current.words.append(words)
    return partial(_Listener.current.remove, words)


class _Listener:
    """Stands between the signal and the program's handler, which `signal` goes on showing."""

    current: "_Listener | None" = None

    def __init__(self) -> None:
        self.words: list[LastWords] = []
        self._theirs: Any = signal.getsignal(signal.SIGTERM)
        self._install = signal.signal
        self._heard = threading.Semaphore(0)
        self._retries = 0
        self._undo = undo = ExitStack()
        ear, mouth = socket.socketpair()
        undo.enter_context(mouth).setblocking(False)
        _swap_wakeup(-1, mouth.fileno())
        undo.callback(_swap_wakeup, mouth.fileno(), -1)
        patch(undo, signal, "signal", self._setting)
        patch(undo, signal, "getsignal", self._getting)
        self._stand_before(self._theirs)
        threading.Thread(target=self._listen, args=[ear], name="tensorstep", daemon=True).start()

    def remove(self, words: LastWords) -> None:
        if words in self.words:
            self.words.remove(words)
        if not self.words and on_main_thread():
            self.close()

    def close(self) -> None:
        if _Listener.current is self:
            _Listener.current = None
            self._undo.close()
            if signal.getsignal(signal.SIGTERM) == self._handle:
                signal.signal(signal.SIGTERM, self._theirs)

    def _stand_before(self, theirs: Any) -> None:
        if theirs is not None:  # or it was installed from C, and could not be put back
            is_felt = callable(theirs) or theirs == signal.SIG_DFL
            self._install(signal.SIGTERM, self._handle if is_felt else theirs)
        self._theirs = theirs

    def _setting(self, original: Any) -> Any:
        def set_handler(signalnum: int, handler: Any) -> Any:
            if signalnum != signal.SIGTERM or _Listener.current is not self or handler is None:
                return original(signalnum, handler)
            previous = self._theirs
            self._stand_before(handler)
            return previous

        return set_handler

    def _getting(self, original: Any) -> Any:
        def get_handler(signalnum: int) -> Any:
            handler = original(signalnum)
            return self._theirs if handler == self._handle else handler

        return get_handler

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._heard.release()
        if self._retries < _MOST_RETRIES and _keeps_the_books(frame):
            self._retries += 1
            _thread.start_new_thread(_send_again, ())  # `threading` takes locks that may be held
            return
        self._retries = 0
        self._speak()
        if callable(self._theirs):
            self._theirs(number, frame)

    def _listen(self, ear: socket.socket) -> None:
        with ear:
            while number := ear.recv(1):
                if number[0] == signal.SIGTERM and not self._heard.acquire(timeout=_PATIENCE):
                    self._speak()

    def _speak(self) -> None:
        fatal = self._theirs == signal.SIG_DFL
        try:
            for words in self.words[::-1]:
                fatal = not words(fatal) and fatal
        except Stop:
            fatal = False
            raise
        finally:
            if fatal:
                ctypes.pythonapi.PyOS_setsig(int(signal.SIGTERM), None)  # works on any thread
                signal.raise_signal(signal.SIGTERM)


def _keeps_the_books(frame: FrameType | None) -> bool:
    """Whether a run's records or its file may be half written."""
    while frame and (module := frame.f_globals.get("__name__")) != _PAUSING:
        if module in _BOOKKEEPING:
            return True
        frame = frame.f_back
    return False


def _send_again() -> None:
    sleep(0.001)
    os.kill(os.getpid(), signal.SIGTERM)


def _swap_wakeup(expected: int, new: int) -> None:
    """An event loop's descriptor is left in place."""
    if (found := signal.set_wakeup_fd(new, warn_on_full_buffer=False)) != expected:
        signal.set_wakeup_fd(found)


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _leave_to_the_parent() -> None:
    """Or a worker's SIGTERM would be taken for ours."""
    if _Listener.current:
        _Listener.current.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
