"""The stepper in real processes: on a pseudo-terminal, and in scripts."""

import json
import math
import os
import re
import sys
from pathlib import Path

import pexpect
import pytest

import tensorstep as ts

PROGRAMS = Path(__file__).parents[1] / "blame" / "programs"
COUNTING = """
    import numpy as np
    x = np.ones(2)
    try:
        for _ in range(3):
            x = x * 2
            x = x + 1
        print("result", x[0])
    finally:
        print("cleaned up")
"""


class Terminal:
    def __init__(self, folder, *args):
        self.child = pexpect.spawn(
            sys.executable,
            list(map(str, args)),
            cwd=folder,
            env=os.environ | {"TERM": "dumb"},
            dimensions=(50, 160),
            encoding="utf-8",
            timeout=90,
        )

    def screen(self):
        self.child.expect_exact("tensorstep> ")
        return self.child.before

    def type(self, line):
        self.child.sendline(line)
        return self.screen()

    def end(self, line=None):
        """The rest of the output, and the exit status."""
        if line is None:
            self.child.sendeof()
        else:
            self.child.sendline(line)
        output = self.child.read()
        self.child.close()
        return output, self.child.exitstatus


@pytest.fixture
def terminal(tmp_path):
    opened = []

    def start(*args, plain_python=False):
        prefix = () if plain_python else ("-m", "tensorstep", "run", "--ui", "plain")
        opened.append(Terminal(tmp_path, *prefix, *args))
        return opened[-1]

    yield start
    for one in opened:
        one.child.close(force=True)


def script(*commands):
    return [word for command in commands for word in ("-c", command)]


def test_a_numpy_program_is_repaired_before_its_bad_op(terminal):
    user = terminal("--break", "arccos_rounding.py:10", PROGRAMS / "numpy/arccos_rounding.py")
    screen = user.screen()
    assert "Paused before arccos" in screen
    assert "angle = np.arccos(cosine)" in screen
    assert "float64[200]" in user.type("pt sum:0")
    assert "True" in user.type("eval (`sum:0` > 1).any()")
    assert "Replaced sum:0" in user.type("inject sum:0 np.clip(`sum:0`, -1, 1)")
    output, status = user.end("cont")
    assert math.isfinite(float(re.search(r"mean angular error (\S+)", output)[1]))
    assert status == 0


def test_a_torch_program_is_repaired_and_trains_on(terminal):
    user = terminal("--break", "std if has_nan", PROGRAMS / "torch/std_of_one.py")
    for step in (4, 9):
        screen = user.screen()
        assert f"Paused after std  (forward, step {step})" in screen
        assert "float32[1]" in user.type("pt index:0")
        assert "Replaced std:0" in user.type("inject std:0 1.0")
        if step == 4:
            user.child.sendline("cont")
    output, status = user.end("cont")
    assert math.isfinite(float(re.search(r"epoch 1 loss (\S+)", output)[1]))
    assert status == 0


def test_an_empty_line_repeats_and_the_end_of_input_quits(shell, terminal):
    user = terminal("--step", "-o", "a.tstep", shell.write("program.py", COUNTING))
    assert "before ones" in user.screen()
    assert "before mul" in user.type("step")
    assert "before add" in user.type("")
    user.type("lt")
    assert "Paused" not in user.type("")
    output, status = user.end()
    assert ("cleaned up" in output, "result" in output, status) == (True, False, 0)
    trace = ts.open(shell.folder / "a.tstep")
    assert (trace.tensors.names(), trace.warnings) == (["ones:0", "mul:0"], [])


def test_ctrl_c_pauses_at_the_next_op(shell, terminal):
    source = """
        import numpy as np
        x = np.ones(2)
        print("started", flush=True)
        while x[0] > 0:
            x = np.abs(x)
        print("escaped")
    """
    user = terminal(shell.write("program.py", source))
    user.child.expect("started")
    user.child.sendintr()
    assert "[Ctrl-C]" in user.screen()
    made = re.search(r"Paused after (\S+)", user.type("cont op=abs.*"))[1]
    user.type(f"inject {made} [0, 0]")
    output, status = user.end("cont")
    assert ("escaped" in output, status) == (True, 0)


def test_a_data_loaders_workers_outlive_ctrl_c(shell, terminal):
    source = """
        import time, torch
        for number, x in enumerate(torch.utils.data.DataLoader(range(20), num_workers=1)):
            x + 1
            if number == 2:
                print("started", flush=True)
                time.sleep(2)
        print("last", x.item())
    """
    user = terminal(shell.write("program.py", source))
    user.child.expect("started")
    user.child.sendintr()
    assert "[Ctrl-C]" in user.screen()
    output, status = user.end("cont")
    assert ("last 19" in output, status) == (True, 0)


def test_a_match_can_be_repaired(shell):
    commands = script("inject mul:0 [0, 0]", "cont")
    ran = shell.run(COUNTING, "-f", "max == 6", *commands)
    assert (ran.status, "result 3.0" in ran.out) == (3, True)


def test_a_second_ctrl_c_interrupts_a_program_that_runs_no_op(shell, terminal):
    source = "import numpy as np, time\nnp.ones(1)\nprint('started', flush=True)\ntime.sleep(99)"
    user = terminal(shell.write("program.py", source))
    user.child.expect("started")
    user.child.sendintr()
    user.child.expect("Ctrl-C again")
    user.child.sendintr()
    assert "KeyboardInterrupt" in user.child.read()


SET_TRACE = """
    import numpy as np
    import tensorstep as ts
    x = np.ones(2) * 3
    ts.set_trace()
    y = x + 1
    print("result", (y * 2)[0])
"""


def test_set_trace_under_plain_python(shell, terminal):
    user = terminal(shell.write("program.py", SET_TRACE), plain_python=True)
    assert "y = x + 1" in user.screen()
    user.type("step")
    user.type("inject add:0 [10, 10]")
    output, status = user.end("cont")
    assert ("result 20.0" in output, status) == (True, 0)


def test_set_trace_takes_piped_commands_and_quits_quietly(shell):
    ran = shell.python(shell.write("program.py", SET_TRACE), input="eval x.sum()\n")
    assert (ran.status, ran.out.split(), "Traceback" in ran.err) == (0, ["6.0"], False)


def test_set_trace_under_run_shows_the_values_before_it(shell):
    ran = shell.run(SET_TRACE, *script("eval `ones:0`.sum()", "cont"))
    assert (ran.status, ran.out.split()) == (0, ["2.0", "result", "8.0"])


def test_detach_also_ends_a_set_trace_in_a_loop(shell):
    source = SET_TRACE.replace("ts.set_trace()", "for _ in range(2): ts.set_trace(); x + 0")
    ran = shell.python(shell.write("program.py", source), input="detach\n")
    assert (ran.status, ran.out) == (0, "result 8.0\n")


def test_the_debugger_speaks_past_a_redirection(shell):
    source = """
        import contextlib, io, numpy as np
        with contextlib.redirect_stdout(io.StringIO()) as log:
            print(np.ones(1) + 1)
        print("log", log.getvalue())
    """
    ran = shell.run(source, "--break", "add", *script("eval 6 * 7", "cont"))
    assert ran.out.split() == ["42", "log", "[2.]"]


def test_a_script_steps_with_one_answer_for_each_command(shell):
    commands = script("step 2", "inject mul:0 [0, 0]", "next", "where")
    ran = shell.run(COUNTING, "--step", "--ui", "json", *commands)
    answers = [json.loads(line) for line in ran.out.splitlines()[:-1]]
    assert [answer["name"] for answer in answers] == ["add", "mul:0", "mul", "mul"]
    assert (ran.status, "as no command was left" in ran.err) == (0, True)


def test_a_failed_command_gives_status_2_and_the_script_goes_on(shell):
    ran = shell.run(COUNTING, "--break", "add step=2", *script("inject mul:0 'a'", "cont"))
    assert (ran.status, "result 15.0" in ran.out) == (2, True)


def test_a_pause_that_nobody_attends_quits_and_reads_no_input(shell):
    ran = shell.run(COUNTING, "--break", "mul", input="cont\n")
    assert (ran.status, ran.out, "without a terminal" in ran.err) == (0, "cleaned up\n", True)


def test_a_bad_breakpoint_is_refused_before_the_program_starts(shell):
    ran = shell.run(COUNTING, "--break", "step=x")
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("place", ["linear", "phase=backward", "phase=optimizer"])
def test_detach_leaves_no_mode_and_finishes_the_trace(shell, place):
    source = """
        import torch
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for scale in (1, 1, float("nan")):
            model(torch.ones(2) * scale).sum().backward()
            optimizer.step()
        print(torch._C._len_torch_dispatch_stack(), __import__("sys").getprofile())
    """
    ran = shell.run(source, "--break", place, "-o", "a.tstep", "-c", "detach")
    assert (ran.status, ran.out, ran.outcome["harm"]) == (0, "0 None\n", None)
    assert "nothing was checked after `detach` in step 0" in ran.err
    assert ts.open(shell.folder / "a.tstep").warnings == []


@pytest.mark.parametrize("command, goes_on", [("cont", True), ("quit", False)])
def test_at_harm_the_program_stops_unless_it_is_told_to_go_on(shell, command, goes_on):
    ran = shell.run(PROGRAMS / "torch/std_of_one.py", "-c", command)
    assert (ran.status, "epoch 1" in ran.out) == (3, goes_on)


def test_a_script_injects_at_the_op_itself(shell):
    commands = script("inject mul `mul:0` * 0", "delete", "cont")
    ran = shell.run(COUNTING, "--break", "mul", "--ui", "json", *commands)
    injection, _, result, _ = ran.out.splitlines()
    assert (json.loads(injection)["stats"]["max"], result, ran.status) == (0, "result 7.0", 0)


def test_set_trace_opens_the_projects_frontend(shell):
    shell.write("pyproject.toml", '[tool.tensorstep]\nui = "json"')
    ran = shell.python(shell.write("program.py", SET_TRACE), input="where\n")
    assert json.loads(ran.out.splitlines()[-1])["name"] == "add"
