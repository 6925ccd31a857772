"""Slowdown of TensorFlow steps, beside TensorFlow's own debuggers in the same run.

python benchmarks/tensorflow_overhead.py [WORK ...]
"""

import argparse
import contextlib
import io
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.debug.wrappers.dumping_wrapper import DumpingDebugWrapperSession
from timing import seconds_per_step, show, show_share, slowdowns

import tensorstep as ts

v1 = tf.compat.v1
SIZES = [784, 256, 256, 10]
RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(128, SIZES[0])).astype("float32")
LABELS = RNG.integers(0, SIZES[-1], 128)


def weights():
    shapes = pairwise(SIZES)
    return [(tf.Variable(tf.random.normal(s) * 0.05), tf.Variable(tf.zeros(s[1]))) for s in shapes]


def loss_of(x, layers):
    for w, b in layers[:-1]:
        x = tf.nn.relu(x @ w + b)
    logits = x @ layers[-1][0] + layers[-1][1]
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(LABELS, logits))


def eager(folder=None):
    layers, x = weights(), tf.constant(IMAGES)
    variables = tf.nest.flatten(layers)

    def step():
        with tf.GradientTape() as tape:
            loss = loss_of(x, layers)
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(0.01 * gradient)
        return loss

    return step


def function(folder=None):
    return tf.function(eager())


def xla(folder=None):
    return tf.function(eager(), jit_compile=True)


def keras_adam(folder=None):
    hidden = [keras.layers.Dense(size, activation="relu") for size in SIZES[1:-1]]
    model = keras.Sequential([keras.Input(SIZES[:1]), *hidden, keras.layers.Dense(SIZES[-1])])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    step, batch = tf.function(model.train_step), (tf.constant(IMAGES), tf.constant(LABELS))
    return lambda: step(batch)


def embedding(folder=None):
    table = tf.Variable(tf.ones((200_000, 64)))  # 51 MB
    head = tf.Variable(tf.random.normal((64, SIZES[-1])))
    rows = tf.constant(RNG.integers(0, 200_000, (128, 20)))

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            pooled = tf.reduce_mean(tf.gather(table, rows), 1)
            loss = loss_of(pooled, [(head, 0.0)])
        sparse, dense = tape.gradient(loss, [table, head])
        table.scatter_sub(tf.IndexedSlices(0.01 * sparse.values, sparse.indices))
        head.assign_sub(0.01 * dense)
        return loss

    return step


def in_session(build):
    def make(folder=None):
        with tf.Graph().as_default():
            target, feeds = build()
            session = v1.Session()
            session.run(v1.global_variables_initializer())
        session = DumpingDebugWrapperSession(session, folder) if folder else session
        return lambda: session.run(target, feeds)

    return make


def mlp_graph():
    x = v1.placeholder(tf.float32, IMAGES.shape)
    return v1.train.GradientDescentOptimizer(0.01).minimize(loss_of(x, weights())), {x: IMAGES}


def small_ops_graph():
    y = x = v1.placeholder(tf.float32, [8])
    for _ in range(1000):
        y = tf.tanh(y) + x
    return y, {x: np.ones(8, "float32")}


@contextlib.contextmanager
def check_numerics(folder):
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


@contextlib.contextmanager
def full_health(folder):
    tf.debugging.experimental.enable_dump_debug_info(folder, "FULL_HEALTH")
    yield
    tf.debugging.experimental.disable_dump_debug_info()


MODES = {
    "plain": contextlib.nullcontext,
    "check_numerics": check_numerics,
    "watch": lambda folder: ts.watch(),
    "FULL_HEALTH": full_health,
    "stats": lambda folder: ts.record(Path(folder, "a.tstep")),
    "dumping_wrapper": contextlib.nullcontext,
    "values": lambda folder: ts.record(Path(folder, "a.tstep"), values=True),
}
# Each of our modes with its peer, and the share of the peer's overhead that it may add.
WATCH, STATS = ("watch", "check_numerics", 0.5), ("stats", "FULL_HEALTH", 0.5)
WORK = {
    "function": (function, 50, [WATCH, STATS]),
    "eager": (eager, 12, [WATCH, STATS]),
    "keras": (keras_adam, 25, [WATCH, STATS]),
    "embedding": (embedding, 10, [WATCH]),
    "xla": (xla, 50, [("watch", None, None)]),  # check_numerics raises under XLA
    "session": (
        in_session(mlp_graph),
        15,
        [("watch", None, None), ("values", "dumping_wrapper", 0.6)],
    ),
    "small_ops": (in_session(small_ops_graph), 2, [("values", "dumping_wrapper", 0.1)]),
}


def seconds(make, steps, mode):
    """Each mode traces its own function, as the peers have to."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        MODES[mode](folder),
    ):
        return seconds_per_step(make(folder if mode == "dumping_wrapper" else None), steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=list(WORK))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    for name in args.work:
        make, steps, contests = WORK[name]
        modes = [mode for contest in contests for mode in contest[:2] if mode]
        ratios = slowdowns(name, partial(seconds, make, steps), modes, args.rounds)
        for ours, peer, allowed in contests:
            if peer:
                show_share(ratios, ours, peer, allowed)
            else:
                show({ours: ratios[ours]}, {})


if __name__ == "__main__":
    main()
