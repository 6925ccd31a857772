"""The full-screen frontend on a running program, through a real pseudo-terminal."""

import numpy as np

HARMED = """
    import torch

    w = torch.nn.Parameter(torch.tensor([4.0, -1.0]))
    optimizer = torch.optim.SGD([w], lr=0.1)
    print("before the harm")
    loss = w.sqrt().sum()
    loss.backward()
    optimizer.step()
    print("after the harm")
"""
STEPPED = """
    import asyncio
    import signal
    import numpy as np


    async def main():
        handler = signal.getsignal(signal.SIGINT)
        x = np.ones(3)
        print("one", end="")
        y = np.exp(x)
        print(" two")
        z = np.tanh(y)
        await asyncio.sleep(0)
        print("sum", z.sum(), signal.getsignal(signal.SIGINT) is handler)


    asyncio.run(main())
"""


def paused_line(tui):
    return next((line for line in tui.lines if line.startswith("▶")), "")


def test_harm_opens_on_the_verdict(shell, terminal):
    shell.write("train.py", HARMED)
    tui = terminal("run", "train.py").until("sqrt made it here").until("Born in  sqrt")
    assert "NaN reached the loss" in tui.lines[0]
    assert {cell.bg for cell in tui.screen.buffer[0].values()} == {"d70000"}
    assert " why " in tui.lines[1]
    assert "loss = w.sqrt().sum()" in paused_line(tui)
    assert tui.cell('"before the harm"').fg != tui.cell("loss.backward").fg, "syntax colour"
    tui.press("F3").until(lambda: not paused_line(tui))
    tui.enter("path").until("born here").enter("ev w.shape[0] * 21").until(
        lambda: "42" in tui.lines
    )
    tui.press("Ctrl-O").until("Any key returns")
    assert tui.lines[0] == "before the harm"
    tui.press("x").until("ev w.shape").press("Ctrl-D")
    assert tui.ended() == 3
    assert "Born in  sqrt" in tui.text, "the verdict stays on the terminal"
    assert "Any key" not in tui.text
    assert "after the harm" not in tui.text


def test_stepping_is_continuous_and_leaves_the_program_alone(shell, terminal):
    shell.write("steps.py", STEPPED)
    tui = terminal("run", "--step", "steps.py")
    tui.until(lambda: "np.ones" in paused_line(tui))
    assert "paused in step 0" in tui.lines[0]
    tui.enter("s").until(lambda: "np.exp" in paused_line(tui))
    tui.press("Ctrl-O").until("Any key returns").press("x").until("Enter s")
    tui.press("Enter").until(lambda: "np.tanh" in paused_line(tui))
    tui.press("Left").until("at an earlier pause").until("Paused before exp")
    tui.press("Up").until("tensorstep> s").press("Ctrl-C")
    tui.enter("ev y[0]").until("2.718").enter("c")
    assert tui.ended() == 0
    assert tui.lines[:2] == ["one two", f"sum {np.tanh(np.exp(np.ones(3))).sum()} True"]
    assert not tui.screen.has_mode(2026)


def test_commands_typed_ahead_run_at_the_pauses_that_follow(shell, terminal):
    shell.write("steps.py", STEPPED)
    tui = terminal("run", "--step", "steps.py").until("Paused ")
    tui.press("s\rs\rev y[0]\r").until("2.718")
    assert "np.tanh" in paused_line(tui)


def test_an_earlier_screen_keeps_the_values_of_its_time(shell, terminal):
    shell.write("steps.py", "import numpy as np\nx = np.full(3, 7.5)\nx += 1\nx.sum()")
    tui = terminal("run", "--break", "steps.py:3", "steps.py").until("Paused ")
    tui.enter("ev x").until("7.5  7.5").enter("s").until(lambda: "x.sum" in paused_line(tui))
    tui.press("Left").until("ev x")
    assert "7.5  7.5" in tui.text


def test_a_program_that_replaces_stdout_does_not_get_the_screen(shell, terminal):
    program = """
        import sys
        import numpy as np

        class Tee:
            def write(self, text):
                open("log", "a").write(text)
                return sys.__stdout__.write(text)

            def __getattr__(self, name):
                return getattr(sys.__stdout__, name)

        sys.stdout = Tee()
        print(np.ones(2).sum())
    """
    shell.write("tee.py", program)
    tui = terminal("run", "--step", "tee.py").until("Paused ")
    assert tui.enter("c").ended() == 0
    assert (shell.folder / "log").read_text() == "2.0\n"


def test_a_recorded_finding_opens_on_the_verdict(shell, terminal):
    shell.run("import numpy as np\nprint(np.log(np.ones(2) - 2))", "-o", "run.tstep")
    tui = terminal("open", "run.tstep").until("Born in  log")
    assert tui.cell("tensorstep").bg == "d70000"
    tui.press("Left").until("Tensor ")


def test_a_fault_of_the_screen_does_not_cost_the_paused_program(shell, terminal):
    shell.write("steps.py", STEPPED)
    tui = terminal("run", "--step", "steps.py").until("Paused ")
    tui.enter("ev setattr(__import__('sys').modules['tensorstep.frontends.tui.panes'], 'hints', 0)")
    tui.until("here is the plain one").until("tensorstep>").enter("c")
    assert tui.ended() == 0
    assert "sum 2.97" in tui.text
