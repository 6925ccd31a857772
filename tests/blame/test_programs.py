"""Whole programs through the command line.

A failing program marks its line with `# culprit: PHASE, HARM`; the marks are model-labelled. One
named healthy_* holds non-finite values too, and must run as it does without us.
"""

import re
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*/*.py"))
HEALTHY = [path for path in PROGRAMS if path.name.startswith("healthy_")]
FAILING = [path for path in PROGRAMS if path not in HEALTHY]


def name(path):
    return f"{path.parent.name}-{path.stem}"


def marked(path):
    [(line, mark)] = [
        (number, mark)
        for number, text in enumerate(path.read_text().splitlines(), 1)
        if (mark := re.search(r"# culprit: (\w+), (\w+)", text))
    ]
    return line, mark[1], mark[2]


@pytest.mark.parametrize("path", FAILING, ids=name)
def test_a_failing_program_gets_its_line(shell, path):
    ran = shell.run(path)
    culprit = ran.outcome["culprit"] or {}
    assert (culprit.get("line"), culprit.get("phase"), ran.outcome["harm"]) == marked(path), ran.err
    assert ran.status == 3
    assert f"{path.name}:{culprit['line']}" in ran.err
    assert not [gap for gap in ran.outcome["gaps"] if "failed" in gap or "could not" in gap]


@pytest.mark.parametrize("path", HEALTHY, ids=name)
def test_a_healthy_program_raises_no_alarm_and_does_not_notice(shell, path):
    ran, plain = shell.run(path), shell.python(path)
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
