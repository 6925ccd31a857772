"""Which execution of each input an op read. Recomputing the op from them shows it."""

import numpy as np
import pytest

import tensorstep as ts
import tensorstep.tfdbg as tf_debug

FORWARDS = ("Identity", "Enter", "Exit", "NextIteration", "Merge", "LoopCond", "_Recv")
RECOMPUTE = {
    **dict.fromkeys((*FORWARDS, "Placeholder"), lambda x: x),
    **dict.fromkeys(("Add", "AddV2"), np.add),
    "Switch": lambda x, _: x,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Less": np.less,
    "Square": np.square,
    "Exp": np.exp,
}


def edges(tensor):
    return [(source.name, source.execution) for source in tensor.inputs]


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("tf113_loop", 130),
        ("tf222_loop", 130),
        ("tf113_nan_step", 15),
        ("tf222_two_devices", 5),
        ("tf222_runs", 6),
        ("v2_full_tensor", 12),
        ("flow_nested", 240),
        ("flow_functions", 40),
    ],
)
def test_every_op_can_be_recomputed_from_its_inputs(dumps, name, least):
    checked = 0
    for tensor in dumps.open(name).tensors:
        assert all(source.row < tensor.row for source in tensor.inputs)
        is_index = tensor.op == "Merge" and tensor.slot == 1
        known = tensor.inputs and all(source.has_value for source in tensor.inputs)
        hidden_operand = tensor.name == "outer/inner/add_2:0"
        if tensor.op in RECOMPUTE and known and not is_index and not hidden_operand:
            with np.errstate(all="ignore"):
                value = RECOMPUTE[tensor.op](*(source.value() for source in tensor.inputs))
            np.testing.assert_allclose(tensor.value(), value, 1e-5, 1e-37, err_msg=repr(tensor))
            checked += 1
    assert checked >= least


def test_edges_cross_devices_where_nothing_between_was_dumped(dumps):
    trace = dumps.open("tf113_two_devices")
    assert edges(trace["second_bad"]) == [("first_bad:0", 0), ("second_bad/y:0", 0)]
    assert trace["second_bad"].device != trace["first_bad"].device


def test_hidden_loops_and_conds_are_looked_through(dumps):
    trace = dumps.open("flow_sparse")
    less, double = "outer/cond/less:0", "outer/cond/double:0"
    assert [edges(tensor) for tensor in trace.executions("outer/chosen")] == [
        [source]
        for source in [(less, 0), (double, 0), (less, 1), (less, 2), (double, 1), (less, 3)]
    ]
    assert edges(trace.executions(less)[2]) == [("outer/inner/sum:0", 15), ("x:0", 1)]
    assert ("outer/inner/sum:0", 1) in edges(trace.executions("outer/inner/sum")[2])


def test_edges_lead_into_and_out_of_functions(dumps):
    trace = dumps.open("v2_curt_health")
    assert edges(trace.executions("MatMul")[1]) == [
        ("eager/Mul:0", 0),
        ("MatMul/ReadVariableOp:0", 1),
    ]
    assert edges(trace["eager/step_1"]) == [("Neg:0", 1)]


def test_functions_that_share_a_node_name_are_told_apart(dumps):
    trace = dumps.open("flow_functions")
    assert trace["triple"].value().tolist() == [3, 0]
    assert edges(trace["main/triple"]) == [("cond/cancel:0", 0), ("main/y:0", 0)]


def test_inputs_come_first_where_times_tie(writer):
    writer.graph(a=["Neg", "b"], b=["Neg", "c"], c=["Const"])
    for name in "abc":
        writer.tensor(name, 5, [np.nan])
    trace = ts.open(writer.root)
    assert (trace.tensors.names(), trace.warnings) == (["c:0", "b:0", "a:0"], [])
    assert tf_debug.DebugDumpDir(writer.root).find(tf_debug.has_inf_or_nan)[0].node_name == "c"


def test_a_cycle_that_no_graph_could_run_still_opens(writer):
    writer.graph(a=["Neg", "b"], b=["Neg", "a"], c=["Neg", "c"])
    for name in "abc":
        writer.tensor(name, 5, [1])
    tensors = ts.open(writer.root).tensors
    assert len(tensors) == 3
    assert all(source.row < tensor.row for tensor in tensors for source in tensor.inputs)


def test_a_long_chain_needs_no_recursion(writer):
    chain = {f"n{i}": ["Neg", f"n{i - 1}"] for i in range(1, 5000)}
    writer.graph(n0=["Const"], **chain)
    writer.tensor("n0", 1, [1])
    writer.tensor("n4999", 2, [-1])
    dump = tf_debug.DebugDumpDir(writer.root)
    assert dump.transitive_inputs("n4999") == [f"n{i}" for i in range(4998, -1, -1)]
    assert dump.find_some_path("n0", "n4999") == [f"n{i}" for i in range(5000)]
    assert edges(dump.trace["n4999"]) == [("n0:0", 0)]


def test_an_operand_that_the_circular_buffer_dropped_is_marked(dumps):
    [operand] = dumps.open("v2_ring_buffer")["gradient_tape/Reciprocal"].inputs
    with pytest.raises(ts.NotRecordedError, match="Softmax:0 has no value: the circular buffer"):
        operand.value()


@pytest.mark.parametrize(
    ("name", "tensor", "culprit"),
    [
        ("tf113_nan_step", "", "xent/Log:0"),
        ("tf222_nan_step", "", "xent/Log:0"),
        ("tf113_two_devices", "", "first_bad:0"),
        ("tf222_two_devices", "", "first_bad:0"),
        ("tf222_loop", "", "loop/sq:0"),
        ("tf222_runs", "", "mul:0"),
        ("flow_functions", "", "while/grow:0"),
        ("v2_full_tensor", "eager/step_1", "Log:0"),
        ("v2_curt_health", "eager/step_1", "Log:0"),
        ("v2_concise_health", "eager/step_1", "Log:0"),
        ("v2_full_health", "eager/step_1", "Log:0"),
    ],
)
def test_why_follows_the_edges_to_the_birth(dumps, name, tensor, culprit):
    response = ts.Session(ts.Registry(), dumps.open(name)).execute(f"why {tensor}")
    assert response.result.verdict.culprit.tensor == culprit
