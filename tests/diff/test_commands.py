import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tensorstep as ts
from tensorstep.frontends.cli import main
from tensorstep.plugins.diff.api import diff

X = np.random.default_rng(0).normal(size=(8, 8))
DUMPS = Path(__file__).parents[1] / "tfdbg" / "data"
PROGRAM = """
    import sys
    import numpy as np
    x = np.random.default_rng(0).normal(size=(8, 8))
    y = np.tanh(x @ x) * float(sys.argv[1])
    z = np.exp(y).sum(axis=0)
"""


def program(factor=2.0):
    y = np.tanh(X @ X) * factor
    return np.exp(y).sum(axis=0)


@pytest.fixture
def run(capsys):
    def run(*words):
        capsys.readouterr()
        status = main(["diff", *map(str, words)])
        return status, "".join(capsys.readouterr())

    return run


def test_the_status_and_the_json_of_each_outcome(record, run, tmp_path):
    a, report = record(program), tmp_path / "outcome.json"
    others = [record(program), record(program, 3.0), record(lambda: None)]
    for b, status, outcome in zip(others, (0, 3, 2), ("same", "differs", "unknown"), strict=True):
        assert run(a, b, "--json", report)[0] == status
        written = json.loads(report.read_text())
        assert (written["outcome"], written["divergence"] is None) == (outcome, status != 3)
        for side in "ab" if status == 3 else "":
            place = written["divergence"][side]
            assert place.keys() >= {"tensor", "op", "scope", "phase", "step", "execution", "rank"}
            assert (Path(place["file"]).name, place["line"]) == (
                "test_commands.py",
                program.__code__.co_firstlineno + 1,
            )


def test_the_screen_has_both_lines_the_size_the_plot_and_the_coverage(record, run):
    _, out = run(record(program), record(program, 3.0))
    assert out.count("y = np.tanh(X @ X) * factor") == 2
    for part in ("The op itself differs", "differ by 0.33", "Most at [", "log scale", "(100%)"):
        assert part in out


def test_an_empty_trace_is_said(record, run):
    empty = record(lambda: None)
    assert f"{empty} is empty" in run(empty, record(program))[1]
    assert run(empty, empty)[0] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "takes two traces"),
        (["missing.tstep"], "cannot open missing.tstep"),
        ([__file__], "is not a trace"),
        (["A", "--rtol", "-1"], "not negative"),
        (["A", "--atol", "nan"], "not negative"),
        (["A", "--exact", "--rtol", "1"], "takes no rtol"),
        (["A", "--rank", "x"], "give a rank"),
        (["A", "--rank", "3"], "has no rank 3"),
        (["A", "--json", "A"], "exists"),
        (["A", "-c", "nonsense"], "no command named"),
    ],
)
def test_misuse(record, run, words, message):
    a = record(program)
    status, out = run(a, *(a if word == "A" else word for word in words))
    assert (status, message in out) == (2, True)


def test_commands_see_both_traces(record, run):
    result = diff(a := record(program), b := record(program, 3.0))
    name = result.divergence.a.tensor
    status, out = run(
        a, b, "-c", f"ev (`b:{name}` / `{name}`).mean().round(3)", "-c", "diff --rtol 1e3"
    )
    assert (status, "1.5" in out, "same within rtol 1000" in out) == (3, True, True)


def test_the_json_frontend_prints_the_result(record, run):
    _, out = run(record(program), record(program, 3.0), "--ui", "json")
    assert json.loads(out)["divergence"]["cause"] == "op"


def test_a_partner_is_laid_out_as_its_tensor(compare):
    cube = X.reshape(2, 4, 8)
    last = np.ascontiguousarray(cube.transpose(0, 2, 1))
    pairing = compare(lambda: np.sin(cube) + 1, lambda: np.cos(last - np.pi / 2) + 1).pairing
    assert pairing.partner_value(pairing.a["sin:0"]) == pytest.approx(np.sin(cube))


def test_a_live_run_is_compared(shell):
    shell.write("p.py", PROGRAM)
    shell.tensorstep("run", "-o", "a.tstep", "--record", "values", "p.py", 2)
    ran = shell.tensorstep("run", "--break", "exp", "-c", "diff a.tstep", "p.py", 3)
    assert "The runs part at mul" in ran.out


def test_ranks(shell, run, monkeypatch):
    shell.write("p.py", PROGRAM)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        shell.tensorstep("run", "-o", "job", "--record", "values", "p.py", 2 + int(rank))
    job = shell.folder / "job"
    found = diff(job, job, rank=(0, 1)).divergence
    assert (found.a.rank, found.b.rank, found.a.line) == (0, 1, 4)
    assert run(job, "--rank", "0,1", "-c", f"pt rank0:{found.a.tensor}")[0] == 3
    assert (
        run(job, job)[0] == run(job, job, "--rank", "1")[0] == run(job, job / "rank1.tstep")[0] == 0
    )


def test_a_trace_that_is_cut_off_is_never_the_same(record):
    def loop():
        for _ in range(20):
            program()

    a, b = record(loop), record(loop)
    b.write_bytes(b.read_bytes()[: b.stat().st_size * 9 // 10])
    assert diff(a, b).outcome == "unknown"


def test_traces_of_bare_arrays():
    tensors = {"x": X, "y": X * 2, "z": X * 3}
    assert diff(ts.build_trace(tensors), ts.build_trace(tensors)).outcome == "same"
    result = diff(ts.build_trace(tensors), ts.build_trace(tensors | {"y": X * 2.001}))
    assert result.divergence.a.tensor == "y:0"


@pytest.fixture
def dump(tmp_path):
    def dump(name):
        with tarfile.open(DUMPS / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path / name, filter="data")
        return tmp_path / name

    return dump


@pytest.mark.parametrize("name", ["tf113_dtypes", "tf113_loop", "tf222_nan_step", "v2_full_tensor"])
def test_a_dump_is_the_same_as_itself(dump, name):
    assert diff(path := dump(name), path, exact=True).outcome == "same"


@pytest.mark.parametrize("name", ["nan_step", "summary", "loop"])
def test_dumps_of_two_tensorflow_releases_differ_by_rounding(dump, name):
    assert diff(dump(f"tf113_{name}"), dump(f"tf222_{name}")).outcome == "same"


@pytest.mark.parametrize("name", ["v2_no_tensor", "v2_curt_health", "v2_shape"])
def test_a_dump_without_figures_cannot_tell(dump, name):
    assert diff(path := dump(name), path).outcome == "unknown"
