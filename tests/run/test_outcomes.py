"""What `tensorstep run` says, writes and returns."""

import json
import sys

import pexpect
import pytest

HARMED = """
    import numpy as np
    variance = np.array([[4.1, 0.5], [-1.9e-9, 1.0]]) - 0
    scale = np.sqrt(variance)
    print((1 / scale).sum())
    raise SystemExit(5)
"""
TRAINING = """
    import torch
    w = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([w], lr=0.1)
    for step in range(4):
        try:
            loss = (w * (1 - step)).log().sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        except Exception:
            print("swallowed")
        print("finished", step)
"""


def test_the_verdict_shows_harm_source_operands_reason_and_path(shell):
    ran = shell.run(HARMED)
    assert ran.status == 3
    assert ran.err[ran.err.index("NaN is in") :].splitlines()[:9] == [
        "NaN is in the last thing printed (program.py:4).",
        "",
        "Born in  sqrt  at program.py:3  (forward)",
        "     3 | scale = np.sqrt(variance)",
        "  1 of 4 values is NaN. First at [1, 0]:  sqrt(-1.9e-09)",
        "  The operand sub:0 (program.py:2) ranges over [-1.9e-09, 4.1].",
        "  sqrt is undefined below 0; rounding can make a sum of squares slightly negative.",
        "",
        "Path: sqrt -> div -> sum",
    ]
    expected = {"tensor": "sqrt:0", "op": "sqrt", "scope": "", "file": "program.py", "line": 3}
    expected |= {"phase": "forward", "step": 0, "execution": 0, "rank": 0}
    assert expected.items() <= ran.outcome["culprit"].items()


def test_harm_stops_the_program_through_except_exception(shell):
    ran = shell.run(TRAINING, "-c", "pt w", "-c", "pt mul:0")
    assert (ran.status, ran.outcome["harm"], ran.outcome["culprit"]["step"]) == (3, "loss", 1)
    assert "swallowed" not in ran.out and "finished 1" not in ran.out
    assert "0.9" in ran.out  # the parameter, before the update that would have spoilt it
    assert "Traceback" not in ran.err


def test_keep_going_reports_once_and_lets_the_program_finish(shell):
    ran = shell.run(TRAINING, "--keep-going")
    assert (ran.status, ran.err.count("Born in")) == (3, 1)
    assert "finished 3" in ran.out


def test_commands_run_at_exit_and_a_failed_one_outranks_the_finding(shell):
    ran = shell.run(HARMED, "-c", "pt nothing", "-c", "why --all", input="lt\n")
    assert ran.status == 2
    assert "no tensor named 'nothing'" in ran.err
    assert "Born in  sqrt" in ran.out and "array:0" not in ran.out


def test_json_prints_each_result_on_a_line(shell):
    ran = shell.run(HARMED, "--ui", "json", "-c", "why")
    birth = json.loads(ran.out.splitlines()[-1])["verdict"]["birth"]
    assert (birth["place"]["line"], birth["index"], birth["count"]) == (3, [1, 0], 1)


def test_the_debugger_opens_at_harm_on_a_terminal(shell):
    shell.write("program.py", HARMED)
    arguments = ["-m", "tensorstep", "run", "--ui", "plain", "program.py"]
    child = pexpect.spawn(sys.executable, arguments, cwd=shell.folder, timeout=60)
    child.expect("Born in")
    child.expect("tensorstep>")
    child.sendline("pt sub:0")
    child.expect(r"-1\.9\d*e-09")
    child.sendline("quit")
    child.expect(pexpect.EOF)
    assert child.wait() == 3


@pytest.mark.parametrize("module", ["numpy", "torch"])
def test_an_op_that_raises_is_shown_with_its_operands(shell, module):
    program = f"import {module} as m\na = m.ones((2, 3))\nb = m.zeros((4, 5))\nprint(a @ b)"
    ran = shell.run(program)
    assert (ran.status, ran.outcome["harm"], ran.outcome["failed_op"]["line"]) == (1, None, 4)
    ours, traceback = ran.err.split("Traceback")
    assert "[2, 3] from ones:0 (program.py:2)" in ours
    assert "[4, 5] from zeros:0 (program.py:3)" in ours
    assert traceback.count('File "') == 1


def test_a_shape_mismatch_is_not_blamed_on_a_nan_that_is_there_too(shell):
    ran = shell.run("import numpy as np\na = np.zeros(3) / 0\na + np.ones(4)")
    assert (ran.status, ran.outcome["harm"]) == (1, None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "missing.py"], "missing.py"),
        (["run", "-m", "no.such"], "no module named no"),
        (["run"], "run what?"),
        (["run", "-f", "has_nann", "program.py"], "has_nan"),
        (["run", "--ui", "fancy", "program.py"], "fancy"),
        (["run", "--watch", "(", "program.py"], "regular expression"),
        (["run", "--record", "values", "program.py"], "-o"),
        (["run", "-o", "notes.txt", "program.py"], "--force"),
        (["run", "--json", "notes.txt", "program.py"], "--force"),
        (["run", "--force", "-o", "program.py", "program.py"], "the program itself"),
        (["run", "-o", "no/a.tstep", "program.py"], "no/a.tstep"),
        (["run", "--disk-budget", "lots", "program.py"], "lots"),
        (["open", "notes.txt"], "not a trace"),
        (["open", "missing.tstep"], "missing.tstep"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_line_and_nothing_runs(shell, arguments, cause):
    shell.write("program.py", "print('ran')")
    notes = shell.write("notes.txt", "mine")
    ran = shell.tensorstep(*arguments)
    assert (ran.status, ran.out, len(ran.err.splitlines())) == (2, "", 1)
    assert cause in ran.err
    assert notes.read_text() == "mine"


def test_without_blame_the_closing_line_claims_nothing(shell):
    ran = shell.run(HARMED, "-p", "no:blame")
    assert ran.status == 5 and "not checked for NaN or Inf" in ran.err.splitlines()[-1]
