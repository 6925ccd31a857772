"""Slowdown of a PyTorch training step under ts.guard and --fast, beside detect_anomaly."""

import argparse
import contextlib
import gc
import warnings

import torch
from models import MODELS, training_step
from timing import seconds_per_step, show, show_share, slowdowns
from torch_overhead import clock

import tensorstep as ts

TARGETS = {"mlp": 1.10, "gpt": 1.02, "conv": 1.02}
GPU_TARGET = 1.03  # on gpt2, where watching may add half of what detect_anomaly does
STEPS = {"mlp": 100, "gpt": 4, "conv": 10, "gpt2": 10}
WARM_UP = 4  # steps, in which a guard learns what the function uses


@contextlib.contextmanager
def fast():
    """The run that `tensorstep run --fast` makes."""
    run = ts.Run(ts.Registry(), ts.Settings(options=argparse.Namespace(fast=True)))
    run.start(None)
    yield
    run.finish()
    assert run.outcome.steps and not run.outcome.ops, run.outcome


def measure(name, args):
    on_cpu, step = args.device == "cpu", training_step(name, args.device)
    contexts = {"--fast": fast, "watch": ts.watch, "detect_anomaly": torch.autograd.detect_anomaly}

    def seconds(mode):
        gc.collect()  # the last guard's hooks go with it
        timed = ts.guard(step) if mode == "guard" else step
        context = contexts.get(mode, contextlib.nullcontext)()
        return seconds_per_step(timed, STEPS[name], context, clock, WARM_UP)

    modes = ["guard", "--fast"] if on_cpu else ["guard", *contexts]
    ratios = slowdowns(name, seconds, modes, args.rounds)
    show(ratios, dict.fromkeys(["guard", "--fast"], TARGETS.get(name) if on_cpu else GPU_TARGET))
    if not on_cpu:
        show_share(ratios, "watch", "detect_anomaly", 0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--device", default="cpu", help="such as cuda, with the model gpt2")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if args.device != "cpu":
        print(torch.cuda.get_device_name(args.device))
    for name in args.models:
        measure(name, args)


if __name__ == "__main__":
    main()
