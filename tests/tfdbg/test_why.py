"""`why` on dumps claims no more than they hold, and never an all-clear that they do not give."""

import numpy as np
import pytest

import tensorstep as ts

NAN, INF = np.nan, np.inf


def why(path, line="why"):
    return ts.Session(ts.Registry(), ts.open(path)).execute(line)


def dump(writer, **nodes):
    """Each node is its value, or None if it was not dumped, then its op and its inputs."""
    writer.graph(**{name: node[1:] for name, node in nodes.items()})
    for time, (name, (value, *_)) in enumerate(nodes.items(), 1):
        if value is not None:
            writer.tensor(name, time, value)
    return writer.root


@pytest.mark.parametrize(
    ("name", "headline"),
    [
        ("tf113_nan_step", "The fetched xent/Neg:0 holds NaN."),
        ("tf222_nan_step", "The fetched xent/Neg:0 holds NaN."),
        ("tf222_two_devices", "The fetched third_bad:0 holds NaN."),
        ("tf113_summary", "The fetched root:0 holds NaN."),
        ("tf222_summary", "The fetched root:0 holds NaN or Inf."),
        ("tf222_dtypes", "The fetched float64/id:0 holds NaN or Inf."),
    ],
)
def test_a_fetched_value_is_the_headline(dumps, name, headline):
    assert why(dumps[name]).result.verdict.headline == headline


def test_without_metadata_the_graph_tells_what_was_fetched(writer):
    path = dump(
        writer,
        bad=([NAN], "Sqrt"),
        after=([NAN], "Neg", "bad"),
        returned=(None, "_Retval", "bad"),
    )
    assert why(path).result.verdict.headline == "The fetched bad:0 holds NaN."


def test_a_logarithm_of_zero_is_innocent_only_while_it_stays_one(writer):
    nodes = {"log": ([-INF], "Log"), "gradient": ([INF], "Reciprocal")}
    assert why(dump(writer, **nodes)).result.verdict.culprit.op == "Reciprocal"
    assert why(dump(writer, **nodes, loss=([INF], "Neg", "log"))).result.verdict.culprit.op == "Log"


def test_the_training_step_is_named_beside_an_earlier_output(dumps):
    assert "`why eager/step_1:0 -n 0`" in why(dumps["v2_full_tensor"]).result.summary


@pytest.mark.parametrize("reader", ["ArgMax", "IsNan", "Shape"])
def test_an_op_that_only_looks_does_not_absorb(writer, reader):
    path = dump(writer, bad=([NAN], "Sqrt"), look=(np.zeros(1, np.int32), reader, "bad"))
    assert why(path).result.verdict.culprit.tensor == "bad:0"


def test_a_value_is_followed_into_a_variable_and_out_again(writer):
    nodes = {
        "v": (None, "VarHandleOp"),
        "bad": ([NAN], "Sqrt"),
        "safe": ([0], "Select", "bad"),
        "store": (None, "AssignVariableOp", "v", "bad"),
    }
    assert why(dump(writer, **nodes)).result.verdict.headline == "The output bad:0 holds NaN."
    path = dump(writer, **nodes, read=([NAN], "ReadVariableOp", "v"))
    assert why(path, "why read").result.verdict.culprit.tensor == "bad:0"


def test_what_was_absorbed_is_not_called_harmless(writer):
    path = dump(writer, mask=([0, -INF], "Const"), p=([1, 0], "Softmax", "mask"))
    result = why(path).result
    assert result.verdict is None
    assert "NaN or Inf is in 1 of 2 checked tensors" in result.summary
    assert "`why mask:0 -n 0`" in result.summary
    assert "nothing masked it" not in str(why(path, "why mask").document)


def test_what_was_not_dumped_or_is_damaged_is_not_counted_as_checked(writer):
    nodes = {name: ([1], "Const") for name in "abc"}
    path = dump(writer, **nodes, log=(None, "Log", "a"), returned=(None, "_Retval", "log"))
    next(path.rglob("c_0_*")).write_bytes(b"\xff")
    lines = why(path).result.summary.splitlines()
    assert lines[:3] == [
        "No NaN or Inf is in the 2 checked tensors.",
        "The health of 1 more tensor is unknown.",
        "Fetched but not dumped, and so not checked: log:0.",
    ]


@pytest.mark.parametrize("name", ["v2_no_tensor", "v2_shape"])
def test_a_mode_without_health_is_no_all_clear(dumps, name):
    assert "does not tell whether" in why(dumps[name]).error


def test_curt_health_gives_no_kind(dumps, execute):
    screen = execute(dumps["v2_curt_health"], "why eager/step_1")
    assert screen.startswith("eager/step_1:0 (execution 0) holds NaN or Inf.")
    assert "undefined below 0" not in screen
    assert "It holds NaN or Inf." in execute(dumps["v2_curt_health"], "pt Log -n 1")


@pytest.mark.parametrize("name", ["v2_concise_health", "v2_full_health"])
def test_counts_stand_in_for_an_unknown_shape(dumps, execute, name):
    screen = execute(dumps[name], "why eager/step_1")
    assert "Log:0 holds 4 -Inf among 6 values." in screen
    assert "[]" not in screen
    assert "The result is" not in screen


def test_an_operand_that_was_not_dumped_leaves_the_birth_open(dumps, execute):
    screen = execute(dumps["tf113_summary"], "why")  # x held a NaN already
    assert "whether the operand x:0 was finite, so the cause may lie earlier" in screen
    assert "unknown[]" not in screen


def test_health_vectors_keep_their_counts(dumps):
    trace = dumps.open("v2_full_health")
    softmax = trace.executions("Softmax")[1]
    assert (softmax.shape, softmax.size) == (None, 6)
    with pytest.warns(UserWarning, match="leaves out its dtype"):
        assert softmax in list(trace.find("mostly_zero(0.5)"))
    session = ts.Session(ts.Registry(), trace)
    for name, signs in (("Softmax", (0, 4, 2)), ("gradient_tape/Tile", (6, 0, 0))):
        summary = session.execute(f"pt {name} -n 1 -s").result.summary
        assert (summary.negative, summary.zero, summary.positive, summary.total) == (*signs, 6)


PEAK = """
import sys, tensorstep as ts
session = ts.Session(ts.Registry(), ts.open(sys.argv[1]))
for line in ("lt -f has_inf_or_nan", "why", "pt big -s"):
    print(session.execute(line).document)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def test_a_huge_tensor_is_never_held_whole(writer, shell):
    value = np.ones(1 << 25, np.float32)
    value[-1] = NAN
    *screens, peak = shell.python("-c", PEAK, dump(writer, big=(value, "Sqrt"))).out.splitlines()
    assert "big:0 holds 1 NaN among 33,554,432 values." in screens
    assert int(peak) * 1024 < value.nbytes
