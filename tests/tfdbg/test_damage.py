"""Dumps that are cut or flipped give what is intact, or a clear error: never a wrong value."""

import os
import random
import warnings
from collections import Counter

import numpy as np
import pytest

import tensorstep as ts
import tensorstep.tfdbg as tf_debug
from tensorstep.plugins.tfdbg import tensorstep_open_trace as open_dump
from tensorstep.plugins.tfdbg.folder import tensor_in_event
from tensorstep.plugins.tfdbg.tfdbg_pb2 import DebugEvent, Event

MASKS = [1 << bit for bit in range(8)] + [0xFF]


def files_of(root):
    return sorted(path for path in root.rglob("*") if path.is_file())


def flipped(data, at, mask):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def value_of(tensor):
    try:
        array = tensor.value()
    except ts.NotRecordedError:
        return None
    elements = tuple(array.flat) if array.dtype == object else array.tobytes()
    return array.dtype, array.shape, elements


def values_in(trace):
    return {(t.name, t.step, t.execution): value_of(t) for t in trace.tensors}


def records_in(trace):
    """Without names and counts, which a lost record shifts."""
    known = (tensor for tensor in trace.tensors if tensor.op != "Input")
    return Counter((t.slot, t.dtype, t.shape, t.kinds, value_of(t)) for t in known)


@pytest.fixture
def use(monkeypatch, capsys):
    """Asks what a user would. With this setting, a fault of ours would print its traceback."""
    monkeypatch.setenv("TENSORSTEP_TRACEBACK", "1")
    registry = ts.Registry()

    def use(trace):
        session, last = ts.Session(registry, trace), ts.quote(trace.tensors[-1].site.name)
        about_one = [f"{command} {last}" for command in ("ni -a -t", "li -r", "pt -n 0", "why")]
        for line in ["lt", "lt -f has_inf_or_nan", "why", "ri", "ls", *about_one]:
            assert str(session.execute(line).document)
        assert "Traceback" not in capsys.readouterr().err

    return use


def test_every_cut_of_a_version_1_file_is_named_and_costs_nothing_else(dumps, tmp_path):
    root = dumps.copy("tf222_summary", tmp_path / "dump")
    whole = len(open_dump(root).tensors)
    for path in files_of(root):
        for size in reversed(range(len(data := path.read_bytes()))):
            os.truncate(path, size)
            trace = open_dump(root)
            assert [path.name in warning for warning in trace.warnings] == [True]
            assert len(trace.tensors) == whole
        path.write_bytes(data)


@pytest.mark.parametrize("name", ["tf222_dtypes", "tf113_dtypes"])
def test_no_cut_and_no_flip_outside_the_elements_gives_a_wrong_tensor(dumps, tmp_path, name):
    def seen(data):
        scratch.write_bytes(data)
        try:
            found = tf_debug.load_tensor_from_event_file(scratch)
        except ts.NotRecordedError:
            return None
        if not isinstance(found, np.ndarray):
            return found.initialized
        return found.shape, found.tolist() if found.dtype == object else found.tobytes()

    scratch, chance = tmp_path / "tensor", random.Random(0)
    for path in dumps[name].rglob("*_DebugIdentity_*"):
        data = path.read_bytes()
        tensor, whole = tensor_in_event(data), seen(data)
        if tensor.string_val or not tensor.tensor_content:
            continue  # their lengths and sizes are their value
        assert {seen(data[:size]) for size in range(len(data))} == {None}
        start = data.rindex(tensor.SerializeToString())
        for at in set(range(data.rindex(tensor.tensor_content))) - {start + 1}:  # not the dtype
            for mask in MASKS if at >= start else [chance.choice(MASKS)]:
                assert seen(flipped(data, at, mask)) in (None, whole), (path.name, at, mask)


def test_a_flipped_dtype_is_told_by_the_graph(dumps, tmp_path):
    root = dumps.copy("tf222_nan_step", tmp_path / "dump")
    [path] = root.glob("*/xent/Mean_0_*")
    data = path.read_bytes()
    at = data.rindex(tensor_in_event(data).SerializeToString()) + 1
    for mask in MASKS:
        path.write_bytes(flipped(data, at, mask))
        with pytest.raises(ts.NotRecordedError, match=path.name):
            open_dump(root)["xent/Mean"].value()


@pytest.mark.parametrize("name", ["tf222_loop", "tf113_runs", "tf222_two_devices"])
def test_a_flip_in_a_graph_or_metadata_changes_no_value(dumps, tmp_path, use, name):
    root, chance = dumps.copy(name, tmp_path / "dump"), random.Random(0)
    whole = Counter(values_in(open_dump(root)).values())
    paths = [path for path in files_of(root) if path.name.startswith("_tfdbg_")]
    for path in chance.choices(paths, k=25):
        data = path.read_bytes()
        path.write_bytes(flipped(data, chance.randrange(len(data)), chance.choice(MASKS)))
        trace = open_dump(root)
        assert {*Counter(values_in(trace).values()) - whole} <= {None}
        use(trace)
        with warnings.catch_warnings(action="ignore"):
            dump = tf_debug.DebugDumpDir(root, validate=False)
            assert len(dump.find(lambda datum, tensor: True)) >= dump.size - 1
        path.write_bytes(data)


def test_every_cut_of_a_version_2_file_keeps_the_records_before_it(dumps, tmp_path):
    root = dumps.copy("flow_listed", tmp_path / "dump")
    whole = records_in(open_dump(root))
    for path in files_of(root):
        data, ends, later = path.read_bytes(), [0], whole
        while ends[-1] < len(data):
            ends.append(ends[-1] + 16 + int.from_bytes(data[ends[-1] :][:8], "little"))
        for size in reversed(range(len(data))):
            os.truncate(path, size)
            try:
                trace = open_dump(root)
            except ts.TensorstepError as error:
                assert "holds no tensors" in str(error) and size < ends[1]
                continue
            assert size in ends or any(path.name in warning for warning in trace.warnings)
            if "execution" in path.suffix:
                found = records_in(trace)
                assert not {key for key in found - whole if key[-1]}
                assert found == later or size + 1 in ends
                later = found
        path.write_bytes(data)


@pytest.mark.parametrize("name", ["v2_full_tensor", "v2_full_health", "v2_shape"])
def test_a_flip_in_a_version_2_file_is_named_and_changes_no_value(dumps, tmp_path, use, name):
    root, chance = dumps.copy(name, tmp_path / "dump"), random.Random(0)
    whole = records_in(open_dump(root))
    for path in files_of(root) * 3:
        data = path.read_bytes()
        path.write_bytes(flipped(data, chance.randrange(len(data)), chance.choice(MASKS)))
        trace = open_dump(root)
        assert any(path.name in warning for warning in trace.warnings)
        assert not {key for key in records_in(trace) - whole if key[-1] or key[-2] & ts.NAN}
        use(trace)
        path.write_bytes(data)


def test_nonsense_with_a_valid_checksum_is_no_fault(dumps, writer, tmp_path, use):
    root, chance = dumps.copy("flow_functions", tmp_path / "v2"), random.Random(0)
    for path in files_of(root) * 3:
        data, records = path.read_bytes(), []
        rest = data
        while rest:
            size = int.from_bytes(rest[:8], "little")
            payload, rest = rest[12 : 12 + size], rest[16 + size :]
            if chance.random() < 0.2:
                payload = flipped(payload, chance.randrange(size), chance.choice(MASKS))
            records.append(writer.record(payload))
        path.write_bytes(b"".join(records))
        use(open_dump(root))
        path.write_bytes(data)


UNDER_A_CAP = """
import resource, sys
import tensorstep as ts
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    trace = ts.open(path)
    trace.columns["kinds"]
    print(*trace.warnings, sep="\\n")
"""


def test_absurd_sizes_and_nesting_are_refused_under_a_memory_cap(dumps, writer, tmp_path, shell):
    def sparse(path, size):
        path.touch()
        os.truncate(path, size)

    writer.graph(x=["Const"])
    writer.tensor("x", 1, [1.0])
    sparse(writer.tensor("huge", 2, [1.0]), 1 << 36)
    sparse(writer.device / "_tfdbg_graph_hash2_1", 1 << 36)
    sparse(writer.device / "_tfdbg_graph_hash3_1", (1 << 31) - 2)
    writer.tensor("padded", 3, writer.proto(dtype=1, shape=[1 << 30], float_val=[1]))
    writer.tensor("axes", 4, np.ones([1] * 33, np.float32))
    writer.tensor("summary", 5, np.ones(999), debug_op="DebugNumericSummary")
    writer.tensor("groups", 6, [1.0]).write_bytes(b"\x7b" * 20_000)
    nested = Event(log_message={"message": "[" * 100_000})
    (writer.root / "_tfdbg_core_metadata_1").write_bytes(nested.SerializeToString())
    for number in range(500):  # each stands for 64 MiB
        writer.tensor(f"t{number}", 7, writer.proto(dtype=1, shape=[1 << 24], float_val=[1]))
    v2 = dumps.copy("flow_listed", tmp_path / "v2")
    with next(v2.glob("*.execution")).open("ab") as file:
        file.write(writer.record(DebugEvent(wall_time=np.nan).SerializeToString()))
        file.write(writer.record(b"", size=1 << 40))
    ran = shell.python("-c", UNDER_A_CAP, writer.root, v2)
    assert (ran.status, ran.err) == (0, "")
    for expected in [
        "huge_0_DebugIdentity_2 is larger than the limit of 2 GiB",
        "hash2_1 is larger than the limit of 2 GiB",
        "hash3_1 does not fit in memory",
        "padded_0_DebugIdentity_3 repeats an element beyond the limit of 64 MiB",
        "axes_0_DebugIdentity_4 declares 33 axes",
        "DebugNumericSummary_5 declares 985 axes",
        "groups_0_DebugIdentity_6 is cut off or damaged",
        "metadata_1 is cut off or damaged",
        ".execution holds a record that is no event",
        ".execution is cut off or damaged",
    ]:
        assert expected in ran.out
