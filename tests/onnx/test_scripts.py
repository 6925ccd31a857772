"""Programs that call onnxruntime."""

import gc
import os
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorstep as ts
from tensorstep.testing import BackendSuite

ROOT = "g (float[n] x) => (float[n] y) { [root] r = Sqrt(x)  [double] y = Add(r, r) }"
NORM = """g (float[8, 64] x, float[64, 64] w) => (float[8, 64] y)
    <float two = {2}, float eps = {0.00001}, float[64] s = {%s}, int64[1] last = {-1}> {
    h = MatMul(x, w)  m = ReduceMean(h, last)  d = Sub(h, m)  p = Pow(d, two)
    v = ReduceMean(p, last)  e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  y = Mul(n, s) }"""
X = {"x": np.array([4, 9], "f")}


def _session(text):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnxruntime.InferenceSession(onnx.parser.parse_model(header + text).SerializeToString())


def test_an_unmodified_script(shell, model):
    onnx.save(model(ROOT), "model.onnx")
    ran = shell.run("""
        import numpy as np, onnxruntime
        session = onnxruntime.InferenceSession("model.onnx")
        for low in (2, 1, -1):
            [y] = session.run(None, {"x": np.array([low, 4], np.float32)})
        print(y.mean())
    """)
    culprit = ran.outcome["culprit"]
    assert (ran.status, ran.out) == (3, "nan\n")
    assert (culprit["tensor"], culprit["line"], culprit["step"]) == ("root:0", 4, 2)


def test_the_onnx_package_is_left_for_the_program_to_import(shell, model):
    onnx.save(model(ROOT), "model.onnx")
    ran = shell.run("""
        import sys, numpy as np, onnxruntime
        onnxruntime.InferenceSession("model.onnx").run(None, {"x": np.ones(2, "f")})
        assert "ml_dtypes" not in sys.modules
        import onnx, pickle
        proto = pickle.loads(pickle.dumps(onnx.load("model.onnx")))
        onnx.checker.check_model(proto)
        assert isinstance(proto.graph.node[0], onnx.NodeProto)
    """)
    assert ran.status == 0 and ran.outcome["ops"] >= 3 and ran.outcome["gaps"] == []


def test_a_nan_that_numpy_made_is_blamed_there(session):
    total = session("g (float[2] x) => (float[1] y) { y = ReduceSum(x) }")
    with pytest.raises(ts.HarmError) as raised, np.errstate(all="ignore"), ts.watch():
        x = np.log(np.array([-1, 1], "f"))
        print(total.run(None, {"x": x})[0])
    assert raised.value.verdict.culprit.op == "log"


def test_an_output_that_the_program_cleans_is_no_harm(session):
    def program():
        [y] = session(ROOT).run(None, {"x": np.array([-1, 4], "f")})
        print(np.nan_to_num(y).sum())

    with ts.watch() as run:
        program()
    assert [birth.place.op for birth in run.outcome.absorbed] == ["Sqrt"]


def test_the_program_gets_the_bits_of_the_optimised_run(session):
    fused, rng = session(NORM % ",".join(["1.5"] * 64)), np.random.default_rng(0)
    feeds = {"x": rng.normal(size=(8, 64)).astype("f"), "w": rng.normal(size=(64, 64)).astype("f")}
    [plain] = fused.run(None, feeds)
    with ts.record("a.tstep", values=True) as run:
        [recorded] = fused.run(None, feeds)
    paused = ts.debug(fused.run, None, feeds, breakpoints=["n"])
    paused.cont()
    assert recorded.tobytes() == plain.tobytes() == paused.result[0].tobytes()
    unfused = ts.open("a.tstep")["y"].value()
    assert unfused.tobytes() != plain.tobytes() and "plain run" not in str(run.outcome.gaps)


def test_a_difference_from_the_plain_run_is_reported(model):
    options, other = onnxruntime.SessionOptions(), np.array([np.nan, 1], "f")
    options.add_initializer("w", weight := onnxruntime.OrtValue.ortvalue_from_numpy(other))
    proto = model("g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { y = Mul(x, w) }")
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    with pytest.raises(ts.HarmError) as raised, ts.watch():
        print(session.run(None, X)[0])
    assert raised.value.verdict.culprit.tensor == "onnxruntime/y:0"
    weight.update_inplace(np.array([2, 1], "f"))
    with ts.watch() as run:
        session.run(None, X)
    assert "the output y differs by up to 4 " in run.outcome.gaps[-1]


def test_an_injected_value_reaches_the_program(session):
    run = ts.debug(session(ROOT).run, ["y"], X, breakpoints=["double"])
    assert run.value("r").tolist() == [2, 3]
    run.inject("r", np.array([5, 6]))
    run.cont()
    assert run.result[0].tolist() == [10, 12]


def test_an_injected_input_or_weight_leaves_the_programs_arrays_alone(session):
    scale = session("g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { y = Mul(x, w) }")
    run = ts.debug(lambda: [scale.run(None, X)[0].tolist() for _ in "12"], break_immediately=True)
    run.inject("x", np.array([1, 1]))
    run.inject("w", np.array([2, 3]))
    run.cont()
    assert run.result == [[2, 3], [8, 27]]
    assert scale.run(None, X)[0].tolist() == X["x"].tolist() == [4, 9]


def test_an_injected_condition_takes_the_other_branch(session):
    choose = session("""g (bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) { a = Neg(x) },
                   else_branch = e () => (float[2] b) { b = Sqrt(x) }> }""")
    run = ts.debug(choose.run, None, X | {"c": np.array(True)}, break_immediately=True)
    run.inject("c", np.array(False))
    run.cont()
    assert run.result[0].tolist() == [2, 3]


def test_a_tap_replaces_values_of_ort_values(session):
    root = session(ROOT)
    feeds = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X["x"])}
    with ts.watch(), ts.tap("root", lambda context, value: value + 1):
        [y] = root.run_with_ort_values(None, feeds)
    assert y.numpy().tolist() == [6, 8]


def test_two_models_do_not_share_names_but_two_sessions_of_one_do(session):
    with ts.record("a.tstep"):
        for text in (ROOT, ROOT, ROOT.replace("g (", "other (")):
            session(text).run(None, X)
    roots = [(t.name, t.execution) for t in ts.open("a.tstep").tensors if t.op == "Sqrt"]
    assert roots == [("root:0", 0), ("root:0", 1), ("other/root:0", 0)]


def test_a_model_whose_file_is_gone(model):
    onnx.save(model(ROOT), "model.onnx")
    earlier = onnxruntime.InferenceSession("model.onnx")
    with ts.watch() as run:
        session = onnxruntime.InferenceSession("model.onnx")
        os.remove("model.onnx")
        session.run(None, X)
        assert run.outcome.gaps == []
        assert earlier.run(None, X)[0].tolist() == [4, 6]
    assert "a model could not be checked" in run.outcome.gaps[0]


def test_a_fault_of_ours_leaves_the_program_its_outputs(session, monkeypatch):
    monkeypatch.setattr("tensorstep.plugins.backends.onnx.op_types.role_of", lambda node: 1 / 0)
    with ts.watch() as run:
        [y] = session(ROOT).run(None, X)
    assert y.tolist() == [4, 6] and "could not be checked (ZeroDivisionError" in run.outcome.gaps[0]


def test_a_misfit_raises_as_ever_and_lists_what_the_model_expects(session):
    root = session(ROOT)
    with pytest.raises(ValueError, match="Required inputs"), ts.watch() as run:
        root.run(None, {"z": X["x"]})
    assert run.outcome.gaps == ["there is no input named 'z'; the model expects x float32[n]"]


def test_sequences_and_maps(session):
    text = """g (float[1, 2] x) => (seq(map(int64, float)) y, seq(float[1, 2]) s) {
        r = Sqrt(x)  s = SequenceConstruct(x, r)
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 8]> (r) }"""
    with ts.watch() as run:
        y, s = session(text).run(None, {"x": [[4.0, 9.0]]})
    assert y == [{7: 2, 8: 3}] and len(s) == 2 and run.outcome.gaps == []


def test_what_is_not_seen_is_said(session):
    noise = session("g () => (float[9] y) { y = RandomNormal <shape=[9]> () }")
    with ts.watch() as run:
        noise.run(None, {})
    assert run.outcome.gaps == ["random nodes may have drawn other numbers than in the plain run"]


class TestConformance(BackendSuite):
    """With OrtValues, since the NumPy backend would report each call that gives an array."""

    backend = "onnx"
    _log = _session("g (float[] x) => (float[] y) { y = Log(x) }")
    _add = _session("g (float[] a, float[] b) => (float[] c) { c = Add(a, b) }")

    def tensor(self, array):
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)

    def array(self, tensor):
        return tensor.numpy()

    def log(self, x):
        return self._log.run_with_ort_values(None, {"x": x})[0]

    def add(self, x, y):
        return self._add.run_with_ort_values(None, {"a": x, "b": y})[0]

    def test_gives_edges(self):
        """Each call has inputs of its own, so edges lie within a model."""
        with self._running() as run:
            _session(ROOT).run(None, X)
        trace = run.snapshot()
        assert [t.name for name in ("r", "y") for t in trace[name].inputs][:2] == ["x:0", "root:0"]

    def test_a_trace_file_holds_what_ran(self, tmp_path):
        with self._running(output=tmp_path / "a.tstep", values=True):
            _session(ROOT).run(None, X)
        trace = ts.open(tmp_path / "a.tstep")
        assert [trace[name].value().tolist() for name in "xry"] == [[4, 9], [2, 3], [4, 6]]


def test_a_call_keeps_no_frame_alive(session):
    model = session(ROOT)
    gc.disable()
    try:
        with ts.watch() as run:
            for _ in range(3):
                given = np.ones_like(X["x"]) * 9
                model.run(None, {"x": given})
                held = weakref.ref(given)
                del given
                assert held() is None
    finally:
        gc.enable()
    assert "NumPy" not in str(run.outcome.gaps)
