from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensorstep.core.model import Role
from tensorstep.core.verdict import Harm, Outcome, Verdict

CUBE = np.arange(24.0).reshape(2, 3, 4)
CPU = "/job:localhost/replica:0/task:0/device:CPU:"


@pytest.mark.parametrize(
    "index",
    [
        "[1]",
        "[..., 1]",
        "[:, ::-1, -1]",
        "[ 1 , 0:2 ]",
        "[1, 2, 3]",
        "[None, 0, np.newaxis]",
        "[[1, 0], :, [0, 3]]",
        "[[True, False]]",
        "[1][::-2][0]",
        "[5:]",
        "[()]",
    ],
)
def test_any_numpy_slice(bench, index):
    bench.add("cube", CUBE)
    assert bench.data(f"pt cube:0{index}")["value"] == eval(f"CUBE{index}").tolist()
    assert bench(f"pt cube{index}").startswith(f"cube:0{index}")


def test_only_the_slice_is_read(bench):
    bench.add("cube", CUBE)
    bench("pt -s cube[1, :2]")
    bench.data("pt cube[0]")
    assert bench.reads == [(0, (1, slice(None, 2))), (0, 0)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pt cube[9]", "out of bounds"),
        ("pt cube[0,0,0,0]", "too many indices"),
        ("pt cube[::0]", "step cannot be zero"),
        ("pt cube[1.5]", "cannot take [1.5]"),
        ("pt cube[0", "cannot read the slice"),
        ("pt cube[open('made', 'w')]", "cannot read the slice"),
        ("pt cbue[0]", "no tensor named 'cbue'; did you mean cube?"),
        ("pt cube:1", "there is cube:0"),
        ("pt cube -n 1", "only execution 0"),
        ("pt cube -r 1", "cannot read the ranges"),
        ("pt cube -r [[1,2],3]", "cannot read the ranges"),
        ("pt cube -r 2,1", "nothing lies"),
        ("pt cube -w no/such/folder", "cannot write"),
        ("pt", "required"),
    ],
)
def test_mistakes(bench, line, message):
    bench.add("cube", CUBE)
    assert message in bench.error(line)
    assert not Path("made").exists()


def test_layout(bench):
    bench.add("m", np.array([[1.5, np.nan], [0, -2]], np.float32), op="matmul")
    assert bench("pt m -r -inf,0").splitlines() == [
        "m:0  float32[2, 2]",
        "matmul, step 0",
        "1 NaN; the rest: min -2  max 1.5  mean -0.1667  std 1.434  1 zero",
        "NaN: 1 of 4, at [0, 1]",
        "Marked * in [-inf, 0]: 2 of 4, at [1, 0], [1, 1]",
        "",
        "[0, 0]    1.5    nan",
        "[1, 0]   *0.0  *-2.0",
    ]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (np.float32(0.1), "0.1"),
        (np.array([1.5], ml_dtypes.bfloat16), "[0]  1.5"),
        (np.array([np.nan], ml_dtypes.float8_e4m3fn), "[0]  nan"),
        (np.array([True]), "[0]  True"),
        (np.array([2**63 + 1], np.uint64), "[0]  9223372036854775809"),
        (np.array([1 + 2j]), "[0]  (1+2j)"),
        (np.array([b"a\x1b\xff"], object), r"[0]  b'a\x1b\xff'"),
        (np.array(["é"]), "[0]  'é'"),
        (np.array([1.5], np.longdouble), "[0]  1.5"),
        (np.zeros((2, 0)), "(no elements)"),
    ],
)
def test_every_dtype(bench, value, shown):
    bench.add("x", value)
    assert bench("pt x").splitlines()[-1] == shown
    assert bench.data("pt -s x -w x")["summary"]["total"] == value.size
    saved = np.load("x.npy")
    assert saved.shape == value.shape
    assert saved.astype(value.dtype).tolist() == value.tolist() or np.isnan(saved).all()


@pytest.mark.parametrize("ranges", ["-1,2", "[-1, 2]", "[[-inf, 0], [1, 2]]", '"[-1, 2]"'])
def test_ranges(bench, ranges):
    bench.add("cube", CUBE)
    assert bench.data(f"pt cube --ranges {ranges}")["found"][0]["count"] == 3


def test_numeric_summary(bench):
    bench.add("x", [np.nan, -np.inf, -1, -3, 0, 0, 0, 4, np.inf, np.inf])
    counts = {"nan": 1, "neg_inf": 1, "negative": 2, "zero": 3, "positive": 1, "pos_inf": 2}
    figures = {"min": -3, "max": 4, "mean": 0, "std": pytest.approx(np.sqrt(26 / 6))}
    assert bench.data("pt -s x")["summary"] == counts | {"total": 10} | figures


def test_without_a_value(bench):
    bench.add("x", [1.0, 3.0], keep="stats")
    bench.add("y", keep="checks")
    assert "--record values" in bench.error("pt x")
    assert bench.data("pt -s x")["summary"]["mean"] == 2
    assert "not kept" in bench.error("pt -s y")


def test_a_large_tensor_is_cut_and_its_nans_are_located(bench):
    array = np.zeros((3, 900, 700), np.float32)
    array[1, 740:760, 5], array[2, 0, 0] = np.nan, np.inf
    bench.add("x", array)
    text = bench("pt x")
    assert "NaN: 20 of 1,890,000, all within [1, 740:760, 5], first at [1, 740, 5]," in text
    assert "Inf: 1 of 1,890,000, at [2, 0, 0]" in text
    assert len(text.splitlines()) < 40
    assert bench.data("pt x")["value"] is None
    assert bench("pt -a x[1, :, :9]").count("nan") == 20


def test_writing_never_overwrites_silently(bench):
    bench.add("cube", CUBE)
    assert "Wrote out.npy" in bench("pt cube[0] -w out.npy")
    assert "exists" in bench.error("pt cube --write_path out")
    assert np.load("out.npy").shape == (3, 4)
    bench("pt cube -w out.npy --force")
    assert np.array_equal(np.load("out.npy"), CUBE)


def test_a_recurring_name(bench):
    for step in range(3):
        bench.add("x", step, step=step)
    assert [tensor["execution"] for tensor in bench.data("pt x")["executions"]] == [0, 1, 2]
    assert [bench.data(f"pt x -n {number}")["value"] for number in (0, 2, -2)] == [0, 2, 1]
    assert "choose one with -n" in bench.error("pt x -w out")
    bench.trace.stopped = True
    assert "execution 2 (one of 3" in bench("pt x")
    bench.trace.outcome = Outcome(verdict=Verdict(Harm.LOSS, "", 1, None, None))
    assert bench.data("pt x")["value"] == 1


def test_slots_devices_and_debug_ops(bench):
    bench.add("split", 0)
    bench.add("split", 1, slot=1)
    for number in range(2):
        bench.add("twin", number, site={"device": f"{CPU}{number}"})
    bench.add("w", 5, debug_op="DebugIdentity")
    bench.add("w", 6, debug_op="DebugNanCount")
    bench.node("undumped")
    assert "choose one of split:0, split:1" in bench.error("pt split")
    assert "several devices" in bench.error("pt twin:0")
    assert "the node is in the graph" in bench.error("pt undumped")
    names = ("split:1", f"{CPU}1:twin:0", "cpu:0:twin", "w", "w:0:DebugNanCount")
    assert [bench.data(f"pt {name}")["value"] for name in names] == [1, 1, 0, 5, 6]
    assert bench.data("pt w:0:DebugIdentity[None]")["value"] == [5]


def test_print_feed(bench):
    bench.add("x", CUBE, op="Placeholder")
    bench.add("batch", 2, site={"role": Role.ENTER})
    bench.add("y")
    assert bench("pf x:0[1] -s") == bench("pt x:0[1] -s")
    assert bench.names("print_feed") == ["x:0", "batch:0"]
    assert "no fed value named 'y:0'" in bench.error("pf y:0")
