"""`open A B` and `report A B`, on recorded runs that `diff` pairs."""

import json
import subprocess
import sys

import pytest

from tensorstep.frontends.cli import main

PROGRAM = """\
import numpy as np
x = np.random.default_rng(0).normal(size=(8, 16))
for step in range(2):
    h = np.tanh(x)
    x = h + {shift}
print(x.sum())
"""
AFTER = "after <i>é.tstep"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    for trace, script, shift, kept in (
        ("before.tstep", "old.py", 0.25, "values"),
        (AFTER, "new.py", 0.75, "values"),
        ("stats.tstep", "new.py", 0.75, "stats"),
    ):
        (folder / script).write_text(PROGRAM.format(shift=shift))
        command = [sys.executable, "-m", "tensorstep", "run", "-o", trace, "--record", kept, script]
        subprocess.run(command, cwd=folder, input=b"", check=True)
    return folder


@pytest.fixture(autouse=True)
def within(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_open_takes_a_pair(capsys):
    commands = ["-c", "pt -n 0 add", "-c", "ev np.ptp(`partner:add[0]` - `add[0]`) < 1e-12"]
    assert main(["open", "before.tstep", AFTER, "--ui", "json", *commands]) == 0
    printed, evaluated = map(json.loads, capsys.readouterr().out.splitlines())
    assert printed["partner"]["frame"]["file"] == "new.py"
    assert printed["partner"]["difference"]["largest"] == pytest.approx(0.5)
    assert evaluated["value"] is True


@pytest.mark.parametrize("command", ["open", "report"])
def test_a_second_trace_that_is_missing_is_misuse(command, folder, capsys):
    assert main([command, "before.tstep", "missing"]) == 2
    assert "cannot open missing" in capsys.readouterr().err
    assert not (folder / "report.html").exists()


def test_the_second_trace_is_never_overwritten(capsys):
    assert main(["report", "before.tstep", AFTER, "-o", AFTER, "--force"]) == 2
    assert "the trace itself" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("other", "elements"), [(AFTER, "by up to 0.5"), ("stats.tstep", "not kept")]
)
def test_the_page_shows_where_both_runs_part(tmp_path, visit, other, elements):
    assert main(["report", "before.tstep", other, "-o", str(tmp_path / "page.html")]) == 0
    page = visit(tmp_path / "page.html")
    assert page.inner_text("h1") == f"before.tstep against {other}"
    assert "add:0" in page.inner_text("#comparison")
    assert elements in page.inner_text("#parting")
    marked = page.locator("#source .ts-marked").all_inner_texts()
    assert [text.split()[5] for text in marked] == ["0.25", "0.75"]
    assert "b:tanh:0" in page.inner_text("#tensors")
    assert "new.py" in page.inner_text("#run")


def test_a_live_run_is_compared_and_reported(folder, tmp_path):
    page = tmp_path / "page.html"
    commands = ["diff before.tstep", "pt -n 0 add", f'report -o "{page}"']
    options = ["-o", tmp_path / "live.tstep", "--record", "values", *(f"-c{c}" for c in commands)]
    command = [sys.executable, "-m", "tensorstep", "run", *options, "new.py"]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert "Unequal: 128 of 128 elements; by up to 0.5" in done.stdout
    assert "Unequal: 128 of 128 elements" in page.read_text()
