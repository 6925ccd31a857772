"""Slowdown of a PyTorch training step under ts.guard and --fast, beside detect_anomaly."""

import argparse
import contextlib
import gc
import io
import statistics
import time
import warnings

import torch
from models import MODELS, Layer
from torch import nn
from torch.nn import functional as F

import tensorstep as ts

TARGETS = {"mlp": 1.10, "gpt": 1.02, "conv": 1.02}
GPU_TARGET = 1.03  # on gpt2, where watching may add half of what detect_anomaly does
STEPS = {"mlp": 100, "gpt": 4, "conv": 10, "gpt2": 10}
WARM_UP = 4  # steps, in which a guard learns what the function uses


def gpt2():
    """GPT-2's size: 12 layers, width 768, vocabulary 50,257; sequence 1,024, batch 4."""
    layers = [Layer(768, 12) for _ in range(12)]
    for layer in layers:
        layer.future = torch.ones(1024, 1024, dtype=torch.bool).triu(1)
    embedding, head = nn.Embedding(50257, 768), nn.Linear(768, 50257, bias=False)
    nn.init.normal_(embedding.weight, std=0.02)
    head.weight = embedding.weight
    model = nn.Sequential(embedding, *layers, nn.LayerNorm(768), head, nn.Flatten(0, 1))
    return model, torch.randint(50257, (4, 1024)), torch.randint(50257, (4 * 1024,))


def training_step(name, device):
    torch.manual_seed(0)
    model, inputs, targets = (part.to(device) for part in (MODELS | {"gpt2": gpt2})[name]())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step(inputs, targets):
        loss = F.cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step, (inputs, targets)


@contextlib.contextmanager
def fast():
    """The run that `tensorstep run --fast` makes."""
    run = ts.Run(ts.Registry(), ts.Settings(options=argparse.Namespace(fast=True)))
    run.start(None)
    yield
    run.finish()
    assert run.outcome.steps and not run.outcome.ops, run.outcome


def seconds_per_step(step, batch, steps, device):
    def clock():
        if device.type == "cpu":
            return time.process_time()
        torch.accelerator.synchronize(device)
        return time.perf_counter()

    for _ in range(WARM_UP):
        step(*batch)
    start = clock()
    for _ in range(steps):
        step(*batch)
    return (clock() - start) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", help="by default the three small ones, or gpt2 on a GPU"
    )
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--peers", action="store_true", help="on the CPU too, time tracing")
    args = parser.parse_args()
    on_cpu = args.device.type == "cpu"
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    modes = {"plain": contextlib.nullcontext, "guard": contextlib.nullcontext, "--fast": fast}
    if args.peers or not on_cpu:
        modes |= {"watch": ts.watch, "detect_anomaly": torch.autograd.detect_anomaly}
    if args.device.type == "cuda":
        print(torch.cuda.get_device_name(args.device))
    for name in args.models or (list(MODELS) if on_cpu else ["gpt2"]):
        step, batch = training_step(name, args.device)
        times = {mode: [] for mode in modes}
        for _ in range(args.rounds):  # interleaved, so that drift hits all modes alike
            for mode, context in modes.items():
                gc.collect()  # the last guard's hooks go with it
                with contextlib.redirect_stderr(io.StringIO()), context():
                    timed = ts.guard(step) if mode == "guard" else step
                    times[mode].append(seconds_per_step(timed, batch, STEPS[name], args.device))
                del timed
        report(name, times, TARGETS.get(name) if on_cpu else GPU_TARGET, on_cpu)


def report(name, times, target, on_cpu):
    plain = times.pop("plain")
    ratios = {
        mode: statistics.median(own / base for own, base in zip(seconds, plain, strict=True))
        for mode, seconds in times.items()
    }
    targets = {"guard": target, "--fast": target}
    if not on_cpu:
        targets["watch"] = 1 + (ratios["detect_anomaly"] - 1) / 2
    print(f"{name}: plain {statistics.median(plain) * 1000:.1f} ms")
    for mode, ratio in ratios.items():
        most = targets.get(mode)
        verdict = f"target {most:.2f}: {'met' if ratio <= most else 'MISSED'}" if most else ""
        print(f"  {mode:15}{ratio:6.3f}x  {verdict}")


if __name__ == "__main__":
    main()
