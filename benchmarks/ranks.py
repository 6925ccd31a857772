"""The merged verdict of a large job: python benchmarks/ranks.py"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import model_sites

from tensorstep.core.model import NAN, Phase, Stats
from tensorstep.core.rank import Rank
from tensorstep.core.source import Sources
from tensorstep.core.trace.columns import Columns, Form
from tensorstep.core.trace.writer import TraceWriter
from tensorstep.core.verdict import Birth, Cause, Harm, Outcome, Place, Verdict

TARGET = 5  # seconds, for 256 ranks


def write_rank(path, rank, sites, steps, guilty):
    """All ranks come to harm in the last step, and all but one by what they received."""
    writer, count = TraceWriter(path, Sources(), rank=rank), len(sites)
    writer.begin()
    numbers, form = writer.site_numbers(sites), writer.form_numbers([Form("float32", (16,))])
    for step in range(steps):
        rows = step * count + np.arange(count)
        columns = {"site": numbers, "form": form * count, "step": [step] * count}
        columns |= {"execution": [step] * count, "input_count": rows > 0, "time": rows * 1e-5}
        columns |= dict.fromkeys(Stats._fields, np.zeros(count))
        writer.write_chunk(Columns.of(count, columns | {"inputs": rows[rows > 0] - 1}))
    op, cause = ("sqrt", Cause.ACCIDENT) if guilty else ("all_reduce.receive", Cause.RECEIVED)
    place = Place(f"{op}:0", op, "", "model.py", 23, Phase.FORWARD, steps - 1, steps - 1)
    verdict = Verdict(Harm.LOSS, "NaN reached the loss.", steps - 1, None, Birth(place, cause, NAN))
    writer.write_outcome(Outcome(steps * count, steps, verdict=verdict), finished=True)
    writer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=256)
    parser.add_argument("--ops", type=int, default=2000, help="in each step")
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()
    sites, guilty = model_sites(args.ops), args.ranks * 2 // 3
    with tempfile.TemporaryDirectory() as folder:
        for number in range(args.ranks):
            path, rank = Path(folder, f"rank{number}.tstep"), Rank(number, args.ranks, "job")
            write_rank(path, rank, sites, args.steps, number == guilty)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        print(f"{args.ranks} ranks of {args.ops * args.steps:,} ops ({size / 1e6:,.0f} MB)")
        answer = timed(folder, "why", f" (target {TARGET} s)")
        assert f"born on rank {guilty}." in answer, answer
        timed(folder, f"lt --rank {guilty} --step -1")


def timed(folder, line, remark=""):
    command = [sys.executable, "-m", "tensorstep", "open", folder, "-c", line]
    start = time.perf_counter()
    answer = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"`open DIR -c '{line}'`: {seconds:.2f} s{remark}, {peak.ru_maxrss / 1e3:,.0f} MB")
    return answer


if __name__ == "__main__":
    main()
