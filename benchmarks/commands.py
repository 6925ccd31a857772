"""How long the debugger's commands take on large traces, as whole processes.

    python benchmarks/commands.py [--folder DIR]

Each figure is the best of three, from starting `tensorstep open` to a screenful of output, or to
its end if that comes first. It needs 1.3 GB of disk. The exit status is 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

from tensorstep.core.model import NAN, Frame, Phase, Site
from tensorstep.core.source import Sources
from tensorstep.core.statistics import statistics
from tensorstep.core.trace.columns import Columns, Form, stats_columns
from tensorstep.core.trace.writer import TraceWriter
from tensorstep.core.verdict import Birth, Cause, Harm, Outcome, Place, Verdict

SCREEN = 50  # lines
SITES, STEPS = 2_000, 500
CHAIN = 100_000
SIDE = 16_384  # of a square float32 tensor of 1 GiB
NODE = "layers.50.mlp/linear_0"

MILLION = [
    ("lt -f has_inf_or_nan", 0.5),
    *(
        (command, 1.0)
        for command in (
            "lt",
            "lt -s tensor_name -r",
            "lt -s dump_size",
            "lt -n layers.7 --step 100:200 --phase forward",
            "lt -f too_large",
            "lt -f mostly_zero",
            "lt -f unchanged",
            "lt -f \"max > 1e4 and 'mlp' in name\"",
            f"pt {NODE}",
            f"pt {NODE}:0[1:] -n 7 -s",
            "pt layers.50.mlp/liner",
            f"ni -t -d {NODE}",
            f"li -r -t {NODE}",
            f"li -r -d 100000 {NODE}",
            f"lo -r -n 0 {NODE}",
            f"history {NODE}",
            "summary",
            "run_info",
            "pf",
            "ls",
            "ps -t model.py",
            f"ev `{NODE}[3]`.sum()",
            "help",
        )
    ),
]


def write_steps(path, sites, steps, verdict=None, spoilt=99):
    """Each op reads the one before it, and every third also one further back.

    The last `spoilt` of them hold a NaN.
    """
    random, writer = np.random.default_rng(0), TraceWriter(path, Sources())
    writer.begin()
    writer.write_values(np.arange(16, dtype=np.float32).view(np.uint8))  # every row shares it
    numbers, form = writer.site_numbers(sites), writer.form_numbers([Form("float32", (16,))])
    count = len(sites)
    for step in range(steps):
        rows = step * count + np.arange(count)
        edges = np.stack([rows - 1, np.where(rows % 3, -1, rows - 5)], axis=1)
        high = random.lognormal(0, 2.5, count)
        nan = (rows >= steps * count - spoilt).astype(int)
        columns = {name: np.zeros(count) for name in ("neg_inf", "pos_inf", "zero", "value")}
        columns |= {"site": numbers, "form": form * count, "time": rows * 1e-5}
        columns |= {"step": [step] * count, "execution": [step] * count}
        columns |= {"kinds": nan * NAN, "nan": nan, "min": -high, "max": high, "std": high / 3}
        columns |= {"mean": high / 9, "inputs": edges[edges >= 0]}
        writer.write_chunk(Columns.of(count, columns | {"input_count": (edges >= 0).sum(axis=1)}))
    writer.write_outcome(Outcome(steps * count, steps, verdict=verdict), finished=True)
    writer.close()


def model_sites(count):
    sites = []
    for number in range(count):
        scope = f"layers.{number // 20}.{'mlp' if number % 20 < 10 else 'attention'}"
        library = [Frame("torch/nn/module.py", line, "call", False) for line in range(6)]
        stack = (Frame("train.py", 40), *library, Frame("model.py", 10 + number % 20, "forward"))
        name = f"{scope}/linear_{number % 10}"
        sites.append(Site(name, "linear", scope, Phase.FORWARD, stack=stack))
    return sites


def verdict_on(sites, steps, spoilt=99):
    """It blames the first of the ops that `write_steps` makes NaN."""
    step, number = divmod(steps * len(sites) - spoilt, len(sites))
    site = sites[number]
    frame = site.frame
    place = Place(
        site.tensor_name(0), site.op, site.scope, frame.file, frame.line, site.phase, step, step
    )
    birth, path = Birth(place, Cause.ACCIDENT, NAN), (site.op,) * 6
    return Verdict(Harm.LOSS, "NaN reached the loss.", steps - 1, frame, birth, path, spoilt)


def write_huge(path, rows=SIDE):
    array = np.empty((rows, SIDE), np.float32)
    array[:] = np.random.default_rng(0).standard_normal(SIDE)
    array[900, 70:80] = np.nan
    writer = TraceWriter(path, Sources())
    writer.begin()
    writer.write_values(array.reshape(-1).view(np.uint8))
    columns = {"site": writer.site_numbers([Site("huge", "ones")]), "value": [0], "kinds": [NAN]}
    columns["form"] = writer.form_numbers([Form("float32", array.shape)])
    writer.write_chunk(Columns.of(1, columns | stats_columns([statistics(array)])))
    writer.write_outcome(Outcome(ops=1, steps=1), finished=True)
    writer.close()


def measure(path, command, lines):
    """Seconds, lines of output, and the process's peak memory in MB."""
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "tensorstep", "open", path, "-c", command]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = list(islice(process.stdout, lines))
        seconds = time.perf_counter() - start
        process.stdout.close()
        memory = os.wait4(process.pid, 0)[2].ru_maxrss / 1000
    if output[0].startswith(b"tensorstep:") and b"did you mean" not in output[0]:
        sys.exit(f"{command} failed: {output[0].decode()}")
    return seconds, len(output), memory


def report(path, command, target, lines=SCREEN):
    seconds, count, memory = min(measure(path, command, lines) for _ in range(3))
    missed = target is not None and seconds > target
    verdict = f"target {target} s{', MISSED' * missed}" if target else ""
    print(f"  {command:48}{seconds:6.2f} s {count:7} lines {memory:5.0f} MB  {verdict}", flush=True)
    return missed


def write_all(folder):
    write_steps(folder / "million.tstep", model_sites(SITES), STEPS)
    write_steps(folder / "chain.tstep", [Site(f"add_{n}", "add") for n in range(CHAIN)], 1)
    write_huge(folder / "huge.tstep")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, help="keep the traces here, and reuse them")
    kept = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as temporary:
        folder = kept or Path(temporary)
        folder.mkdir(exist_ok=True)
        if not (folder / "huge.tstep").exists():
            # In a process of its own: a child's peak memory starts at that of its parent.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_all, folder).result()
        print(f"{SITES * STEPS:,} ops")
        missed = [report(folder / "million.tstep", *case) for case in MILLION]
        print(f"A chain of {CHAIN:,} different ops")
        walk = f"li -r -d {CHAIN} add_{CHAIN - 1}"
        missed.append(report(folder / "chain.tstep", walk, 1.0))
        report(folder / "chain.tstep", walk, None, lines=None)
        print("A tensor of 1 GiB")
        for command in ("pt huge[900, 60:90]", "pt huge[::4096, 5]", "pt huge", "pt -s huge"):
            missed.append(report(folder / "huge.tstep", command, 1.0))
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
