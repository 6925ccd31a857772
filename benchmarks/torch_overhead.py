"""Slowdown of a PyTorch training step, beside detect_anomaly."""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import torch
from models import MODELS, training_step

import tensorstep as ts

TARGETS = {
    "watch": {"mlp": 3.3, "gpt": 1.12, "conv": 1.16},
    "stats": {"mlp": 8, "gpt": 1.3, "conv": 1.4},
    "values": {"mlp": 9, "gpt": 1.7, "conv": 1.6},
}
STEPS = {"mlp": 60, "gpt": 4, "conv": 8, "gpt2": 10}


def seconds_per_step(step, context, steps):
    """The mean, so that work which is done only now and then counts too."""
    with contextlib.redirect_stderr(io.StringIO()), context:
        step()  # the first step names every site
        step()
        wait_for_device()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        wait_for_device()
        return (time.perf_counter() - start) / steps


def wait_for_device():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def warm_page_cache(path):
    """A virtual machine may take ten times as long to write to memory that it has not used yet."""
    block = bytes(8 << 20)
    with path.open("wb", buffering=0) as file:
        for _ in range(400):
            file.write(block)
    path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cold", action="store_true", help="do not warm the page cache first")
    parser.add_argument("--device", default="cpu", help="such as cuda, with the model gpt2")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "benchmark.tstep")
        modes = {
            "plain": contextlib.nullcontext,
            "detect_anomaly": torch.autograd.detect_anomaly,
            "watch": ts.watch,
            "stats": lambda: ts.record(trace),
            "values": lambda: ts.record(trace, values=True),
        }
        targets = TARGETS
        if args.device != "cpu":
            print(torch.cuda.get_device_name(args.device))
            del modes["values"]  # one step of gpt2 would pass the disk budget
        for name in args.models:
            step, times = training_step(name, args.device), {mode: [] for mode in modes}
            for _ in range(args.rounds):  # interleaved, so that drift hits all modes alike
                for mode, context in modes.items():
                    if mode == "values" and not args.cold:
                        warm_page_cache(trace)
                    times[mode].append(seconds_per_step(step, context(), STEPS[name]))
                    trace.unlink(missing_ok=True)
            plain = statistics.median(times.pop("plain"))
            print(f"{name}: plain {plain * 1000:.1f} ms")
            if args.device != "cpu":  # watching may add half of what detect_anomaly adds
                peer = statistics.median(times["detect_anomaly"]) / plain
                targets = {"watch": {name: round((1 + peer) / 2, 2)}}
            for mode, seconds in times.items():
                ratio, target = statistics.median(seconds) / plain, targets.get(mode, {}).get(name)
                verdict = (
                    f"target {target}: {'met' if ratio <= target else 'MISSED'}" if target else ""
                )
                print(f"  {mode:15}{ratio:6.2f}x  {verdict}")


if __name__ == "__main__":
    main()
