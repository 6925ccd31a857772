"""`tensorstep.tfdbg`: what code written for tfdbg relies on."""

import sys

import numpy as np
import pytest

import tensorstep as ts
import tensorstep.tfdbg as tf_debug
from tensorstep.plugins.tfdbg.tfdbg_pb2 import Event

CPU = "/job:localhost/replica:0/task:0/device:CPU:"


@pytest.fixture
def load(dumps):
    return lambda name: tf_debug.DebugDumpDir(dumps[f"tf222_{name}"])


def test_values_and_facts_for_each_execution(load):
    dump, key = load("loop"), ("loop/add", 0, "DebugIdentity")
    values, paths = dump.get_tensors(*key), dump.get_tensor_file_paths(*key)
    assert values == list(range(1, len(values) + 1)) and len(values) > 5
    assert [tf_debug.load_tensor_from_event_file(path) for path in paths] == values
    data = dump.watch_key_to_data("loop/add:0:DebugIdentity")
    assert dump.get_rel_timestamps(*key) == [datum.timestamp - dump.t0 for datum in data]
    assert dump.get_dump_sizes_bytes(*key) == [datum.dump_size_bytes for datum in data]
    assert (data[0].tensor_name, data[0].extended_timestamp) == ("loop/add:0", paths[0][-16:])
    with open(paths[2], "rb") as file:
        assert tf_debug.load_tensor_from_event(Event.FromString(file.read())) == 3


def test_a_value_is_the_callers_own(load):
    datum = load("loop").watch_key_to_data("loop/sq:0:DebugIdentity")[0]
    datum.get_tensor()[:] = 0
    assert datum.get_tensor().any()


@pytest.mark.parametrize(
    "method", ["get_tensors", "get_tensor_file_paths", "get_rel_timestamps", "get_dump_sizes_bytes"]
)
@pytest.mark.parametrize(
    "key", [("y", 1, "DebugIdentity"), ("z", 0, "DebugIdentity"), ("y", 0, "")]
)
def test_a_missing_watch_key(load, method, key):
    with pytest.raises(tf_debug.WatchKeyDoesNotExistInDebugDumpDirError):
        getattr(load("two_devices"), method)(*key)


def test_watch_keys(load):
    dump = load("summary")
    assert dump.debug_watch_keys("root") == ["root:0:DebugNumericSummary", "root:0:DebugNanCount"]
    assert dump.debug_watch_keys("text") == dump.watch_key_to_data("text:0:DebugIdentity") == []
    assert dump.get_tensors("x", 0, "DebugNanCount") == [[1]]
    assert dump.get_tensors("_arg_x_0_0", 0, "DebugNanCount") == [[1]]


def test_the_arguments_of_find(load):
    dump = load("two_devices")

    def found(**options):
        return [datum.node_name for datum in dump.find(tf_debug.has_inf_or_nan, **options)]

    assert found(first_n=1) == ["first_bad"]
    assert found(device_name=f"{CPU}0") == ["first_bad/_3", "second_bad", "third_bad/_7"]
    assert found(exclude_node_names="first|.*/_") == ["second_bad", "third_bad"]
    assert [d.node_name for d in dump.find(lambda _, t: t.dtype == np.int32)] == ["Const"]
    with pytest.raises(ValueError, match="no device named"):
        found(device_name="/gpu:0")


def test_watch_key_to_data_takes_a_device(load):
    dump = load("two_devices")
    assert len(dump.watch_key_to_data("y:0:DebugIdentity", f"{CPU}0")) == 1
    assert dump.watch_key_to_data("y:0:DebugIdentity", f"{CPU}1") == []


def test_a_name_on_two_devices_needs_the_device(dumps, tmp_path):
    root = dumps.copy("tf222_loop", tmp_path / "dump")
    [first] = root.glob("_tfdbg_device_*")
    first.with_name(first.name.replace("CPU_0", "XLA_GPU_1")).symlink_to(first)
    dump = tf_debug.DebugDumpDir(root)
    other = "/job:localhost/replica:0/task:0/device:XLA_GPU:1"
    assert dump.node_device("i0") == [f"{CPU}0", other]
    assert dump.get_tensors("i0", 0, "DebugIdentity", other) == [0]
    assert tf_debug.ExpressionEvaluator(dump).evaluate(f"`{other}:i0:0` + 1") == 1
    for ask in (dump.node_op_type, lambda node: dump.get_tensors(node, 0, "DebugIdentity")):
        with pytest.raises(ValueError, match="multiple devices"):
            ask("i0")


def test_the_graph(load):
    dump = load("loop")
    assert dump.node_exists("loop/sq") and not dump.node_exists("__copy_loop/sq_0")
    assert dump.node_device("loop/sq") == f"{CPU}0"
    assert dump.node_attributes("loop/sq")["T"].type == 1
    assert sorted(dump.node_recipients("loop/Switch_1")) == ["loop/Exit_1", "loop/Identity_1"]
    assert dump.node_recipients("loop/Identity", is_control=True) == ["loop/add/y"]
    assert dump.transitive_inputs("loop/Less") == ["loop/Merge", "loop/Less/y"]
    assert dump.transitive_inputs("loop/add/y", include_control=False) == []
    path = ["loop/Switch_1:1", "loop/Identity_1", "loop/sq"]
    assert dump.find_some_path("loop/Switch_1", "loop/sq") == path
    assert dump.find_some_path("loop/sq", "i0") is None
    with pytest.raises(ValueError, match="did you mean loop/sq"):
        dump.node_inputs("loop/sqq")


def test_a_variable_leads_back_to_what_assigns_it(load):
    dump = load("uninitialized")
    assert dump.transitive_inputs("ref_var") == []
    path = dump.find_some_path("ref_var/initial_value", "ref_var", include_reversed_ref=True)
    assert path == ["ref_var/initial_value", "ref_var/Assign", "ref_var"]


def test_graph_defs_with_and_without_the_debuggers_nodes(load):
    dump = load("loop")
    [graph] = dump.partition_graphs()
    clean = dump.reconstructed_non_debug_partition_graphs()[f"{CPU}0"]
    assert clean == tf_debug.reconstruct_non_debug_graph_def(graph)
    assert len(graph.node) > len(clean.node)
    inputs = {node.name: node.input for node in clean.node}
    assert (list(inputs), inputs["loop/add/y"]) == (dump.nodes(), ["^loop/Identity"])


def test_given_graphs_stand_in_for_missing_ones(dumps, load, tmp_path):
    root = dumps.copy("tf222_loop", tmp_path / "dump")
    next(root.rglob("_tfdbg_graph_*")).unlink()
    with pytest.warns(UserWarning, match="graph of .* is missing"):
        bare = tf_debug.DebugDumpDir(root)
    assert not bare.loaded_partition_graphs()
    assert bare.get_tensors("i0", 0, "DebugIdentity") == [0]
    with pytest.raises(LookupError):
        bare.nodes()
    dump = tf_debug.DebugDumpDir(root, partition_graphs=load("loop").partition_graphs())
    assert dump.node_op_type("loop/sq") == "Square"


def test_tracebacks_need_the_python_graph(load):
    with pytest.raises(LookupError, match="set_python_graph"):
        load("loop").node_traceback("loop/sq:0")


@pytest.mark.parametrize(
    ("times", "problem"),
    [({"a": 1, "c": 2}, "c is not in the graph"), ({"a": 2, "b": 1}, "b precedes its input a")],
)
def test_validation(writer, times, problem):
    writer.graph(a=["Const"], b=["Neg", "a"])
    for name, time in times.items():
        writer.tensor(name, time, [1])
    with pytest.raises(ValueError, match=problem):
        tf_debug.DebugDumpDir(writer.root)
    assert tf_debug.DebugDumpDir(writer.root, validate=False).size == 2
    trace = ts.open(writer.root)
    assert problem in trace.warnings[0]
    assert trace.tensors[0].name == "a:0"


@pytest.mark.parametrize(
    ("name", "expression", "value"),
    [
        ("loop", "`loop/add:0`", 1),
        ("loop", "`loop/add:0[3]` > 3.5", True),
        ("loop", "`loop/add:0:DebugIdentity[2]`", 3),
        ("loop", "np.array_equal(`_arg_start_0_0:0`, `start:0`)", True),
        ("two_devices", f"`{CPU}1:first_bad:0`.shape", (3,)),
        ("two_devices", "`/job:localhost/replica:0/task:0/cpu:1:first_bad:0`.size", 3),
        ("summary", "`root:0:DebugNumericSummary`[2]", 3),
    ],
)
def test_expressions(load, name, expression, value):
    assert tf_debug.ExpressionEvaluator(load(name)).evaluate(expression) == value


def test_tdb_without_tensorflow_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.delitem(sys.modules, "tensorstep.tdb", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'tensorstep\[tensorflow\]'"):
        import tensorstep.tdb  # noqa: F401
