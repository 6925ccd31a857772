"""How long `tensorstep diff` takes as a whole process, and how much memory it needs.

    python benchmarks/diff_speed.py [minilm] [million] [memory] [--folder DIR]

`minilm` needs torch, transformers and onnxruntime. The exit status is 1 if a target is missed.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tensorstep as ts
from tensorstep.core.capture.batches import statistics_of_rows
from tensorstep.core.model import Role, Site, Stats
from tensorstep.core.source import Sources
from tensorstep.core.trace.columns import Columns, Form
from tensorstep.core.trace.writer import TraceWriter
from tensorstep.core.verdict import Outcome

SITES, STEPS, SIZE = 2_000, 500, 16
SAME, DIFFERS = 0, 3


def write_minilm(folder):
    import onnxruntime
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

        def forward(self, tokens, mask):
            return self.model(tokens, attention_mask=mask).last_hidden_state

    model = Encoder().eval().requires_grad_(False)
    tokens, mask = torch.randint(1000, 20_000, (4, 64)), torch.ones(4, 64, dtype=torch.long)
    mask[1:, 50:] = 0
    file, feed = io.BytesIO(), {"tokens": tokens.numpy(), "mask": mask.numpy()}
    torch.onnx.export(model, (tokens, mask), file, input_names=list(feed), dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    with ts.record(folder / "torch.tstep", values=True, force=True):
        model(tokens, mask)
    with ts.record(folder / "onnx.tstep", values=True, force=True):
        session.run(None, feed)


def write_million(path, *, values, noise=0.0, scope="layer", fault=STEPS):
    """A chain of ops in each step. From step `fault` on, its second half is 1% off."""
    numbers, errors = np.random.default_rng(0), np.random.default_rng(1)
    writer = TraceWriter(path, Sources(), force=True)
    writer.begin()
    sites = writer.site_numbers(Site(f"{scope}{n}/mul", "mul", role=Role.MAP) for n in range(SITES))
    form = writer.form_numbers([Form("float32", (SIZE,))])
    for step in range(STEPS):
        rows = step * SITES + np.arange(SITES)
        table = numbers.normal(size=(SITES, SIZE)) * (1 + noise * errors.normal(size=(SITES, SIZE)))
        table[rows >= (fault + 0.5) * SITES] *= 1.01
        table = table.astype(np.float32)
        columns = dict(zip(Stats._fields, statistics_of_rows(table).T, strict=True))
        columns |= {"site": sites, "form": form * SITES, "kinds": np.zeros(SITES)}
        columns |= {"step": [step] * SITES, "execution": [step] * SITES}
        columns |= {"inputs": rows[rows > 0] - 1, "input_count": rows > 0}
        if values:
            writer.write_values(table.reshape(-1).view(np.uint8))
            columns["value"] = rows * SIZE * 4
        writer.write_chunk(Columns.of(SITES, columns))
    writer.write_outcome(Outcome(STEPS * SITES, STEPS), finished=True)
    writer.close()


def write_large(path, mebibytes, transposed):
    x = np.random.default_rng(0).random(mebibytes << 18, np.float32).reshape(-1, 8192)
    x = np.ascontiguousarray(x.T) if transposed else x
    with ts.record(path, values=True, force=True):
        np.sin(x) * (2.001 if transposed else 2)


def elsewhere(function, *args, **options):
    """A child starts with its parent's peak memory, so the parent must stay small."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *args, **options).result()


def measure(label, a, b, status, target=None):
    """The best of two: seconds, and MiB."""
    results = []
    for _ in range(2):
        began = time.perf_counter()
        command = [sys.executable, "-m", "tensorstep", "diff", a, b]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, ended, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(ended) != status:
            sys.exit(f"{label}: the answer is wrong")
        results.append(
            (time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        )
    seconds, cpu, memory = min(results)
    missed = f"  MISSED {target} s" if target and seconds > target else ""
    print(f"{label:48}{seconds:6.2f} s{cpu:6.2f} s of CPU{memory:6.0f} MiB{missed}", flush=True)
    return not missed, memory


def minilm(folder):
    elsewhere(write_minilm, folder)
    return measure(
        "MiniLM, PyTorch and ONNX", folder / "torch.tstep", folder / "onnx.tstep", SAME, 1
    )[0]


def million(folder):
    cases = {
        "equal": ({}, SAME),
        "rounded": ({"noise": 1e-7}, SAME),
        "a fault": ({"noise": 1e-7, "fault": STEPS // 2}, DIFFERS),
        "a fault, no names shared": ({"noise": 1e-7, "fault": STEPS // 2, "scope": "b"}, DIFFERS),
    }
    a, b, met = folder / "a.tstep", folder / "b.tstep", True
    for values in (False, True):
        elsewhere(write_million, a, values=values)
        for name, (options, status) in cases.items():
            elsewhere(write_million, b, values=values, **options)
            met &= measure(
                f"1M ops, {'values' if values else 'statistics'}, {name}", a, b, status, 5
            )[0]
    return met


def memory(folder):
    paths, peaks = (folder / "a.tstep", folder / "b.tstep"), []
    for size in (64, 512):
        for transposed, path in enumerate(paths):
            elsewhere(write_large, path, size, transposed)
        peaks.append(measure(f"tensors of {size} MiB, one side transposed", *paths, DIFFERS)[1])
    return peaks[1] < peaks[0] + 32


def main():
    parts = {part.__name__: part for part in (minilm, million, memory)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--folder", type=Path, help="where the traces are written, and stay")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = [parts[name](args.folder or Path(scratch)) for name in args.parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
