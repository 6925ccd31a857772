"""Slowdown of an ONNX inference, and a whole `tensorstep run` beside Polygraphy.

The model is Xenova/all-MiniLM-L6-v2, which huggingface_hub downloads unless --model gives its path.
"""

import argparse
import contextlib
import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import tensorstep as ts

MOST_SLOWDOWN = 2  # with statistics
LEAST_SPEEDUP = 2  # over Polygraphy
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
TOKENS, WARM_UP, CALLS = 128, 2, 10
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


def seconds_per_call(session, feeds, context):
    """Once it is warm: the first calls read the model, and name every site and file it."""
    moments = []
    with contextlib.redirect_stderr(io.StringIO()), context:
        for _ in range(WARM_UP + CALLS):
            session.run(None, feeds)
            moments.append(time.perf_counter())
    return (moments[-1] - moments[WARM_UP - 1]) / CALLS


def seconds_of(command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def judged(target, met):
    return f"target {target}: {'met' if met else 'MISSED'}"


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
    times = {mode: [] for mode in modes}
    for _ in range(rounds):  # interleaved, so that drift hits all modes alike
        for mode, context in modes.items():
            times[mode].append(seconds_per_call(session, feeds, context()))
    report(f"inference on {threads or 'all'} thread(s)", times)


def time_script(model, folder, rounds):
    """As `tensorstep run` has it, where the session is made with default options within the run."""
    (script := Path(folder, "calls.py")).write_text(SCRIPT)
    run = [sys.executable, "-m", "tensorstep", "run"]
    commands = {
        "plain": [sys.executable],
        "watch": run,
        "stats": [*run, "--force", "-o", Path(folder, "script.tstep")],
    }
    times = {mode: [] for mode in commands}
    for _ in range(rounds):
        for mode, command in commands.items():
            ran = subprocess.run([*command, script, model], check=True, capture_output=True)
            times[mode].append(float(ran.stdout))
    report("a script on all threads", times)


def report(title, times):
    plain = statistics.median(times.pop("plain"))
    print(f"{title}: plain {plain * 1000:.1f} ms")
    for mode, seconds in times.items():
        ratio = statistics.median(seconds) / plain
        verdict = judged(MOST_SLOWDOWN, ratio <= MOST_SLOWDOWN) if mode == "stats" else ""
        print(f"  {mode:12}{ratio:6.2f}x  {verdict}")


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
    verdict = judged(LEAST_SPEEDUP, theirs / ours >= LEAST_SPEEDUP)
    print(f"whole run: tensorstep {ours:.2f} s, Polygraphy {theirs:.2f} s")
    print(f"  {'speed-up':12}{theirs / ours:6.2f}x  {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the path of its model.onnx")
    parser.add_argument("--polygraphy", default=shutil.which("polygraphy"), help="its executable")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not args.polygraphy:
        parser.error("Polygraphy is not on the path: pip install polygraphy, or give --polygraphy")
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
