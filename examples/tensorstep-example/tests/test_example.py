from tensorstep_example.markdown import interact

from tensorstep.testing import Debugger, FrontendSuite


def test_filter():
    debugger = Debugger({"a": [1.0, 2.0, -3.0], "b": [-1.0, -2.0, 3.0]})
    assert debugger.find("mostly_negative") == ["b:0"]


def test_command():
    debugger = Debugger({"layer/out": [1.0, float("nan"), 7.0, 4.0]})
    assert debugger.data("top layer/out -k 2") == {"tensor": "layer/out:0", "largest": [7.0, 4.0]}
    assert debugger.complete("top la") == ["layer/out:0"]
    assert debugger.error("top layer/out -k 0") == "-k must be at least 1"


class TestMarkdown(FrontendSuite):
    frontend = staticmethod(interact)
