"""Version 1 dumps, against what TensorFlow's own reader saw in them."""

import re
import shutil
import tracemalloc

import numpy as np
import pytest

import tensorstep as ts
import tensorstep.tfdbg as tf_debug

VERSIONS = ("tf113", "tf222")
KINDS = ("dtypes", "loop", "names", "nan_step", "runs", "summary", "two_devices", "uninitialized")
every_dump = pytest.mark.parametrize("name", [f"{v}_{kind}" for v in VERSIONS for kind in KINDS])
both_versions = pytest.mark.parametrize("version", VERSIONS)


def runs_of(dumps, name):
    expected = dumps.expected(name)
    return [(dumps[name] / run.get("dir", ""), run) for run in expected.get("runs", [expected])]


def is_bad(tensor):
    values = tensor.get("values")
    if tensor["debug_op"] == "DebugNumericSummary":
        return bool(values[2] or values[3] or values[7])
    return bool(values[0] if values else tensor.get("nan") or tensor.get("inf"))


def our_name(tensor):
    return f"{re.sub(r'^_arg_(.*)_0_[0-9]$', lambda m: m[1], tensor['name'])}:{tensor['slot']}"


@every_dump
def test_the_face_gives_every_tensor_file(dumps, name):
    for root, expected in runs_of(dumps, name):
        dump = tf_debug.DebugDumpDir(root)
        data = dump.dumped_tensor_data
        assert [d.timestamp for d in data] == [t["timestamp"] for t in expected["tensors"]]
        assert (dump.size, dump.t0) == (len(data), expected["t0"])
        by_path = {datum.file_path: datum for datum in data}
        for tensor in expected["tensors"]:
            datum = by_path[str(root / tensor["file"])]
            found = (datum.node_name, datum.output_slot, datum.debug_op, datum.device_name)
            assert found == tuple(tensor[key] for key in ("name", "slot", "debug_op", "device"))
            assert datum.dump_size_bytes == tensor["file_bytes"]
            assert vars(tf_debug.DebugTensorDatum(root, tensor["file"])) == vars(datum)
            value = datum.get_tensor()
            if tensor["status"] == "ok":
                dumps.assert_value(value, tensor)
            else:
                assert value.initialized == (tensor["status"] == "inconvertible")


@every_dump
def test_the_face_gives_the_graph_and_the_metadata(dumps, name):
    for root, expected in runs_of(dumps, name):
        dump = tf_debug.DebugDumpDir(root)
        assert dump.devices() == expected["devices"]
        assert [dump.core_metadata._asdict()] == expected["core_metadata"]
        assert dump.run_fetches_info == expected["fetches_info"]
        assert dump.run_feed_keys_info == expected["feed_keys_info"]
        assert expected["nodes"] == {
            device: {
                node: {
                    "op": dump.node_op_type(node, device),
                    "inputs": dump.node_inputs(node, device_name=device),
                    "control_inputs": dump.node_inputs(node, True, device),
                }
                for node in dump.nodes(device)
            }
            for device in dump.devices()
        }


@every_dump
def test_find_gives_what_is_truly_non_finite_in_time_order(dumps, name):
    for root, expected in runs_of(dumps, name):
        dump = tf_debug.DebugDumpDir(root)
        truth = [(t["timestamp"], str(root / t["file"])) for t in expected["tensors"] if is_bad(t)]
        wrapped = lambda datum, tensor: tf_debug.has_inf_or_nan(datum, tensor)  # noqa: E731
        for predicate in (tf_debug.has_inf_or_nan, wrapped):
            found = [(datum.timestamp, datum.file_path) for datum in dump.find(predicate)]
            assert sorted(found) == sorted(truth)
            assert [time for time, _ in found] == [time for time, _ in truth]


@every_dump
def test_the_trace_holds_every_value(dumps, name):
    trace, seen, bad = dumps.open(name), {}, set()
    assert trace.warnings == []
    for step, (_, expected) in enumerate(runs_of(dumps, name)):
        for tensor in expected["tensors"]:
            key = f"{our_name(tensor)}:{tensor['debug_op']}"
            execution = seen[key] = seen.get(key, -1) + 1
            ours = trace.executions(key)[execution]
            assert (ours.step, ours.execution, ours.device) == (step, execution, tensor["device"])
            assert list(ours.shape) == tensor["shape"]
            assert trace.columns["dump_size"][ours.row] == tensor["file_bytes"]
            assert ours.has_value == (tensor["status"] == "ok")
            if ours.has_value:
                dumps.assert_value(ours.value(), tensor)
            if is_bad(tensor):
                bad.add((ours.name, execution))
    assert {(t.name, t.execution) for t in trace.find("has_inf_or_nan")} == bad


@both_versions
def test_the_first_nan_is_the_earliest_on_any_device(dumps, version):
    dump = tf_debug.DebugDumpDir(dumps[f"{version}_two_devices"])
    found = [datum.node_name for datum in dump.find(tf_debug.has_inf_or_nan)]
    assert [name for name in found if "/" not in name] == ["first_bad", "second_bad", "third_bad"]
    assert dumps.open(f"{version}_two_devices").find("has_inf_or_nan")[0].name == "first_bad:0"


@both_versions
def test_a_nan_in_bfloat16_is_found(dumps, version):
    dump = tf_debug.DebugDumpDir(dumps[f"{version}_dtypes"])
    assert "bfloat16/cast" in [datum.node_name for datum in dump.find(tf_debug.has_inf_or_nan)]
    assert tf_debug.has_inf_or_nan(None, dump.get_tensors("bfloat16/cast", 0, "DebugIdentity")[0])


def test_a_summary_becomes_the_statistics_of_its_tensor(dumps):
    trace = dumps.open("tf222_summary")
    assert [tensor.name for tensor in trace.tensors] == ["x:0", "root:0", "isnan:0", "as_int:0"]
    root = trace["root:0"]
    assert (root.dtype, root.shape, root.has_value) == ("float32", (2, 4), False)
    assert root.stats == ts.Stats(3, 0, 1, 1, 0.0, 3.0, 1.5, 1.25**0.5)
    assert trace["root:0:DebugNanCount"].value().tolist() == [3]
    with pytest.raises(ts.NotRecordedError, match="only a summary"):
        root.value()


def test_the_summary_of_an_empty_tensor_is_not_flagged(writer):
    vector = np.array([1, 0, 0, 0, 0, 0, 0, 0, np.inf, -np.inf, np.nan, np.nan, 1, 1, 0])
    writer.graph(empty=["Const"])
    writer.tensor("empty", 5, vector, debug_op="DebugNumericSummary")
    assert ts.open(writer.root).find("has_inf_or_nan") == []
    dump = tf_debug.DebugDumpDir(writer.root)
    assert dump.find(tf_debug.has_inf_or_nan) == []
    assert not tf_debug.has_inf_or_nan(dump.dumped_tensor_data[0], vector)


def test_a_count_of_no_nans_says_nothing_about_infinities(dumps, tmp_path):
    root = dumps.copy("tf222_summary", tmp_path / "dump")
    for path in root.rglob("*DebugNumericSummary*"):
        path.unlink()
    trace = ts.open(root)
    assert [tensor.name for tensor in trace.find("has_nan")] == ["x:0", "root:0"]
    with pytest.raises(ts.NotRecordedError):
        trace.find("has_inf")


def test_a_fed_value_goes_by_the_placeholders_name(dumps, execute):
    trace = dumps.open("tf222_nan_step")
    assert trace["x:0"].site.role == "enter"
    assert trace["x:0"].row == trace["_arg_x_0_1:0"].row
    assert trace["hidden/MatMul"].site.inputs[0] == "x:0"
    assert "float32[5, " in execute(dumps["tf222_nan_step"], "pt x:0")
    with pytest.raises(ts.NotRecordedError, match="x:0 has no value: it was not dumped"):
        dumps.open("tf113_nan_step")["x:0"].value()


@both_versions
def test_what_has_no_value_says_why(dumps, version):
    trace = dumps.open(f"{version}_uninitialized")
    with pytest.raises(ts.NotRecordedError, match="not initialised"):
        trace["ref_var"].value()
    with pytest.raises(ts.NotRecordedError, match="resource is opaque"):
        trace["resource_var"].value()


@both_versions
def test_a_wrappers_root_has_a_step_for_each_run(dumps, version, tmp_path):
    root = dumps.copy(f"{version}_runs", tmp_path / "root")
    for name, run in zip("dbca", sorted(root.iterdir()), strict=True):
        run.rename(root / name)
    trace = ts.open(root)
    assert [tensor.step for tensor in trace.executions("mul")] == [1, 2, 3]
    assert [(t.name, t.step) for t in trace.find("has_inf_or_nan")] == [("mul:0", 3), ("step:0", 3)]
    assert "fetches step:0; feeds k:0" in trace.info["step 3"]
    dump = tf_debug.DebugDumpDir(root)
    assert len(dump.core_metadata) == len(dump.run_fetches_info) == 4
    assert len(dump.get_tensors("mul", 0, "DebugIdentity")) == 3


def test_runs_into_one_folder_are_told_apart(dumps, tmp_path):
    for run in dumps["tf222_runs"].iterdir():
        shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    apart, together = dumps.open("tf222_runs"), ts.open(tmp_path)
    assert together.warnings == []
    for column in ("step", "execution", "inputs"):
        assert together.columns[column].tolist() == apart.columns[column].tolist()


def test_doubled_slashes_may_be_typed_or_not(writer):
    writer.graph(**{"a//b": ["Const"], "c": ["Neg", "a//b"]})
    writer.tensor("a/b", 1, [1])
    writer.tensor("c", 2, [-1])
    dump = tf_debug.DebugDumpDir(writer.root)
    assert dump.get_tensors("a//b", 0, "DebugIdentity") == [[1]]
    assert list(dump.trace["c"].inputs) == [dump.trace["a//b:0"]] == [dump.trace["a/b:0"]]


def test_sites_have_roles_phases_and_attributes(dumps):
    trace = dumps.open("tf113_nan_step")
    sites = {site.name: site for site in trace.sites}
    update = "GradientDescent/update_out/biases/ApplyGradientDescent"
    assert {name: (sites[name].role, sites[name].phase) for name in (
        "xent/Const", "hidden/weights", "xent/Log", "probs", "gradients/xent/Log_grad/mul", update
    )} == {
        "xent/Const": ("move", "forward"),
        "hidden/weights": ("enter", "forward"),
        "xent/Log": ("map", "forward"),
        "probs": ("mix", "forward"),
        "gradients/xent/Log_grad/mul": ("map", "backward"),
        update: ("mix", "optimizer"),
    }  # fmt: skip
    assert sites["xent/Log"].scope == "xent"
    assert sites["xent/Const"].attributes == {"dtype": "int32", "value": "int32[2] [0 1]"}
    assert sites["hidden/weights"].attributes["shape"] == "[6, 8]"
    assert update in sites["GradientDescent"].control_inputs


def test_a_slice_of_a_large_tensor_is_not_read_whole(writer):
    array = np.arange(1 << 21, dtype=np.float32).reshape(2048, 1024)
    array[-1, -1] = np.inf
    writer.graph(large=["Const"])
    writer.tensor("large", 1, array)
    ts.open(writer.root).find("has_inf_or_nan")  # so that imports are not counted
    tracemalloc.start()
    try:
        [tensor] = ts.open(writer.root).find("has_inf")
        part = tensor.value(np.s_[5, ::-256])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < array.nbytes / 4
    assert part.tolist() == array[5, ::-256].tolist()
    assert not part.flags.writeable
    np.testing.assert_array_equal(tensor.value(), array)


@pytest.mark.parametrize(
    ("code", "content", "dtype", "values"),
    [
        (24, b"\x3c\x7c", "float8_e5m2", [1, np.inf]),
        (25, b"\x38\x7f", "float8_e4m3fn", [1, np.nan]),
        (29, b"\x07\x0f", "int4", [7, -1]),
    ],
)
def test_narrow_dtypes(writer, code, content, dtype, values):
    writer.graph(x=["Const"])
    writer.tensor("x", 1, writer.proto(shape=[2], dtype=code, tensor_content=content))
    tensor = ts.open(writer.root)["x"]
    assert tensor.dtype == tensor.value().dtype.name == dtype
    np.testing.assert_array_equal(tensor.value().astype(float), values)
    assert bool(tensor.kinds) == (dtype != "int4")


def test_the_last_listed_element_repeats(writer):
    writer.graph(x=["Const"])
    writer.tensor("x", 1, writer.proto(shape=[2, 2], dtype=1, float_val=[1, 2]))
    assert ts.open(writer.root)["x"].value().tolist() == [[1, 2], [2, 2]]


def test_no_tensorflow_is_imported(dumps, shell):
    program = (
        "import sys, tensorstep as ts, tensorstep.tfdbg as d;"
        f"d.DebugDumpDir({str(dumps['tf222_loop'])!r}).find(d.has_inf_or_nan);"
        f"ts.open({str(dumps['v2_full_tensor'])!r}).find('has_inf_or_nan');"
        "print({'tensorflow', 'ml_dtypes'} & set(sys.modules))"
    )
    assert shell.python("-c", program).out == "set()\n"


def test_a_transposed_convolution_is_a_forward_op(writer):
    nodes = {
        "up/conv2d_transpose": ("Conv2DBackpropInput", "forward"),
        "unpool/MaxPoolGrad": ("MaxPoolGrad", "forward"),
        "gradients/Conv2D_grad/Conv2DBackpropInput": ("Conv2DBackpropInput", "backward"),
        "saliency/Relu_grad/ReluGrad": ("ReluGrad", "backward"),
    }
    writer.graph(**{name: [op] for name, (op, _) in nodes.items()})
    for time, name in enumerate(nodes, 10):
        writer.tensor(name, time, [1.0])
    sites = [tensor.site for tensor in ts.open(writer.root).tensors]
    assert {site.name: (site.op, site.phase) for site in sites} == nodes
    assert ts.graph_op_phase("Conv2DBackpropInput") == "forward"  # eagerly, where it has no name
