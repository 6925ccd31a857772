"""Programs that call a model again and again, or in another way than `run`."""

import threading
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import tensorstep as ts
from tensorstep.plugins.backends.onnx.ahead import Ahead

ROOT = "g (float[n] x) => (float[n] y) { [root] r = Sqrt(x)  [double] y = Add(r, r) }"
GOOD, BAD = np.array([4, 9], "f"), np.array([4, -9], "f")


def _passed_over(run):
    return any("not checked node by node" in gap for gap in run.outcome.gaps)


def _births(run):
    outcome = run.outcome
    births = [*outcome.absorbed, *([outcome.verdict.birth] if outcome.verdict else [])]
    return [(birth.place.op, birth.place.step, birth.place.execution) for birth in births]


def _watch(session, *inputs):
    with suppress(ts.HarmError), ts.watch() as run:
        for x in inputs:
            session.run(None, {"x": x})
    return run


def test_each_call_is_one_step_with_what_follows_it(shell, model):
    onnx.save(model(ROOT), "model.onnx")
    ran = shell.run("""
        import numpy as np, onnxruntime
        session = onnxruntime.InferenceSession("model.onnx")
        for _ in range(3):
            print(session.run(None, {"x": np.ones(2, "f")})[0].sum())
    """)
    assert ran.outcome["steps"] == 3


def test_healthy_calls_are_passed_over_and_that_is_said(session):
    root = session(ROOT)
    assert not _passed_over(_watch(root, GOOD))
    run = _watch(root, GOOD, GOOD, GOOD, BAD)
    assert _passed_over(run) and _births(run) == [("Sqrt", 3, 3)]
    roots, sums = ([t for t in run.snapshot().tensors if t.op == op] for op in ("Sqrt", "Add"))
    assert [t.execution for t in roots] == [0, 3] and [t.execution for t in sums] == [0, 1, 2, 3]


def test_no_call_is_passed_over_while_someone_looks(session):
    root, seen = session(ROOT), []
    with ts.watch() as run, ts.tap("root", lambda context, value: seen.append(1)):
        for _ in range(3):
            root.run(None, {"x": GOOD})
    assert len(seen) == 3 and not _passed_over(run)


@pytest.mark.parametrize(
    "decision",
    [
        "(int64[1] y) { r = Sqrt(x)  y = ArgMax(r) }",
        "(int64[2] y) { r = Sqrt(x)  y = Cast <to = 7> (r) }",
        "(uint8[2] y) { r = Sqrt(x)  y, scale, zero = DynamicQuantizeLinear(r) }",
    ],
)
def test_a_later_call_is_replayed_if_a_nan_only_decides_its_output(session, decision):
    run = _watch(session(f"g (float[2] x) => {decision}"), GOOD, GOOD, BAD)
    assert _passed_over(run) and _births(run) == [("Sqrt", 2, 2)]


def test_a_decision_in_a_branch_that_was_not_taken_before(session):
    choose = session("""g (float[2] x) => (int64[1] y) <float zero = {0}> {
        low = ReduceMin <keepdims = 0> (x)  c = Less(low, zero)
        y = If(c) <then_branch = t () => (int64[1] a) { r = Sqrt(x)  a = ArgMax(r) },
                   else_branch = e () => (int64[1] b) { b = Shape(x) }> }""")
    assert _births(_watch(choose, GOOD, GOOD, BAD)) == [("Sqrt", 2, 0)]


def test_a_model_that_cannot_be_read_has_its_outputs_checked(model):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "model.ort", 4
    onnxruntime.InferenceSession(model(ROOT).SerializeToString(), options)
    run = _watch(onnxruntime.InferenceSession("model.ort"), GOOD, BAD)
    assert _births(run) == [("onnxruntime", 1, 1)]
    assert "the nodes of a model could not be checked" in run.outcome.gaps[0]


def _bind(way, binding, x):
    if way == "array":
        binding.bind_cpu_input("x", x)
    elif way == "value":
        binding.bind_ortvalue_input(name="x", ortvalue=onnxruntime.OrtValue.ortvalue_from_numpy(x))
    else:
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, buffer_ptr=x.ctypes.data)


@pytest.mark.parametrize("way", ["array", "value", "address"])
def test_bound_inputs_are_seen_as_they_were_before_the_call(session, way):
    root, x = session(ROOT), GOOD.copy()
    binding = root.io_binding()
    with ts.record("a.tstep", values=True) as run:
        binding.bind_input("x", "cpu", 0, np.float32, BAD.shape, BAD.ctypes.data)
        _bind(way, binding, x)
        binding.bind_output("y", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        root.run_with_iobinding(binding)
    trace = ts.open("a.tstep")
    assert [trace[name].value().tolist() for name in "xry"] == [[4, 9], [2, 3], x.tolist()]
    assert x.tolist() == [4, 6] and not any("ONNX" in gap for gap in run.outcome.gaps)


def test_an_injected_value_reaches_a_bound_output(session):
    root = session(ROOT)
    _bind("array", binding := root.io_binding(), GOOD)
    binding.bind_output("y")
    with ts.watch(), ts.tap("root", lambda context, value: value + 1):
        root.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [6, 8]


def test_an_address_that_was_bound_before_the_watch_is_a_gap(session):
    root = session(ROOT)
    _bind("address", binding := root.io_binding(), GOOD)
    binding.bind_output("y")
    with ts.watch() as run:
        root.run_with_iobinding(binding)
    assert "not seen how its input x was bound" in run.outcome.gaps[0]
    assert binding.copy_outputs_to_cpu()[0].tolist() == [4, 6]


def test_an_asynchronous_call(model):
    options, done, got = onnxruntime.SessionOptions(), threading.Event(), []
    options.intra_op_num_threads = 2
    root, feeds = onnxruntime.InferenceSession(model(ROOT).SerializeToString(), options), {"x": BAD}
    with pytest.raises(ts.HarmError) as raised, ts.watch():
        root.run_async(["y"], feeds, lambda y, *_: (got.extend(y), done.set()), None)
        assert done.wait(60)
        print(got[0])
    assert raised.value.verdict.culprit.tensor == "root:0"


@pytest.fixture
def wide(model, monkeypatch):
    """Several stretches of nodes that are large enough for a second thread, which goes first."""
    steps = ("Transpose({})", "Tanh({})", "Sub({}, w)", "Relu({})")
    nodes = " ".join(f"t{n + 1} = {steps[n % 4].format(f't{n}')}" for n in range(100))
    proto = model(f"""g (float[300, 300] x) => (float[300, 300] y) {{
        t0 = Sqrt(x)  {nodes}  y = Identity(t100) }}""")
    weight = np.random.default_rng(0).normal(size=300).astype("f")
    proto.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    start, started = Ahead.__init__, []

    def finish_first(ahead, *args, **named):
        start(ahead, *args, **named)
        ahead._thread.join()
        started.append(ahead)

    monkeypatch.setattr(Ahead, "__init__", finish_first)
    yield onnxruntime.InferenceSession(proto.SerializeToString())
    assert started


@pytest.mark.parametrize("memory_budget", [1 << 30, 1 << 20])
def test_statistics_from_the_second_thread_are_those_of_the_values(wide, memory_budget):
    feeds = {"x": np.random.default_rng(1).uniform(-0.01, 1, (300, 300)).astype("f")}
    [plain] = wide.run(None, feeds)
    for path, values in (("stats.tstep", False), ("values.tstep", True)):
        with ts.record(path, values=values) as run:
            run.settings.memory_budget = memory_budget
            assert wide.run(None, feeds)[0].tobytes() == plain.tobytes()
    tensors = (ts.open(path).tensors for path in ("stats.tstep", "values.tstep"))
    for summary, tensor in zip(*tensors, strict=True):
        value = tensor.value().astype(float)
        figures = [f(value) for f in (np.nanmin, np.nanmax, np.nanmean, np.nanstd)]
        expected = [np.isnan(value).sum(), 0, 0, (value == 0).sum(), *figures]
        assert list(summary.stats) == pytest.approx(expected, rel=1e-4, abs=1e-6), tensor.name


def test_an_edit_overrides_what_the_second_thread_has_computed(wide):
    zeros = np.zeros((300, 300), "f")
    with ts.record("a.tstep") as run:
        run.add(ts.Watch("t99:", observer=lambda value: value.replace(zeros + 7)))
        [y] = wide.run(None, {"x": zeros})
    assert (y == 7).all() and ts.open("a.tstep")["y"].stats.mean == 7


def test_a_printed_label_that_a_nan_decided_is_harm(shell, model):
    onnx.save(model("g (float[2] x) => (int64[1] y) { r = Sqrt(x)  y = ArgMax(r) }"), "model.onnx")
    ran = shell.run("""
        import numpy as np, onnxruntime
        session = onnxruntime.InferenceSession("model.onnx")
        for low in (2, 1, -1):
            [y] = session.run(None, {"x": np.array([low, 4], np.float32)})
        print("label", int(y[0]))
    """)
    assert (ran.status, ran.outcome["culprit"]["op"]) == (3, "Sqrt")


def test_a_recorded_program_keeps_the_options_that_it_gave(shell, model):
    onnx.save(model(ROOT), "model.onnx")
    script = """
        import onnxruntime as ort
        KEY, spinning, single = "session.force_spinning_stop", *(ort.SessionOptions() for _ in "12")
        spinning.add_session_config_entry(KEY, "0")
        single.intra_op_num_threads = 1
        for made in (
            ort.InferenceSession("model.onnx", spinning),
            ort.InferenceSession("model.onnx", sess_options=single),
            ort.InferenceSession("model.onnx", None, ["CPUExecutionProvider"]),
        ):
            options = made.get_session_options()
            print(options.get_session_config_entry(KEY), options.intra_op_num_threads)
    """
    assert shell.run(script, "-o", "a.tstep").out == "0 0\n1 1\n1 0\n"
