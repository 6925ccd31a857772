"""`run` on a file that neither Python nor a backend runs."""

import io
import zipfile

import pytest

import tensorstep as ts
from tensorstep.core.capture.program import Program


def archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        file.writestr("weights", "1")
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("m.ort", b"\x14\0\0\0ORTM", "a binary file; `run` takes Python programs and .onnx files"),
        ("m.pb", b"\x08\xff\xfe\x12", "not Python"),
        ("m.pt", archive(), "an archive with no __main__.py"),
        ("a.tstep", b"\x89TSTEP\0", "`tensorstep open` reads a trace"),
        ("a.ipynb", b'{"cells": [], "metadata": null}', "data, not a program; in a notebook"),
        ("go.sh", b"#!/bin/sh\npython train.py\n", "not Python (line 2: invalid syntax)"),
        ("a.yaml", b"rate: 0.1\n", "data, not a program"),
        ("a.csv", b"1,2\n" * 2_000_000, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_refused_in_one_line(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ts.TensorstepError) as raised:
        patch.setattr("sys.argv", [])
        Program(str(tmp_path / name), []).locate(ts.Registry().backends.values())
    assert reason in str(raised.value) and "\n" not in str(raised.value)


def test_the_command_line_calls_it_misuse(shell):
    ran = shell.run(shell.write("m.ort", "\0ORTM"))
    assert ran.status == 2 and len(ran.err.splitlines()) == 1


def test_a_script_of_any_name_still_runs(shell):
    assert shell.run(shell.write("train.txt", "print(1)")).out == "1\n"
