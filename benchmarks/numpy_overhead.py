"""Slowdown of NumPy and plain Python code, beside np.seterr(all="raise")."""

import argparse
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from timing import show, slowdowns

WORKLOADS = {
    "python": (
        "from collections import Counter",
        """
        counts, rows = Counter(), []
        for i in range(20_000):
            word = "w" + str(i % 97)
            counts[word] += 1
            rows.append(min(i * 0.5, len(word) + 1.0))
        """,
    ),
    "elements": (
        "x = np.random.default_rng(0).random(10_000); y = np.zeros(10_000)",
        """
        for i in range(1, 5000):
            y[i] = 0.9 * y[i - 1] + x[i]
        """,
    ),
    "small": (
        "x = np.random.default_rng(0).random((32, 16)); w = np.zeros((16, 4))",
        """
        for _ in range(2000):
            h = np.tanh(x @ w + 1)
            w -= 0.01 * x.T @ (h * (1 - h**2))
        """,
    ),
    "large": (
        "x = np.random.default_rng(0).random((2000, 500)); w = np.zeros((500, 200))",
        """
        for _ in range(8):
            h = np.tanh(x @ w + 1)
            w -= 0.01 * x.T @ (h * (1 - h**2))
        """,
    ),
    "torch": (
        "import torch; torch.set_num_threads(1); x = torch.randn(32, 64); "
        "model = torch.nn.Linear(64, 64); opt = torch.optim.SGD(model.parameters(), 0.01)",
        """
        for _ in range(500):
            h = model(x)
            loss = ((h * h.sigmoid() + x - 1) ** 2).mean()
            opt.zero_grad()
            loss.backward()
            opt.step()
        """,
    ),
}
PROGRAM = """
import contextlib, time
import numpy as np
import tensorstep as ts
{setup}
def work():
    global w
    with {inner}:
        start = time.process_time()
{body}
        return time.process_time() - start
with {outer}:
    print(min([work() for _ in range({rounds})]))
"""
NOTHING = "contextlib.nullcontext()"
RUN = ["-m", "tensorstep", "run"]
MODES = {  # Python's arguments, the context around the call, and the one in the running frame
    "plain": ([], NOTHING, NOTHING),
    "seterr": ([], 'np.errstate(all="raise")', NOTHING),
    "run": (RUN, NOTHING, NOTHING),
    "watch, around a call": ([], "ts.watch()", NOTHING),
    "watch, in the block": ([], NOTHING, "ts.watch()"),
}


def seconds(path, workload, mode, rounds):
    (setup, body), (arguments, outer, inner) = WORKLOADS[workload], MODES[mode]
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    path.write_text(PROGRAM.format(setup=setup, body=body, outer=outer, inner=inner, rounds=rounds))
    command = [sys.executable, *arguments, str(path)]
    return float(subprocess.run(command, capture_output=True, check=True, text=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # idle BLAS threads spin, which counts as CPU time
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload.py")
        for workload in args.workloads:
            times = {mode: seconds(path, workload, mode, args.rounds) for mode in MODES}
            show(slowdowns(workload, times.get, list(MODES)[1:], 1), {})


if __name__ == "__main__":
    main()
