"""Our own backends and frontends, through the suites that a third party gets."""

import os
import sys
import termios
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from select import select

import numpy as np
import pyte
import pytest
import torch

import tensorstep as ts
from tensorstep.testing import BackendSuite, Debugger, Entry, FrontendSuite


class TestNumpy(BackendSuite):
    backend = "numpy"

    def tensor(self, array):
        return array.copy()

    def array(self, tensor):
        return tensor

    def log(self, x):
        return np.log(x)

    def add(self, x, y):
        return x + y


class TestTorch(BackendSuite):
    backend = "torch"

    def tensor(self, array):
        return torch.tensor(array)

    def array(self, tensor):
        return tensor.numpy()

    def log(self, x):
        return x.log()

    def add(self, x, y):
        return x + y


class TestPlain(FrontendSuite):
    frontend = "plain"


class TestJson(FrontendSuite):
    frontend = "json"


class TestTuiWithoutTerminal(FrontendSuite):
    frontend = "tui"


class TestTui(FrontendSuite):
    """Typed on a pseudo-terminal."""

    @pytest.fixture(autouse=True)
    def _terminal(self, monkeypatch):
        self.keyboard, side = os.openpty()
        termios.tcsetwinsize(side, (30, 100))
        monkeypatch.setenv("TERM", "xterm-256color")
        with open(side) as self.stdin, open(side, "w", closefd=False) as self.stdout:
            yield
        os.close(self.keyboard)

    def show(self, session, lines):
        screen, pictures, over = pyte.Screen(100, 30), [], threading.Event()
        stream, done = pyte.ByteStream(screen), Counter()
        execute = partial(type(session).execute, session)

        def counted(line):
            response = execute(line)
            done[line] += 1
            return response

        def wait(line):
            while not over.is_set():
                finished = done[line]
                if select([self.keyboard], [], [], 0.15)[0]:
                    stream.feed(data := os.read(self.keyboard, 1 << 16))
                    assert b"\x1b]0;title" not in data
                elif finished:
                    return

        def type_in():
            wait("help")
            for line in [*lines, "quit"]:
                if not over.is_set() and not session.done:
                    os.write(self.keyboard, f"{line}\r".encode())
                    wait(line)
                    pictures.extend(screen.display)

        session.script, session.opening, session.execute = None, ["help"], counted
        session.done = False
        with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
            for name in ("stdin", "stdout", "__stdin__", "__stdout__"):
                patch.setattr(sys, name, getattr(self, name.strip("_")))
            typing = pool.submit(type_in)
            try:
                session.interact(session.registry.frontend("tui"))
            finally:
                over.set()
            typing.result()
        return "\n".join(pictures)


class TestNotebook(FrontendSuite):
    frontend = "notebook"


class TestTheSuitesCanFail:
    def test_a_frontend_that_ignores_the_end_of_its_turn(self):
        def greedy(session):
            for line in list(session.script):
                session.execute(line)

        suite = type("Suite", (FrontendSuite,), {"frontend": staticmethod(greedy)})()
        with pytest.raises(AssertionError):
            suite.test_ends_its_turn_when_a_command_says_so(suite.session(), "quit")
        with pytest.raises(AssertionError):
            suite.test_shows_a_result(suite.session(), "give word", "marmalade")

    def test_a_backend_that_sees_nothing(self):
        class Blind(ts.Tracer):
            def detach(self):
                pass

        class Suite(TestNumpy):
            backend = "blind"
            plugins = (ts.Backend("blind", "numpy", lambda run: Blind()),)

        ts.unregister("numpy")
        with pytest.raises(AssertionError):
            Suite().test_reports_ops_in_order_at_the_users_lines()


def test_a_built_trace_has_edges_steps_and_statistics():
    debugger = Debugger(
        [
            Entry("x", [1.0, -1.0]),
            Entry("head/log:0", [0.0, np.nan], inputs=["x"], stack=[ts.Frame("model.py", 7)]),
            Entry("split:1", np.zeros((0, 2), np.int8), op="Split"),
            Entry("x", lambda: np.float16([3, 4]), step=1),
        ]
    )
    assert debugger.find("has_nan") == ["head/log:0"]
    assert debugger.find("max > 3") == ["x:0"]
    assert "x" in debugger.text("li head/log") and "model.py" in debugger.text("ni -t head/log")
    last = debugger.data("lt")["tensors"][-1]
    assert (last["step"], last["execution"], last["dtype"]) == (1, 1, "float16")
    assert debugger.trace["split:1"].op == "Split"
    assert not debugger.trace["head/log"].value().flags.writeable
    assert "0 tensors" in Debugger().text("lt")
    with pytest.raises(ts.TensorstepError, match="b reads a, which does not come before it"):
        ts.build_trace([Entry("b", 1, inputs=["a"])])


def test_the_debugger_fails_a_test_where_a_plugin_is_at_fault():
    def tensorstep_render(result):
        return 1 / 0

    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        Debugger({"a": 1}, plugins=[tensorstep_render]).text("lt")
    with pytest.raises(AssertionError, match="no command named"):
        Debugger().text("nonsense")
    with pytest.raises(AssertionError, match="did not fail"):
        Debugger().error("lt")
