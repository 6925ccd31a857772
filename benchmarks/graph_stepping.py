"""The time of a step through a graph, and of recording a session beside tfdbg."""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path

import tensorflow as tf
from tensorflow.python.debug import DumpingDebugWrapperSession
from tensorflow_overhead import mlp_graph, small_ops_graph
from timing import seconds_per_step, show_share, slowdowns

import tensorstep as ts
import tensorstep.tdb as tdb
import tensorstep.tfdbg as tf_debug

v1 = tf.compat.v1
STEP_TARGET = 1.0  # ms
# The runs to time, and the share of the peer's overhead that ts.record may add.
RECORDING = {"mlp": (mlp_graph, 30, 0.6), "small_ops": (small_ops_graph, 4, 0.1)}
WRAPPERS = {"tfdbg": DumpingDebugWrapperSession, "wrapper": tf_debug.DumpingDebugWrapperSession}


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_steps(size):
    with tf.Graph().as_default(), v1.Session() as session:
        y = x = v1.placeholder(tf.float32, [8])
        for _ in range(size // 2):
            y = tf.tanh(y) + x
        feeds = {x: [1.0] * 8}
        start = seconds(lambda: tdb.debug(y, feeds, break_immediately=True, session=session))
        stepper = tf_debug.NodeStepper(session, y, feeds)
        names = stepper.sorted_nodes()
        faces = {
            "tdb.s": [seconds(tdb.s) for _ in names[1:]],
            "NodeStepper.cont": [seconds(lambda name=name: stepper.cont(name)) for name in names],
        }
    print(f"{size:,} nodes: ready in {start:.2f} s")
    for face, times in faces.items():
        mean = statistics.mean(times) * 1000
        verdict = "met" if mean < STEP_TARGET else "MISSED"
        print(f"  {face:18}{mean:6.3f} ms a step  target {STEP_TARGET}: {verdict}")


def seconds_per_run(build, mode, runs):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        tf.Graph().as_default(),
        v1.Session() as plain,
    ):
        target, feeds = build()
        plain.run(v1.global_variables_initializer())
        session = WRAPPERS[mode](plain, folder) if mode in WRAPPERS else plain
        recording = ts.record(Path(folder, "a.tstep"), values=True)
        context = recording if mode == "ts.record" else None
        return seconds_per_step(lambda: session.run(target, feeds), runs, context)


def time_recording(name, rounds):
    build, runs, allowed = RECORDING[name]
    modes = ["tfdbg", "ts.record", "wrapper"]
    ratios = slowdowns(name, lambda mode: seconds_per_run(build, mode, runs), modes, rounds)
    show_share(ratios, "ts.record", "tfdbg", allowed)
    show_share(ratios, "wrapper", "tfdbg")  # ours, in tfdbg's own format


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for size in (100, 10_000):
        time_steps(size)
    for name in RECORDING:
        time_recording(name, args.rounds)


if __name__ == "__main__":
    main()
