"""Stray files change nothing, damage costs only what it touches, and nothing is silently empty."""

import os
import random
import shutil

import numpy as np
import pytest

import tensorstep as ts
import tensorstep.tfdbg as tf_debug
from tensorstep.plugins.tfdbg.tfdbg_pb2 import DebugEvent

each_layout = pytest.mark.parametrize("name", ["tf222_nan_step", "tf113_runs", "v2_full_tensor"])


def listing(trace):
    return [(t.name, t.step, t.kinds, t.shape) for t in trace.tensors]


@each_layout
def test_stray_files_and_an_odd_path_change_nothing(dumps, name, tmp_path):
    root = dumps.copy(name, tmp_path / "résumé [1] *" / "copy (2)")
    for path in [root, *root.rglob("*")]:
        if path.is_dir():
            for stray in (".DS_Store", "notes.txt", "a_b_c_d", "x_0_DebugIdentity_1.bak"):
                (path / stray).write_bytes(b"\0\1stray")
            (path / "loop").symlink_to(path)
            os.mkfifo(path / "pipe_0_DebugIdentity_1")
        else:
            path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")
    trace = ts.open(root)
    assert (listing(trace), trace.warnings) == (listing(dumps.open(name)), [])


@pytest.mark.parametrize("kept", [0, 9, 40, -1])
def test_a_cut_tensor_file_costs_only_its_value(dumps, tmp_path, kept):
    root = dumps.copy("tf222_nan_step", tmp_path / "dump")
    [path] = root.glob("*/xent/Mean_0_*")
    path.write_bytes(path.read_bytes()[:kept])
    others = dumps.open("tf222_nan_step").find("has_nan").names()
    others.remove("xent/Mean:0")
    trace = ts.open(root)
    assert trace.warnings == [f"{path} is cut off or damaged"]
    with pytest.warns(UserWarning, match="1 of 82"):
        assert trace.find("has_nan").names() == others
    with pytest.raises(ts.NotRecordedError, match=path.name):
        trace["xent/Mean"].value()
    with pytest.warns(UserWarning, match=path.name):
        dump = tf_debug.DebugDumpDir(root)
    assert len(dump.find(lambda datum, tensor: True)) == 81
    with pytest.raises(ts.TensorstepError, match=path.name):
        tf_debug.load_tensor_from_event_file(path)


@pytest.mark.parametrize("pattern", ["*/_tfdbg_graph_*", "_tfdbg_core_*"])
def test_a_cut_graph_or_metadata_file_costs_no_tensor(dumps, tmp_path, pattern):
    root = dumps.copy("tf222_nan_step", tmp_path / "dump")
    [path] = root.glob(pattern)
    path.write_bytes(path.read_bytes()[:50])
    trace = ts.open(root)
    assert listing(trace) == listing(dumps.open("tf222_nan_step"))
    [warning] = trace.warnings
    assert path.name in warning


def test_a_file_that_changes_after_opening_is_named(writer):
    writer.graph(x=["Const"])
    path = writer.tensor("x", 1, np.ones(1 << 21, np.float32))
    trace, dump = ts.open(writer.root), tf_debug.DebugDumpDir(writer.root)
    os.truncate(path, 1 << 20)
    with pytest.warns(UserWarning, match=path.name):
        assert dump.find(tf_debug.has_inf_or_nan) == []
    with pytest.raises(ts.NotRecordedError, match=path.name):
        trace["x"].value()
    with pytest.raises(ts.NotRecordedError, match=path.name):
        trace.find("has_nan")


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": [1 << 40], "tensor_content": b"1234"},
        {"shape": [1 << 40], "float_val": [1]},
        {"shape": [1 << 62, 1 << 62, 0]},
        {"shape": [-1, -1], "tensor_content": b"1234"},
        {"shape": [1] * 100, "tensor_content": b"1234"},
        {"shape": [1], "float_val": [1, 2]},
        {"shape": [1 << 40], "content_size": 1 << 42},
    ],
)
def test_declared_sizes_are_checked(writer, fields):
    writer.graph(x=["Const"])
    path = writer.tensor("x", 1, writer.proto(dtype=1, **fields))
    with pytest.raises(ts.NotRecordedError, match=path.name):
        ts.open(writer.root)["x"].value()


@pytest.mark.parametrize("at", [0, 5, 9, 30], ids=["size", "huge size", "checksum", "payload"])
def test_a_flipped_byte_costs_one_record(dumps, tmp_path, at):
    root = dumps.copy("v2_full_health", tmp_path / "dump")
    [path] = root.glob("*.graph_execution_traces")
    data = bytearray(path.read_bytes())
    data[at] ^= 0x40
    path.write_bytes(data)
    trace, whole = ts.open(root), listing(dumps.open("v2_full_health"))
    whole.remove(("MatMul/ReadVariableOp:0", 0, 0, None))
    assert listing(trace) == whole
    [warning] = trace.warnings
    assert f"{path} is cut off or damaged at byte 0" in warning


def test_a_record_that_declares_more_than_its_file_holds(dumps, writer, tmp_path):
    root = dumps.copy("v2_full_health", tmp_path / "cut")
    with next(root.glob("*.execution")).open("ab") as file:
        file.write(writer.record(b"short", size=1 << 60))
    trace = ts.open(root)
    assert listing(trace) == listing(dumps.open("v2_full_health"))
    assert ".execution is cut off" in trace.warnings[0]


def test_a_lost_source_record_does_not_shift_the_others(dumps, tmp_path):
    root = dumps.copy("v2_full_health", tmp_path / "dump")
    [path] = root.glob("*.source_files")
    path.write_bytes(b"\xff" + path.read_bytes()[1:])
    assert ts.open(root)["eager/Log"].site.frame[:2] == ("/project/v2_visible.py", 10)


@pytest.mark.parametrize("suffix", ["metadata", "source_files", "stack_frames", "graphs"])
def test_a_missing_file_of_a_set_costs_no_tensor(dumps, tmp_path, suffix):
    root = dumps.copy("v2_full_health", tmp_path / "dump")
    [path] = root.glob(f"*.{suffix}")
    path.unlink()
    trace = ts.open(root)
    assert listing(trace) == listing(dumps.open("v2_full_health"))
    [warning] = trace.warnings
    assert path.name in warning


@each_layout
def test_random_damage_never_raises_anything_else(dumps, name, tmp_path, capsys):
    root, chance = dumps.copy(name, tmp_path / "dump"), random.Random(0)
    files = sorted(path for path in root.rglob("*") if path.is_file())
    for _ in range(15):
        for path in chance.sample(files, len(files) // 5 + 1):
            data = bytearray(path.read_bytes())
            data[chance.randrange(len(data))] = chance.randrange(256)
            path.write_bytes(data)
        trace = ts.open(root)
        assert [t.stats for t in trace.tensors] and [dict(site.attributes) for site in trace.sites]
    assert capsys.readouterr().err == ""


def test_a_folder_with_no_dump_is_an_error(dumps, tmp_path):
    (tmp_path / ".DS_Store").touch()
    for load in (ts.open, tf_debug.DebugDumpDir):
        for path in (tmp_path, tmp_path / "missing", tmp_path / ".DS_Store"):
            with pytest.raises(ts.TensorstepError, match=path.name):
                load(path)
    with pytest.raises(OSError, match=r"tensorstep\.open reads the Debugger V2 dump"):
        tf_debug.DebugDumpDir(dumps["v2_shape"])


def test_a_dump_without_tensors_says_why(dumps, writer, tmp_path):
    writer.graph(x=["Const"])
    with pytest.raises(ts.TensorstepError, match="holds no tensors: no watch matched"):
        ts.open(writer.root)
    root = dumps.copy("v2_shape", tmp_path / "unflushed")
    for path in root.glob("*execution*"):
        path.write_bytes(b"")
    with pytest.raises(ts.TensorstepError, match="ended before it was flushed"):
        ts.open(root)


def test_a_device_folder_opens_its_dump(dumps):
    [device] = dumps["tf222_loop"].glob("_tfdbg_device_*")
    assert listing(ts.open(device)) == listing(dumps.open("tf222_loop"))


def test_the_other_format_in_the_same_folder_is_mentioned(dumps, tmp_path):
    for name in ("tf222_loop", "v2_shape"):
        shutil.copytree(dumps[name], tmp_path, dirs_exist_ok=True)
    assert "a Debugger V2 dump lies here too" in ts.open(tmp_path).warnings[0]


def test_control_characters_in_names_never_reach_the_terminal(dumps, writer, tmp_path, shell):
    name = "a\x1b[2Jb\x07"
    writer.graph(**{name: ["Op\x1b[31m"]})
    writer.tensor(name, 1, [np.nan])
    writer.tensor(f"{name}cut", 2, [1]).write_bytes(b"")
    root = dumps.copy("v2_no_tensor", tmp_path / "v2")
    event = DebugEvent(wall_time=2e9, execution={"op_type": name, "output_ids": [1], "mode": 1})
    with next(root.glob("*.execution")).open("ab") as file:
        file.write(writer.record(event.SerializeToString()))
    for path in (writer.root, root):
        ran = shell.tensorstep("open", path, "-c", "lt", "-c", "ri")
        assert "[2Jb" in ran.out
        assert not {"\x1b", "\x07"} & set(ran.out + ran.err)
