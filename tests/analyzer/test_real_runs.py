"""The commands on what PyTorch programs do: recorded, live, and at a terminal."""

import json
import os
import subprocess
import sys

import pexpect
import pytest

TRAINING = """\
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)


def train(step):
    x = torch.as_tensor(torch.randn(8, 4).numpy().copy())
    shift = 10.0 if step < 4 else -10.0
    loss = (net(x) + shift).log().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


for step in range(6):
    train(step)
    print("step", step)
"""
COMMANDS = {
    "lt -f has_inf_or_nan": "16 NaN",
    "pt add:0[0] -s": "execution 4",
    "pt 0.weight": "float32[8, 4]",
    "ni -a -d -t log": "loss = (net(x) + shift).log().mean()",
    "li -r -t log": "[relu] 1/relu:0",
    "lo -r 0.weight": "log:0 #4  NaN",
    "ls": "program.py",
    "ps program.py": "-> 2/linear",
    "history mean": "First non-finite in execution 4",
    "summary": "NaN reached the loss",
    "ri": "program.py",
    "pf": "fed value",
    "ev (`add:0` < 0).all()": "True",
}


def tensorstep(folder, *arguments):
    command = [sys.executable, "-m", "tensorstep", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, input="")


def each(commands):
    return [word for command in commands for word in ("-c", command, "-c", "ev '-' * 70")]


def check(output, commands):
    screens = output.split(repr("-" * 70))
    for screen, (command, expected) in zip(screens, commands.items(), strict=False):
        assert expected in screen, command
    assert len(screens) == len(commands) + 1


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The trace alone: its program is gone."""
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "program.py").write_text(TRAINING)
    ran = tensorstep(folder, "run", "-o", "a.tstep", "--record", "values", "program.py")
    assert ran.returncode == 3, ran.stderr
    (folder / "program.py").unlink()
    return folder / "a.tstep"


def test_every_command_on_a_recorded_run(shell, recorded):
    ran = shell.tensorstep("open", recorded, *each(COMMANDS))
    assert (ran.status, ran.err) == (0, "")
    check(ran.out, COMMANDS)
    ran = shell.tensorstep("open", recorded, "--ui", "json", input="\n".join(COMMANDS))
    answers = [json.loads(line) for line in ran.out.splitlines()]
    assert (ran.status, len(answers)) == (0, len(COMMANDS))
    assert [tensor["name"] for tensor in answers[0]["tensors"]] == ["log:0", "mean:0"]


def test_every_command_at_a_live_stop(shell):
    commands = COMMANDS | {"ev shift, step": "(-10.0, 4)", "ev net[0].bias": "float32[8]"}
    ran = shell.run(TRAINING, *each(commands))
    assert ran.status == 3, ran.err
    check(ran.out, commands)


def test_run_stops_at_the_first_tensor_that_passes(shell):
    ran = shell.run(TRAINING, "-f", "max < -5", "-c", "ev `add`.max() < -5")
    assert ran.status == 3
    assert ran.outcome["harm"] is None
    assert [ran.outcome["match"][key] for key in ("tensor", "step", "line")] == ["add:0", 4, 12]
    assert "A tensor passed max < -5 at step 4" in ran.err
    assert ran.out.endswith("step 3\n`add` is execution 4.\nTrue\n")


@pytest.mark.parametrize(("filter", "execution"), [("unchanged", 3), ("unchanged(1.1)", 2)])
def test_run_with_a_filter_that_remembers(shell, filter, execution):
    program = """
        import torch
        for number in (0, 1, 1.5, 1.5, 1.5):
            torch.arange(3) * number
        print("done")
    """
    ran = shell.run(program, "-f", filter, "-fenn", "arange", "--keep-going")
    assert (ran.status, ran.out) == (3, "done\n")
    assert [ran.outcome["match"][key] for key in ("op", "execution")] == ["mul", execution]


def test_run_without_a_match_says_so(shell):
    program = "import torch\ntorch.empty(9).zero_().exp()\n"
    ran = shell.run(program, "-f", "has_inf_or_nan")
    assert ran.status == 0
    assert "no tensor passed has_inf_or_nan" in ran.err


def test_a_filter_that_fails_does_not_end_the_run_or_pass_as_clean(shell):
    ran = shell.run("import torch\ntorch.ones(2)\nprint('done')\n", "-f", "value > 0")
    assert (ran.status, ran.out) == (2, "done\n")
    assert "failed on ones:0" in ran.err
    assert "no tensor passed" not in ran.err


@pytest.mark.parametrize("flags", [("-f", "has_nann"), ("-f", "maxx > 1"), ("-fenn", "x")])
def test_a_bad_filter_is_refused_before_the_program_starts(shell, flags):
    ran = shell.run("print('started')", *flags)
    assert (ran.status, ran.out, len(ran.err.splitlines())) == (2, "", 1)


def test_the_prompt(recorded):
    def start():
        arguments = ["-m", "tensorstep", "open", str(recorded), "--ui", "plain"]
        environment = os.environ | {"NO_COLOR": "1", "TERM": "dumb"}
        return pexpect.spawn(
            sys.executable, arguments, env=environment, dimensions=(24, 80), encoding="utf-8"
        )

    def screen(keys=""):
        terminal.send(keys)
        terminal.expect_exact("tensorstep> ")
        return terminal.before

    terminal = start()
    first = screen().splitlines()
    assert len(first) < 24
    assert max(map(len, first)) <= 80
    assert "`more`" in first[-1]
    assert "no command named" in screen("oops\r")
    assert "`more`" in screen("more\r")
    assert "1 NaN" in screen("more all\r")
    assert "float32[8, 2]" in screen("pt 2/linear:\t\r")
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0

    terminal = start()
    screen()
    assert "2/linear:0  float32[8, 2]" in screen("\x10\r")  # the last line of the last session
    terminal.sendline("exit")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_a_variable_given_as_a_tensor_points_to_eval(shell):
    ran = shell.run(
        "import numpy as np\npoints = np.ones(3)\n", "-c", "pt points", "-c", "hist points"
    )
    assert ran.err.count("which `eval points` shows") == 2
