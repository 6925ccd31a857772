import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from tensorstep.frontends.cli import main

HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1, "ai.onnx.ml": 3]>\n'


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    """A model from ONNX's text syntax. A node without a name goes by its output's."""
    return lambda text: onnx.parser.parse_model(HEADER + text)


@pytest.fixture
def session(model):
    return lambda text: onnxruntime.InferenceSession(model(text).SerializeToString())


@pytest.fixture
def run_model(model, capfd, monkeypatch):
    """`tensorstep run model.onnx` in this process. Keywords become `--input` files."""
    monkeypatch.setattr(sys, "argv", list(sys.argv))

    def run(source, *flags, **inputs):
        if source is not None:
            onnx.save(model(source) if isinstance(source, str) else source, "model.onnx")
        for name, array in inputs.items():
            np.save(f"{name}.npy", np.asarray(array, "f") if isinstance(array, list) else array)
            flags += ("--input", f"{name}={name}.npy")
        (report := Path("outcome.json")).unlink(missing_ok=True)
        capfd.readouterr()
        status = main(["run", "model.onnx", "--json", str(report), *flags])
        out, err = capfd.readouterr()
        outcome = json.loads(report.read_text()) if report.exists() else None
        culprit = outcome and outcome["culprit"]
        return SimpleNamespace(status=status, out=out, err=err, outcome=outcome, culprit=culprit)

    return run
