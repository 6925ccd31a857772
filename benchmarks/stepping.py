"""What a step and running to a breakpoint cost: python benchmarks/stepping.py [gpt conv]"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import contextlib
import gc
import io
import statistics
import time

import numpy as np
import torch
from models import training_step
from timing import judged

import tensorstep as ts

STEP_TARGET = 0.5  # ms beyond the op
RUNNING_TARGET = 1.15  # times what watching costs
STEPS = {"mlp": 30, "gpt": 2, "conv": 2, "numpy": 200, "grid": 60}


def chain(x, length):
    for _ in range(1):  # so that it is all one step
        for _ in range(length):
            x = x * 1.0


def step_cost(x, at):
    """The median milliseconds of a step beyond its op after `at` ops: bare, and with its screen."""
    start = time.process_time()
    chain(x, 1000)
    op = (time.process_time() - start) / 1000
    with ts.debug(chain, x, at + 300, break_immediately=True) as run:
        run.step(at)
        bare, shown = [], []
        for _ in range(200):
            start = time.process_time()
            run.step()
            bare.append(time.process_time() - start)
            str(run.display())
            shown.append(time.process_time() - start)
    return [(statistics.median(times) - op) * 1000 for times in (bare, shown)]


def numpy_step():
    """A two-layer network of width 128, batch 64, with gradients written out."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 64, 128))
    weights = list(rng.normal(size=(2, 128, 128)) / 12)

    def step():
        hidden = np.tanh(x @ weights[0])
        error = (hidden @ weights[1] - y) / 64
        weights[0] -= 0.01 * x.T @ (error @ weights[1].T * (1 - hidden**2))
        weights[1] -= 0.01 * hidden.T @ error

    return step


def grid_step():
    """Diffusion on 300 by 300 cells. Each op is as cheap as the copy that keeps its output."""
    field = np.random.default_rng(0).normal(size=(300, 300))

    def step():
        nonlocal field
        field = field + 0.1 * (np.roll(field, 1, 0) + np.roll(field, 1, 1) - 2 * field)

    return step


NUMPY_STEPS = {"numpy": numpy_step, "grid": grid_step}


def train(step, count, clock):
    for number in range(count + 3):  # the first steps name every site, and fill the window
        if number == 3:
            clock.append(time.process_time())
        step()
    clock.append(time.process_time())
    np.cumsum(np.ones(2))


def seconds_to_reach(step, count, spec):
    """Without a spec, the run only watches."""
    clock = []

    def wait(session):
        session.execute("cont")

    settings = ts.Settings(frontend=wait, attended=True)
    settings.options.breakpoints = [spec] if spec else []
    gc.collect()  # or one run would pay for the garbage of another
    run = ts.Run(ts.Registry(), settings)
    with contextlib.redirect_stderr(io.StringIO()):
        run.start(None)
        try:
            train(step, count, clock)
        finally:
            run.finish()
    return clock[1] - clock[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["mlp", *NUMPY_STEPS], help=" ".join(STEPS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("One step, beyond its op")
    for name, x in (("torch", torch.ones(8)), ("numpy", np.ones(8))):
        for at in (100, 100_000):
            bare, shown = step_cost(x, at)
            figures = f"{bare:.3f} ms, with its screen {shown:.3f} ms"
            print(f"  {name} at op {at:<8,}{figures}  {judged(shown, STEP_TARGET)}")
    print("Running to a breakpoint, against watching")
    last_line = max(line for *_, line in train.__code__.co_lines() if line)
    specs = {"watch": None, "name": "cumsum", "line": f"stepping.py:{last_line}"}
    for name in args.models:
        step = NUMPY_STEPS[name]() if name in NUMPY_STEPS else training_step(name)
        count = STEPS[name]
        specs["step"] = f"step={count + 3}"
        times = {kind: [] for kind in specs}
        for _ in range(args.rounds):  # interleaved, so that drift hits all alike
            for kind, spec in specs.items():
                times[kind].append(seconds_to_reach(step, count, spec))
        watching = times.pop("watch")
        print(f"  {name}: watching {statistics.median(watching) / count * 1000:.2f} ms a step")
        for kind, seconds in times.items():
            ratio = statistics.median(a / b for a, b in zip(seconds, watching, strict=True))
            print(f"    by {kind:6}{ratio:5.2f}x  {judged(ratio, RUNNING_TARGET)}")


if __name__ == "__main__":
    main()
