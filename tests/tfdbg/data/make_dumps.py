"""Writes the `flow_*` dumps into the current folder. It needs TensorFlow 2, and is not a test."""

import os
import socket
import struct
import tarfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.debug_event_pb2 import DebugEvent
from tensorflow.python import debug as tf_debug

v1 = tf.compat.v1


def session(name, build, feed, **watch):
    config = v1.ConfigProto(inter_op_parallelism_threads=4)
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph, v1.Session(config=config) as sess:
        x = v1.placeholder(tf.float32, name="x")
        result, options = build(x), v1.RunOptions()
        tf_debug.watch_graph(options, graph, debug_urls=f"file://./{name}", **watch)
        for value in feed:
            sess.run(result, {x: value}, options=options)


def nested(x):
    """Loops within a loop, a cond, and a slow op that is not dumped."""

    def inner(j, total):
        slow = tf.reduce_max(tf.matmul(tf.zeros([400, 400]) + total, tf.zeros([400, 400])))
        return j + 1, tf.add(total + slow, tf.cast(j + 1, tf.float32, name="term"), name="sum")

    def outer(i, total):
        total = v1.while_loop(lambda j, _: j < 4, inner, [0, total], name="inner")[1]
        double, less = (
            lambda: tf.multiply(total, 2.0, "double"),
            lambda: tf.subtract(total, x, "less"),
        )
        return i + 1, tf.identity(v1.cond(i % 2 > 0, double, less), name="chosen")

    return v1.while_loop(lambda i, _: i < 3, outer, [0, x], name="outer")[1]


def functions():
    @tf.function(autograph=False)
    def scale(x):
        return tf.multiply(x, 3.0, name="triple")

    def body(i, x):
        return i + 1, tf.exp(x, name="grow")

    @tf.function(autograph=False)
    def main(x):
        x = tf.while_loop(lambda i, _: i < 3, body, [0, scale(x)])[1]
        x = tf.cond(x[0] > 0, lambda: tf.subtract(x, x, name="cancel"), lambda: tf.abs(x))
        return tf.multiply(x, 3.0, name="triple")

    tf.square(main(tf.sqrt(tf.constant([1.0, 0.0]))))


def training():
    w, b = tf.Variable([1.0, 4.0]), tf.Variable(0.0)
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sqrt(w) + b)
        for variable, gradient in zip((w, b), tape.gradient(loss, (w, b)), strict=True):
            tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=2.0, delta=gradient)


def listed():
    """Eager values of these dtypes are written as typed lists."""
    for dtype in (tf.bfloat16, tf.float16, tf.complex64, tf.bool, tf.int8, tf.uint16):
        tf.cast(np.float32([0, 2, 100]), dtype)
    tf.cast(np.float32([1, np.nan]), tf.bfloat16)
    tf.cast(np.float32([1, -3]), tf.int8)


def debugger_v2(name, program, mode):
    writer = tf.debugging.experimental.enable_dump_debug_info(name, mode, circular_buffer_size=-1)
    program()
    writer.Close()
    for path in list(Path(name).iterdir()):
        if path.suffix == ".source_files":
            neutral_paths(path)
        path.rename(path.with_name(f"tfdbg_events.1.host{path.suffix}"))
    os._exit(0)


def neutral_paths(path):
    data, events = path.read_bytes(), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        events.append(DebugEvent.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for event in events:
            _, library, inside = event.source_file.file_path.rpartition("site-packages")
            neutral = f"/lib/{library}{inside}" if library else f"/project/{Path(inside).name}"
            event.source_file.file_path = neutral
            del event.source_file.lines[:]
            writer.write(event.SerializeToString())


def pack(name):
    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(f"{name}.tar.gz", "w:gz") as archive:
        archive.add(name, filter=anonymous)


socket.gethostname = lambda: "host"
V2 = {
    "flow_functions": (functions, "FULL_TENSOR"),
    "flow_training": (training, "FULL_HEALTH"),
    "flow_listed": (listed, "FULL_TENSOR"),
}
for name, arguments in V2.items():
    if os.fork() == 0:  # one process each, since the dumping state is global
        debugger_v2(name, *arguments)
    os.wait()
v1.disable_control_flow_v2()
SMALL = r"(?!.*(zeros|MatMul|inner/add$))"
session("flow_nested", nested, [1.0], node_name_regex_allowlist=SMALL)
session(
    "flow_sparse", nested, [1.0, 2.0], node_name_regex_allowlist=r".*/(sum|double|less|chosen)$"
)
for name in (*V2, "flow_nested", "flow_sparse"):
    pack(name)
