"""Debugger V2 dumps, against what TensorFlow's own reader saw in them."""

import shutil

import numpy as np
import pytest

import tensorstep as ts
from tensorstep.plugins.tfdbg.tfdbg_pb2 import DebugEvent

WITH_HEALTH = ("curt_health", "concise_health", "full_health", "full_tensor", "ring_buffer")
every_mode = pytest.mark.parametrize("mode", [*WITH_HEALTH, "shape", "no_tensor"])
DTYPES = {1: "float32", 2: "float64", 3: "int32", 9: "int64", 10: "bool", 19: "float16"}


def paired(dumps, mode):
    """Each of our tensors, with TensorFlow's record of its op and of its value or vector."""
    trace, expected = dumps.open(f"v2_{mode}"), dumps.expected(f"v2_{mode}")
    eager = [tensor for tensor in trace.tensors if tensor.site.scope == "eager"]
    traced = [tensor for tensor in trace.tensors if tensor.site.scope != "eager"]
    outputs = [(e, slot) for e in expected["executions"] for slot in range(len(e["output_ids"]))]
    for tensor, (record, slot) in zip(eager, outputs, strict=True):
        held = record.get("tensors") or record.get("vectors") or []
        place = {"slot": slot, "device": record["devices"][slot]}
        yield tensor, record | place, held[slot] if held else None
    for tensor, record in zip(traced, expected["graph_traces"], strict=True):
        ops = {op["name"]: op for op in expected["graphs"][record["graph_id"]]["ops"]}
        yield tensor, ops[record["name"]] | record, record.get("tensor") or record.get("vector")


@every_mode
def test_ops_times_and_stacks(dumps, mode):
    pairs = list(paired(dumps, mode))
    start = pairs[0][1]["wall_time"] - pairs[0][0].time
    for tensor, record, _ in pairs:
        assert (tensor.op, tensor.slot) == (record["op_type"], record["slot"])
        assert tensor.device == record["device"]
        assert start + tensor.time == pytest.approx(record["wall_time"], abs=1e-6)
        assert list(tensor.site.frame[:3]) == record["user_frame"]
        assert not any("dumping_callback" in frame.file for frame in tensor.site.stack)
        if "name" in record:
            assert (tensor.site.name, list(tensor.site.inputs)) == (
                record["name"],
                record["inputs"],
            )
        else:
            assert 2 <= len(tensor.site.stack) < record["stack_depth"]
            assert len(tensor.inputs) == len(record["input_ids"]) or record["graph_id"]


def test_full_tensor_gives_the_values(dumps):
    for tensor, _, value in paired(dumps, "full_tensor"):
        assert tensor.has_value == bool(value)
        if value:
            dumps.assert_value(tensor.value(), value)


@pytest.mark.parametrize("mode", ["concise_health", "full_health", "shape"])
def test_vectors_become_facts_about_their_tensors(dumps, mode):
    for tensor, _, vector in paired(dumps, mode):
        assert not tensor.has_value
        stats = tensor.stats
        if vector and mode == "shape":
            _, dtype, rank, size, *dims = vector
            assert (tensor.dtype, len(tensor.shape)) == (DTYPES[dtype], rank)
            assert (np.prod(tensor.shape), list(tensor.shape[-6:])) == (size, dims[: int(rank)])
        elif vector and mode == "full_health":
            assert [stats.neg_inf, stats.pos_inf, stats.nan] == vector[5:8]
            assert (tensor.dtype, stats.zero) == (DTYPES[vector[2]], vector[9])
        elif vector:
            assert [stats.neg_inf, stats.pos_inf, stats.nan] == vector[2:]


@pytest.mark.parametrize("mode", WITH_HEALTH)
def test_the_filter_finds_what_the_monitor_finds(dumps, mode):
    alerts = dumps.expected(f"v2_{mode}")["has_inf_or_nan"]
    found = dumps.open(f"v2_{mode}").find("has_inf_or_nan")
    assert [(t.op, t.slot) for t in found] == [(a["op_type"], a["slot"]) for a in alerts]


@pytest.mark.parametrize(
    ("mode", "filter"),
    [("shape", "has_inf_or_nan"), ("no_tensor", "has_inf_or_nan"), ("curt_health", "has_nan")],
)
def test_what_a_mode_cannot_tell_is_not_answered(dumps, mode, filter):
    with pytest.raises(ts.NotRecordedError):
        dumps.open(f"v2_{mode}").find(filter)


@every_mode
def test_a_circular_buffer_is_reported_only_where_it_dropped_records(dumps, mode):
    warnings = dumps.open(f"v2_{mode}").warnings
    assert len(warnings) == (2 if mode == "ring_buffer" else 0)
    assert all("only the last 10 records" in warning for warning in warnings)


def traces_file(root):
    return next(root.glob("*.graph_execution_traces"))


def test_a_full_default_buffer_is_reported(dumps, writer, tmp_path):
    root = dumps.copy("v2_no_tensor", tmp_path / "full")
    event = DebugEvent(wall_time=1, graph_trace={"graph_id": "g", "op_name": "x", "mode": 1})
    traces_file(root).write_bytes(writer.record(event.SerializeToString()) * 1000)
    assert "seems to hold only the last 1000 records" in ts.open(root).warnings[0]


def test_typed_lists_and_a_nan_in_bfloat16(dumps):
    trace = dumps.open("flow_listed")
    values = {tensor.dtype: tensor.value().tolist() for tensor in trace.executions("eager/Cast")}
    numbers = ("bfloat16", "float16", "complex64", "int8", "uint16")
    assert values == {**{dtype: [0, 2, 100] for dtype in numbers}, "bool": [False, True, True]}
    assert trace["eager/Cast_2"].value().tolist() == [1, -3]
    assert [tensor.name for tensor in trace.find("has_nan")] == ["eager/Cast_1:0"]


def test_a_large_tensor_stays_in_its_file(dumps, writer, tmp_path):
    root = dumps.copy("v2_full_tensor", tmp_path / "large")
    array = np.arange(1 << 21, dtype=np.float32)
    array[-1] = np.nan
    tensor = writer.proto(array).SerializeToString()
    trace = {"graph_id": "g", "op_name": "large", "mode": 7, "tensor": tensor}
    with traces_file(root).open("ab") as file:
        file.write(writer.record(DebugEvent(wall_time=2e9, graph_trace=trace).SerializeToString()))
    found = ts.open(root).find("has_nan")[-1]
    assert (found.name, found.value(np.s_[7:9]).tolist()) == ("large:0", [7, 8])


def test_a_step_ends_with_the_optimizer_or_else_with_a_call(dumps):
    assert [t.step for t in dumps.open("v2_full_health").executions("Log")] == [0, 1]
    trace = dumps.open("flow_training")
    assert [t.step for t in trace.executions("eager/Sqrt")] == [0, 1, 2]
    assert [t.step for t in trace.executions("eager/SqrtGrad")] == [0, 1, 2]
    phases = {site.op: site.phase for site in trace.sites}
    ops = ("Sqrt", "Tile", "ResourceApplyGradientDescent")
    assert [phases[op] for op in ops] == ["forward", "backward", "optimizer"]


def test_two_runs_in_one_folder_follow_each_other(dumps, tmp_path):
    for name in ("v2_full_health", "v2_full_tensor"):
        shutil.copytree(dumps[name], tmp_path, dirs_exist_ok=True)
    trace = ts.open(tmp_path)
    assert trace.warnings == []
    logs = trace.executions("Log")
    assert [(t.step, t.has_value) for t in logs] == [(0, False), (1, False), (2, True), (3, True)]
    assert [t.inputs[0].step for t in logs] == [0, 1, 2, 3]
    one = ts.open(min(tmp_path.glob("*.metadata")))
    assert len(one.tensors) == len(dumps.open("v2_full_health").tensors)


def test_source_is_shown_without_the_program(dumps, execute):
    root = dumps["v2_full_health"]
    assert "v2_visible.py" in execute(root, "ls")
    assert "tf.math.log(p)" in execute(root, "ps v2_visible.py")
    assert "tf.math.log(p)" in execute(root, "ni -t Log")
