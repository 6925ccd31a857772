"""Seeded round trips, and files that were killed, cut, damaged or made to mislead."""

import resource
import signal
import struct

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays
from xxhash import xxh3_64_intdigest

import tensorstep as ts
from tensorstep.core.capture.record import LiveSite
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.settings import Settings
from tensorstep.core.registry import Registry
from tensorstep.core.trace import trace_pb2
from tensorstep.core.trace.opening import open_trace

REGISTRY = Registry(autoload=False)  # making one takes longer than opening a small file
DTYPES = st.one_of(
    arrays.boolean_dtypes(),
    arrays.integer_dtypes(),
    arrays.unsigned_integer_dtypes(),
    arrays.floating_dtypes(),
    arrays.complex_number_dtypes(),
)
TENSORS = st.tuples(
    st.text("aé/ :\n0", min_size=1, max_size=4),
    arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=30)),
    st.lists(st.integers(0, 99), max_size=3),  # edges
    st.booleans(),  # whether a step ends after it
)


def write(path, tensors, **options):
    """As a backend would report them."""
    run = Run(Registry(autoload=False), Settings(output=path, values=True, force=True, **options))
    run.filing.begin()
    records = []
    for name, array, edges, ends_step in tensors:
        inputs = [records[edge % len(records)] for edge in edges] if records else []
        form = (array.dtype.name, array.shape, "cpu")
        records.append(
            record := run.record(run.sites.intern(LiveSite(name, "op")), 0, inputs, form)
        )
        record.kinds = run.store(record, array)
        if ends_step:
            run.tick(run.clock)
    run.filing.flush(run.window.close(run.step))
    run.outcome.steps = records[-1].step + 1
    run.filing.finish()
    return records


def identity(tensor):
    return tensor.site.name, tensor.step, tensor.execution


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(TENSORS, min_size=1, max_size=10), st.sampled_from([None, 1, 2]))
def test_what_is_written_comes_back(tmp_path_factory, tensors, keep_last):
    path = tmp_path_factory.getbasetemp() / "round-trip.tstep"
    records = write(path, tensors, keep_last=keep_last)
    first_step = records[-1].step + 1 - keep_last if keep_last else 0
    kept = [
        (r, tensor[1]) for r, tensor in zip(records, tensors, strict=True) if r.step >= first_step
    ]
    for tensor, (record, array) in zip(ts.open(path).tensors, kept, strict=True):
        assert identity(tensor) == identity(record)
        assert list(map(identity, tensor.inputs)) == list(map(identity, record.inputs))
        assert tensor.shape == array.shape
        assert tensor.value().tobytes() == array.astype(array.dtype.name).tobytes()
        assert tensor.stats.nan == np.isnan(array).sum()


@pytest.fixture
def sample(tmp_path):
    values = [("x", np.full(3, float(step)), [step - 1], True) for step in range(2)]
    write(tmp_path / "a.tstep", values)
    return tmp_path / "a.tstep"


def values_in(path, content):
    path.unlink()
    path.write_bytes(content)
    trace = open_trace(path, REGISTRY)
    return [(t.value().tolist(), t.stats.mean) for t in trace.tensors], trace.warnings


INTACT = [([0] * 3, 0), ([1] * 3, 1)]


def test_cut_at_every_offset(sample):
    whole, counts = sample.read_bytes(), []
    for size in range(12):
        with pytest.raises(ts.TensorstepError, match="is not a trace"):
            values_in(sample, whole[:size])
    for size in range(12, len(whole)):
        values, warnings = values_in(sample, whole[:size])
        assert values == INTACT[: len(values)] and "unfinished" in warnings[0]
        counts.append(len(values))
    assert counts == sorted(counts) and set(counts) == {0, 1, 2}


def test_every_byte_flipped(sample):
    whole, random = sample.read_bytes(), np.random.default_rng(0)
    for at, mask in enumerate(random.integers(1, 256, len(whole))):
        try:
            values, warnings = values_in(
                sample, whole[:at] + bytes([whole[at] ^ mask]) + whole[at + 1 :]
            )
        except ts.TensorstepError:
            continue
        assert values == INTACT[: len(values)]
        assert warnings or (whole[at] == 0 and values == INTACT)  # or it was padding


def test_killed_at_random_moments(killed):
    for trace in killed(signal.SIGKILL):
        sums = trace.executions("add:0")
        assert len(sums) >= 5 and "unfinished" in trace.warnings[0]
        assert all((t.value() == step).all() for step, t in enumerate(sums, 1))


def crafted(form=None, site=None, header=None, outcome=None, **columns):
    """A file of one row whose checksums are right."""
    chunk = {
        name: bytes(4) for name in ("site", "slot", "step", "execution", "form", "input_count")
    }
    chunk |= {
        name: bytes(8) for name in "time nan neg_inf pos_inf zero min max mean std value".split()
    }
    entries = [
        trace_pb2.Entry(header=header or {}),
        trace_pb2.Entry(
            sites=[{"name": "x", "phase": "forward", "role": "mix"} | (site or {})],
            forms=[{"dtype": "float64", "shape": [1]} | (form or {})],
            chunk=chunk | {"count": 1, "kinds": b"\0", "listed": b"\1"} | columns,
            outcome=outcome or {},
            finished=True,
        ),
        trace_pb2.Entry(blob={"size": 8, "checksums": [xxh3_64_intdigest(bytes(8))]}),
    ]
    content = b"\x89TSTEP\r\n\1\0\0\0"
    for payload in (entry.SerializeToString() for entry in entries):
        content += struct.pack("<IQ", len(payload), xxh3_64_intdigest(payload)) + payload
    return content + bytes(-len(content) % 64 + 8)


MISLEADING = {
    "rows": crafted(count=2**32 - 1),
    "edges": crafted(input_count=b"\xff" * 4),
    "dangling": crafted(input_count=b"\1\0\0\0", inputs=struct.pack("<q", 5)),
    "elements": crafted({"shape": [2**40]}),
    "empty": crafted({"shape": [0, 2**62]}),
    "axes": crafted({"shape": [1] * 100_000}),
    "pointers": crafted({"dtype": "object"}),
    "dtype": crafted({"dtype": "float7"}),
    "position": crafted(value=struct.pack("<q", 2**62)),
    "frame": crafted(site={"stack": [7]}),
    "phase": crafted(site={"phase": "sideways"}),
    "harm": crafted(outcome={"verdict": {"harm": "grievous"}}),
    "column": crafted(min=b"\0"),
}


def test_past_the_limits_a_file_is_refused_in_little_memory(shell):
    program = """
        import sys, tensorstep as ts
        for name in sys.argv[1:]:
            try:
                [(t.value(), t.stats, list(t.inputs)) for t in ts.open(f"{name}.tstep")]
                print(name)
            except ts.TensorstepError as error:
                assert "\\n" not in str(error)
    """
    for name, content in (MISLEADING | {"sound": crafted()}).items():
        (shell.folder / f"{name}.tstep").write_bytes(content)

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    ran = shell.python(shell.write("read.py", program), *MISLEADING, "sound", preexec_fn=cap)
    assert (ran.status, ran.out) == (0, "sound\n"), ran.err
