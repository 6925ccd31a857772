import pytest

import tensorstep as ts

KILLER = """
    import os, random, signal, time, numpy as np, tensorstep as ts
    def work(path, ready):
        signal.alarm(20)
        with ts.record(path, values=True, keep_last={keep_last}):
            x = np.zeros(5000)
            for step in range(10**9):
                x = x + 1
                if step == 5:
                    os.write(ready, b".")
    random.seed(0)
    for number in range(8):
        wait, ready = os.pipe()
        if not (child := os.fork()):
            work(str(number) + ".tstep", ready)
        os.close(ready)
        os.read(wait, 1)
        time.sleep(random.uniform(0, 0.02))
        os.kill(child, {signal})
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture
def killed(shell):
    """The traces of a count that a signal ended, at random moments after its sixth step."""

    def killed(signal, keep_last=None):
        program = KILLER.format(signal=int(signal), keep_last=keep_last)
        assert shell.python(shell.write("killer.py", program)).out == f"{-signal}\n" * 8
        return [ts.open(shell.folder / f"{number}.tstep") for number in range(8)]

    return killed
