"""The inputs of `tensorstep run MODEL.onnx`, good and bad."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tensorstep.frontends.cli import main

PAIR = """g (float[batch, 2] x, int64[batch] k) => (float[batch, 2] y) {
    s = Shape(k)  y = Identity(x) }"""
ONE = "g (float[?] x) => (float[?] y) { y = Abs(x) }"
EXPECTS = "; the model expects x float32[batch, 2], k int64[batch]\n"
X, K = np.ones((3, 2), "f"), np.arange(3)


def test_random_inputs_are_seeded_and_said_so(run_model):
    first, second = (run_model(PAIR, "--dim", "batch=5") for _ in range(2))
    assert first.out == second.out and first.out.startswith("y float32[5, 2]")
    assert "random inputs (seed 0): x float32[5, 2], k int64[5]" in first.err


def test_an_open_size_without_a_name(run_model):
    assert "--dim sets x:0" in run_model(ONE).err
    assert run_model(ONE, "--dim", "x:0=4").out.startswith("y float32[4]")


def test_an_npz_gives_several_inputs(run_model):
    np.savez("both.npz", x=X, k=K)
    assert run_model(PAIR, "--input", "both.npz").out.startswith("y float32[3, 2]  min 1")


def test_the_only_input_needs_no_name(run_model):
    np.save("a.npy", np.array([-2.0]))
    ran = run_model(ONE, "--input", "a.npy")
    assert "min 2" in ran.out and "converted from float64 to float32" in ran.err
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array([-3], "f")), "a.pb")
    assert "min 3" in run_model(ONE, "--input", "a.pb").out


@pytest.mark.parametrize(
    ("inputs", "problem"),
    [
        ({"x": X}, "the input k is missing"),
        ({"z": X, "k": K}, "there is no input named 'z'"),
        ({"x": X.T, "k": K}, "the input x is float32[2, 3]"),
        ({"x": X[0], "k": K}, "the input x is float32[2]"),
        ({"x": X, "k": K / 2}, "the input k is float64[3]"),
    ],
)
def test_a_misfit_lists_what_the_model_expects(run_model, inputs, problem):
    ran = run_model(PAIR, "-o", "a.tstep", **inputs)
    assert (ran.status, ran.err) == (2, f"tensorstep: {problem}{EXPECTS}")
    assert not Path("a.tstep").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dim", "bach=2"], "did you mean batch?"),
        (["--dim", "batch=-1"], "--dim takes NAME=SIZE"),
        (["--dim", "batch=99999999999"], "is too large"),
        (["--dim", "batch=2", "--input", "x=a.npy"], "does not go with --input"),
        (["--input", "x=absent.npy"], "cannot read absent.npy: No such file"),
        (["--input", "x=model.onnx"], "it is no .npy, .npz or .pb file"),
        (["--input", "x=objects.npy"], "cannot read objects.npy"),
        (["--input", "a.npy"], "say which input a.npy is"),
        (["--input", "x=a.npy", "--input", "x=a.npy"], "given twice"),
        (["a.npy"], "takes only options"),
    ],
)
def test_bad_options_get_one_line(run_model, flags, message):
    np.save("a.npy", X)
    np.save("objects.npy", np.array([{}], object))
    ran = run_model(PAIR, *flags)
    assert ran.status == 2 and message in ran.err and ran.err.count("\n") == 1


@pytest.mark.parametrize("content", [b"", b"print('hello')\n", bytes(range(256))])
def test_a_file_that_is_no_model(run_model, content):
    Path("model.onnx").write_bytes(content)
    ran = run_model(None)
    assert (ran.status, ran.err) == (2, "tensorstep: cannot run model.onnx: it is no ONNX model\n")


def test_a_model_that_onnxruntime_refuses(run_model):
    ran = run_model("g (float[1] x) => (float[1] y) { y = local.Unknown(x) }")
    assert ran.status == 2 and "Unknown" in ran.err and ran.err.count("\n") == 1


def test_a_missing_package_names_the_extra(run_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "need onnxruntime: pip install 'tensorstep[onnx]'" in run_model(ONE).err


def test_the_options_are_refused_for_a_script(capfd):
    assert main(["run", "--input", "x.npy", "train.py"]) == 2
    assert "MODEL.onnx" in capfd.readouterr().err
