"""Slowdown of a PyTorch training step, beside detect_anomaly."""

import argparse
import contextlib
import tempfile
import time
import warnings
from pathlib import Path

import torch
from models import MODELS, training_step
from timing import seconds_per_step, show, show_share, slowdowns

import tensorstep as ts

TARGETS = {
    "watch": {"mlp": 3.3, "gpt": 1.12, "conv": 1.16},
    "stats": {"mlp": 8, "gpt": 1.3, "conv": 1.4},
    "values": {"mlp": 9, "gpt": 1.7, "conv": 1.6},
}
STEPS = {"mlp": 60, "gpt": 4, "conv": 8, "gpt2": 10}


def clock():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def warm_page_cache(path):
    """A virtual machine may take ten times as long to write to memory that it has not used yet."""
    block = bytes(8 << 20)
    with path.open("wb", buffering=0) as file:
        for _ in range(400):
            file.write(block)
    path.unlink()


def measure(name, args, trace):
    step = training_step(name, args.device)
    modes = {
        "plain": contextlib.nullcontext,
        "detect_anomaly": torch.autograd.detect_anomaly,
        "watch": ts.watch,
        "stats": lambda: ts.record(trace),
        "values": lambda: ts.record(trace, values=True),
    }

    def seconds(mode):
        trace.unlink(missing_ok=True)
        if mode == "values" and not args.cold:
            warm_page_cache(trace)
        return seconds_per_step(step, STEPS[name], modes[mode](), clock)

    if args.device == "cpu":
        targets = {mode: by_model.get(name) for mode, by_model in TARGETS.items()}
        show(slowdowns(name, seconds, ["detect_anomaly", *TARGETS], args.rounds), targets)
    else:  # one step of gpt2's values would pass the disk budget
        print(torch.cuda.get_device_name(args.device))
        ratios = slowdowns(name, seconds, ["detect_anomaly", "watch", "stats"], args.rounds)
        show_share(ratios, "watch", "detect_anomaly", 0.5)
        show_share(ratios, "stats", "detect_anomaly")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cold", action="store_true", help="do not warm the page cache first")
    parser.add_argument("--device", default="cpu", help="such as cuda, with the model gpt2")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.models:
            measure(name, args, Path(folder, "benchmark.tstep"))


if __name__ == "__main__":
    main()
