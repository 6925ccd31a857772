"""Whole programs through the command line.

A failing program marks its line with `# culprit: PHASE, HARM`; the marks are model-labelled. One
named healthy_* holds non-finite values too, and must run as it does without us. PyTorch's run
a second time with their checks deferred, as on a GPU.
"""

import re
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*/*.py"))
HEALTHY = [path for path in PROGRAMS if path.name.startswith("healthy_")]
FAILING = [path for path in PROGRAMS if path not in HEALTHY]
# These get a process of their own, in which the framework is imported while the run watches.
UNFORKED = {"softmax_overflows", "healthy_viterbi", "compiled", "spoilt_in_a_spawned_worker"}


def cases(paths):
    for path in paths:
        yield pytest.param(path, False, id=f"{path.parent.name}-{path.stem}")
        if path.parent.name == "torch" and path.stem not in UNFORKED:
            yield pytest.param(path, True, id=f"deferred-{path.stem}")


@pytest.fixture
def runner(shell, forking, path, deferred):
    return shell if path.stem in UNFORKED else forking(path.parent.name, deferred)


def marked(path):
    [(line, mark)] = [
        (number, mark)
        for number, text in enumerate(path.read_text().splitlines(), 1)
        if (mark := re.search(r"# culprit: (\w+), (\w+)", text))
    ]
    return line, mark[1], mark[2]


@pytest.mark.parametrize(("path", "deferred"), list(cases(FAILING)))
def test_a_failing_program_gets_its_line(runner, path):
    ran = runner.run(path)
    culprit = ran.outcome["culprit"] or {}
    assert (culprit.get("line"), culprit.get("phase"), ran.outcome["harm"]) == marked(path), ran.err
    assert ran.status == 3
    assert f"{path.name}:{culprit['line']}" in ran.err
    assert not [gap for gap in ran.outcome["gaps"] if "failed" in gap or "could not" in gap]


@pytest.mark.parametrize(("path", "deferred"), list(cases(HEALTHY)))
def test_a_healthy_program_raises_no_alarm_and_does_not_notice(runner, path):
    ran, plain = runner.run(path), runner.python(path)
    assert (ran.status, ran.outcome["culprit"]) == (0, None), ran.err
    assert ran.outcome["absorbed"] > 0
    assert not [gap for gap in ran.outcome["gaps"] if "failed" in gap or "could not" in gap]
    *theirs, closing = ran.err.splitlines()
    assert closing.startswith("tensorstep: no harmful NaN or Inf")
    assert (ran.out, theirs) == (plain.out, plain.err.splitlines())


def test_a_line_that_fails_in_every_step_is_blamed_for_the_first(shell):
    ran = shell.run(Path(__file__).parent / "programs/numpy/empty_cluster.py")
    assert ran.outcome["culprit"]["step"] == 0
    assert f"li -r mean -n {ran.outcome['culprit']['execution']}" in ran.err
