"""Loading tfdbg dumps and finding their NaNs, beside TensorFlow's own reader.

    python benchmarks/dumps.py PYTHON_WITH_TENSORFLOW [--folder DIR]

TensorFlow writes the dumps, which take 2.1 GB of disk. Each reader runs in a fresh process, and
is timed after its imports: ours best of three, TensorFlow's best of two. Both must find the same
number of tensors. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEMORY = 200  # MB
FIRST_LT = 0.3  # seconds
# Each dump, what it is, and how many times faster than TensorFlow it must be read.
CASES = [
    ("small", "10,000 small tensors", 4),
    ("large", "1 GiB in 16 tensors", 20),
    ("single", "1 GiB in one tensor", 20),
    ("v2", "Debugger V2, 100,000 events", 4),
]


def write_v1(path, count, size):
    import numpy as np
    import tensorflow as tf
    from tensorflow.python import debug

    v1 = tf.compat.v1
    config = v1.ConfigProto()
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph, v1.Session(config=config) as session:
        last = x = v1.placeholder(tf.float32, name="x")
        for number in range(count - 1):
            last = tf.negative(last, name=f"layer_{number // 100}/op")
        last, options = tf.math.log(last, name="layer_last/log"), v1.RunOptions()
        urls = f"file://{path}"
        debug.watch_graph(options, graph, debug_urls=urls, node_name_regex_allowlist="layer")
        feed = np.random.default_rng(0).standard_normal(size, np.float32)
        session.run(last.op, {x: feed}, options=options)


def write_v2(path):
    import tensorflow as tf

    writer = tf.debugging.experimental.enable_dump_debug_info(path, "FULL_HEALTH", -1)

    @tf.function(autograph=False)
    def step(x):
        for _ in range(44):  # signs and zeros vary, as they do in training
            x = tf.sin(tf.cumsum(x))
        return tf.sqrt(tf.nn.relu(x))

    for number in range(1000):
        x = tf.random.normal([256])
        for _ in range(8):
            x = tf.sqrt(x) if number == 999 else tf.negative(x)
        step(x)
    writer.Close()


def write(path):
    sizes = {"tiny": (20, 64), "small": (10_000, 64), "large": (16, 1 << 24)}
    sizes["single"] = (1, 1 << 28)
    name = Path(path).name
    return write_v1(path, *sizes[name]) if name in sizes else write_v2(path)


def tensorflow_reader(path):
    from tensorflow.python.debug.lib import debug_data, debug_events_monitors, debug_events_reader

    def v2():
        with debug_events_reader.DebugDataReader(path) as reader:
            monitor = debug_events_monitors.InfNanMonitor(reader)
            reader.update()
            return monitor.alerts()

    def v1():
        return debug_data.DebugDumpDir(path).find(debug_data.has_inf_or_nan)

    return v2 if path.endswith("v2") else v1


def trace_reader(path):
    import tensorstep as ts
    import tensorstep.plugins.tfdbg.v1
    import tensorstep.plugins.tfdbg.v2

    open_trace = ts.open
    return lambda: open_trace(path).find("has_inf_or_nan")


def face_reader(path):
    import tensorstep.tfdbg as tf_debug

    return lambda: tf_debug.DebugDumpDir(path).find(tf_debug.has_inf_or_nan)


def measure(reader, path):
    read = globals()[reader](path)
    start = time.perf_counter()
    found = len(read())
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, peak_memory(), found]))


def show(path, command):
    import tensorstep as ts

    start = time.perf_counter()
    response = ts.Session(ts.Registry(), ts.open(path)).execute(command)
    if "NaN" not in str(response.document):
        sys.exit(f"{command} found no NaN: {response.document}")
    print(json.dumps([time.perf_counter() - start, peak_memory()]))


def peak_memory():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def in_process(python, *arguments):
    command = [python, __file__, "--child", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def best(times, python, reader, path):
    return min(json.loads(in_process(python, "measure", reader, path)) for _ in range(times))


def first_lt(path):
    command = [sys.executable, "-m", "tensorstep", "open", path, "-c", "lt"]
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def compare(peer, folder):
    for name in ("tiny", *(case[0] for case in CASES)):
        if not (folder / name).exists():
            in_process(peer, "write", folder / name)
    os.sync()
    missed = False
    print(f"{'':30}{'reader':14}{'s':>7}{'MB':>6}{'faster':>8}{'target':>8}")
    for name, title, target in CASES:
        theirs, memory, expected = best(2, peer, "tensorflow_reader", folder / name)
        print(f"{title:30}{'TensorFlow':14}{theirs:7.3f}{memory:6.0f}")
        readers = {"ts.open": "trace_reader", "DebugDumpDir": "face_reader"}
        for label, reader in list(readers.items())[: 1 if name == "v2" else 2]:
            ours, memory, found = best(3, sys.executable, reader, folder / name)
            if found != expected or not found:
                sys.exit(f"{label} found {found} tensors in {name}, and TensorFlow {expected}")
            miss = theirs / ours < target or memory > MEMORY
            missed |= miss
            figures = f"{ours:7.3f}{memory:6.0f}{theirs / ours:7.1f}x{target:7}x"
            print(f"{'':30}{label:14}{figures}{'  MISSED' * miss}")
    for command in ("lt -f has_inf_or_nan", "why"):
        seconds, memory = json.loads(in_process(sys.executable, "show", folder / "single", command))
        missed |= (miss := memory > MEMORY)
        print(f"{f'`{command}` on 1 GiB':44}{seconds:7.3f}{memory:6.0f}{'  MISSED' * miss}")
    seconds = min(first_lt(folder / "tiny") for _ in range(5))
    miss = seconds > FIRST_LT
    print(f"Start to the first lt, 20 tensors: {seconds:.3f} s of {FIRST_LT}{'  MISSED' * miss}")
    return int(missed or miss)


def main():
    if sys.argv[1:2] == ["--child"]:
        return globals()[sys.argv[2]](*sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peer", metavar="PYTHON_WITH_TENSORFLOW")
    parser.add_argument("--folder", type=Path, help="keep the dumps here, for the next time")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        return compare(args.peer, folder)


if __name__ == "__main__":
    sys.exit(main())
