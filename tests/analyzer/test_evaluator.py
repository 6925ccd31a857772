import io
from pathlib import Path

import numpy as np
import pytest

from tensorstep.core.namespace import Namespace

DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"


@pytest.fixture
def dump(bench):
    bench.fields["outcome"] = None
    for value in ([0.25, 0.75], [2.0, 3.0]):
        bench.add("y", value, debug_op="DebugIdentity", site={"device": DEVICE})
    bench.add("y", [9], debug_op="DebugNanCount", site={"device": DEVICE})
    return bench


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("`y:0`", [0.25, 0.75]),
        ("`y`[1]", 0.75),
        ("`y:0[1]` - `y:0[-2]`", [1.75, 2.25]),
        ("`y:0:DebugIdentity[1]`", [2, 3]),
        ("`y:0:DebugNanCount`", [9]),
        (f"`{DEVICE}:y:0[1]`[0]", 2),
        ("`/job:localhost/replica:0/task:0/cpu:0:y:0:DebugIdentity[1]`[0]", 2),
        ("`y:0` > 0.5", [False, True]),
        ("`y:0`>0.5", [False, True]),
        ('"`y:0` > 0.5"', [False, True]),
        ("'`y:0` > 0.5' -a", [False, True]),
        ("-a np.sum( `y:0` ) >= 1", True),
        ("-`y:0`[0] --all", -0.25),
        ("8 >> 1", 4),
        ("[`y:0`[i] for i in range(2)]", [0.25, 0.75]),
        ("'a`b' + \"-a\"", "a`b-a"),
        ("np.log(`y:0` - 0.75)", ["nan", "-inf"]),
        ("{'n': `y:0`.shape}", {"n": [2]}),
    ],
)
def test_expressions(dump, expression, expected):
    assert dump.data(f"eval {expression}")["value"] == expected
    assert not list(Path().iterdir())


def test_what_is_shown(dump):
    assert dump("ev `y:0` * 2") == "`y:0` is execution 0.\nfloat64[2]\n[0]  0.5  1.5"
    assert dump("ev np.float32(0.1)") == "0.1"
    assert dump("ev np.float32(0.1), np.int8(1)") == "(0.1, 1)"
    assert dump.data("ev iter(int, 1)")["value"].startswith("<callable_iterator")


def test_writing(dump):
    dump("ev `y:0[1]` + 1 -w sum.npy")
    assert np.load("sum.npy").tolist() == [3, 4]
    assert "exists" in dump.error("ev --write_path sum.npy 1")
    dump('ev "`y:0[1]`.max() > 1" > answer.txt')
    assert Path("answer.txt").read_text() == "True\n"


def test_a_recurring_name_in_a_trace_of_ours(bench):
    bench.add("x", 1)
    bench.add("x", 2)
    assert "`x[0]` to `x[-1]`" in bench.error("ev `x`")
    bench.trace.stopped = True
    assert bench("ev `x`") == "`x` is execution 1.\n2"


def test_a_name_is_never_read_as_code(bench):
    name = "a\") + open('made', 'w').write('x') #[0]"
    bench.add(name, 7)
    assert bench.data(f"ev `{name}:0` + `{name}`")["value"] == 14
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("`y:0", "backtick is not closed"),
        ("`z:0`", "no tensor named 'z:0'"),
        ("`y:0[2]`", "executions 0 to 1"),
        ("`/job:other/cpu:0:y:0`", "no tensor named"),
        ("y:0", "goes in backticks"),
        ("y + 1", "the tensor is `y`"),
        ("nope", "no variable named 'nope'"),
        ("{}['k']", "KeyError"),
        ("1 / 0", "ZeroDivisionError"),
        ("__import__('sys').exit(1)", "SystemExit"),
        ("x = 1", "cannot read the expression"),
        ("", "required"),
    ],
)
def test_mistakes(dump, expression, message):
    assert message in dump.error(f"ev {expression}")


def test_values_are_cached_within_a_bound(bench):
    for name in "abc":
        bench.add(name, np.ones(10))
    bench.add("huge", np.ones(99))
    names = Namespace(bench.trace, {"k": 1}, budget=160)
    for name in ("a", "b", "a:0", "huge", "huge", "c", "a", "b"):
        assert names[f"`{name}`"][0] == 1
    assert [row for row, _ in bench.reads] == [0, 1, 3, 3, 2, 1]
    assert dict(names) == {"k": 1}
    assert "`a`" in names
    assert "`d`" not in names
    bench.reads.clear()
    assert bench("ev `a`.sum()") == bench("ev `a`.sum() + 0")
    assert len(bench.reads) == 1


def test_exit_in_an_expression_leaves_stdin_open(dump, monkeypatch):
    monkeypatch.setattr("sys.stdin", stdin := io.StringIO())
    assert "`quit`" in dump.error("p exit()")
    assert not stdin.closed
