"""`why NAME`, the Python interface and folders, on traces of NumPy programs."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tensorstep as ts

PROGRAM = """\
import sys
import numpy as np

mask = np.array([0.0, -np.inf])
x = np.array([4.0, float(sys.argv[1])])
for step in range(3):
    weights = np.exp(x + mask)
    x = x - 1
    total = (np.sqrt(x) * 2).sum()
print(total)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`bad` turns NaN at step 1; `stats` is the same without values."""
    folder = tmp_path_factory.mktemp("traces")
    (folder / "program.py").write_text(PROGRAM)
    for name, kept, start in (("bad", "values", 1), ("good", "values", 9), ("stats", "stats", 1)):
        options = ["run", "-o", f"{name}.tstep", "--record", kept, "program.py", str(start)]
        subprocess.run([sys.executable, "-m", "tensorstep", *options], cwd=folder, input=b"")
    return folder


def execute(path, line):
    return ts.Session(ts.Registry(), ts.open(path)).execute(line)


@pytest.mark.parametrize("name", ["bad", "stats"])
def test_why_explains_any_tensor(folder, name):
    path = folder / f"{name}.tstep"
    for line, step in (("why sum -n 1", 1), ("why sum -n -1", 2), ("why sum", 2)):
        birth = execute(path, line).result.verdict.birth
        assert (birth.place.op, birth.place.line, birth.place.step) == ("sqrt", 9, step)
        assert birth.operands[0].min == -step
    assert execute(path, "why add").result.verdict.culprit.line == 4
    assert (
        execute(path, "why sum -n 0").result.summary == "sum:0 (execution 0) holds no NaN or Inf."
    )
    assert "executions 0 to 2" in execute(path, "why sum -n 3").error


def test_a_trace_is_iterated_and_searched_with_a_function(folder):
    trace = ts.open(folder / "good.tstep")
    assert list(trace) == list(trace.tensors)
    assert [t.step for t in trace.find(lambda tensor: tensor.op == "sqrt")] == [0, 1, 2]
    with pytest.raises(TypeError, match=r"trace\.tensors takes a position"):
        trace[0]


def test_a_folder_with_one_trace_is_that_trace(folder, tmp_path):
    shutil.copy(folder / "bad.tstep", tmp_path)
    (tmp_path / "._bad.tstep").write_bytes(b"stray")
    trace = ts.open(tmp_path)
    assert trace.tensors.names() == ts.open(folder / "bad.tstep").tensors.names()
    assert not trace.warnings


def test_a_folder_of_traces_is_one_trace(folder):
    whole = ts.open(folder)
    assert (np.diff(whole.columns["step"].astype(int)) >= 0).all()

    def facts(tensor):
        edges = [(source.name, source.execution) for source in tensor.inputs]
        value = tensor.value().tobytes() if tensor.has_value else None
        return tensor.name, tensor.execution, tensor.shape, tensor.stats, edges, value

    for name in ("bad", "good", "stats"):
        own = [tensor for tensor in whole if tensor.device.endswith(name)]
        assert list(map(facts, own)) == list(map(facts, ts.open(folder / f"{name}.tstep")))
        assert all(source.site.device == name for tensor in own for source in tensor.inputs)
    assert execute(folder, "why").result.verdict.headline.startswith("bad: ")
    assert execute(folder, "why stats:sum").result.verdict.culprit.op == "sqrt"
    assert np.isfinite(whole["good:sum"].value())
    assert "good:sqrt:0" in str(execute(folder, "lt").document)
    for command in ("pt", "ni", "li"):
        assert "is on several devices" in execute(folder, f"{command} sqrt").error


def test_a_damaged_file_in_a_folder_costs_only_itself(folder, tmp_path):
    (tmp_path / "lost.tstep").write_bytes(b"")
    with pytest.raises(ts.TensorstepError, match=r"lost\.tstep is not a trace"):
        ts.open(tmp_path)
    shutil.copy(folder / "good.tstep", tmp_path)
    assert "lost.tstep is not a trace" in str(execute(tmp_path, "why").document)


def test_a_piped_script_is_utf_8_with_any_line_ends_in_any_locale(folder):
    command = [sys.executable, "-m", "tensorstep", "open", folder / "good.tstep"]
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    script = "\ufeff# first\rev len('café')\r\nev 2\r".encode()
    done = subprocess.run(command, input=script, env=locale, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"4\n2\n")
