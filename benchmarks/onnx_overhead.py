"""Slowdown of an ONNX inference, and a whole `tensorstep run` beside Polygraphy.

The model is Xenova/all-MiniLM-L6-v2, which huggingface_hub downloads unless --model gives its path.
"""

import argparse
import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from timing import WARM_UP, judged, seconds_per_step, show, slowdowns

import tensorstep as ts

POLYGRAPHY = shutil.which("polygraphy", path=Path(sys.executable).parent)
TARGETS = {"stats": 2}
SHARE_OF_POLYGRAPHY = 0.5
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
TOKENS, CALLS = 128, 10
SCRIPT = f"""
import sys, time, numpy as np, onnxruntime
session, moments = onnxruntime.InferenceSession(sys.argv[1]), []
feeds = dict.fromkeys({INPUTS}, np.ones((1, {TOKENS}), np.int64))
feeds["input_ids"] = np.random.default_rng(0).integers(1000, 30000, (1, {TOKENS}))
for _ in range({WARM_UP + CALLS}):
    session.run(None, feeds)
    moments.append(time.perf_counter())
print((moments[-1] - moments[{WARM_UP - 1}]) / {CALLS})
"""


def seconds_of(command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def time_inference(model, trace, threads, rounds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    feeds = {name: np.ones((1, TOKENS), np.int64) for name in INPUTS}
    feeds["input_ids"] = np.random.default_rng(0).integers(1000, 30000, (1, TOKENS))
    modes = {
        "plain": contextlib.nullcontext,
        "watch": ts.watch,
        "stats": lambda: ts.record(trace, force=True),
    }

    def seconds(mode):
        return seconds_per_step(lambda: session.run(None, feeds), CALLS, modes[mode]())

    title = f"inference on {threads or 'all'} thread(s)"
    show(slowdowns(title, seconds, ["watch", "stats"], rounds), TARGETS)


def time_script(model, folder, rounds):
    """As `tensorstep run` has it, where the session is made with default options within the run."""
    (script := Path(folder, "calls.py")).write_text(SCRIPT)
    run = [sys.executable, "-m", "tensorstep", "run"]
    commands = {
        "plain": [sys.executable],
        "watch": run,
        "stats": [*run, "--force", "-o", Path(folder, "script.tstep")],
    }

    def seconds(mode):
        ran = subprocess.run([*commands[mode], script, model], check=True, capture_output=True)
        return float(ran.stdout)

    show(slowdowns("a script on all threads", seconds, ["watch", "stats"], rounds), TARGETS)


def time_processes(model, polygraphy, rounds):
    dims = ["--dim", "batch_size=1", "--dim", f"sequence_length={TOKENS}"]
    shapes = ["--input-shapes", *(f"{name}:[1,{TOKENS}]" for name in INPUTS)]
    mark_all = ["--onnxrt", "--onnx-outputs", "mark", "all", "--validate", *shapes]
    commands = {
        "tensorstep": [sys.executable, "-m", "tensorstep", "run", model, *dims],
        "polygraphy": [polygraphy, "run", model, *mark_all],
    }
    times = [[seconds_of(command) for command in commands.values()] for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    verdict = judged(ours / theirs, SHARE_OF_POLYGRAPHY)
    print(f"whole run: {ours:.2f} s, {ours / theirs:.2f} of Polygraphy's {theirs:.2f} s  {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the path of its model.onnx")
    parser.add_argument("--polygraphy", default=POLYGRAPHY, help="its executable")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not args.polygraphy:
        parser.error("Polygraphy is missing: pip install polygraphy, or give --polygraphy")
    if not (model := args.model):
        from huggingface_hub import hf_hub_download

        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        for threads in (1, 0):
            time_inference(model, Path(folder, "benchmark.tstep"), threads, args.rounds)
        time_script(model, folder, args.rounds)
    time_processes(model, args.polygraphy, args.rounds)


if __name__ == "__main__":
    main()
