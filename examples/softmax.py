"""A softmax classifier on generated data, whose own cross-entropy goes NaN."""

import argparse

import numpy as np
import tensorflow as tf

import tensorstep.tfdbg as tf_debug

v1 = tf.compat.v1
FEATURES, CLASSES = 20, 4


def clusters(count=256):
    """Points around one centre per class."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=count)
    centres = random.normal(scale=3, size=(CLASSES, FEATURES))
    return centres[labels] + random.normal(scale=3, size=(count, FEATURES)), np.eye(CLASSES)[labels]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--debug", action="store_true", help="wrap the session")
    parser.add_argument("--dump", metavar="FOLDER", help="dump each run's tensors there")
    args = parser.parse_args()
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, FEATURES), name="x")
        labels = v1.placeholder(tf.float32, (None, CLASSES), name="labels")
        weights = tf.Variable(tf.zeros((FEATURES, CLASSES)), name="weights")
        logits = tf.matmul(x, weights, name="logits")
        with tf.name_scope("cross_entropy"):
            log_p = tf.math.log(tf.nn.softmax(logits))
            loss = -tf.reduce_mean(tf.reduce_sum(labels * log_p, axis=1))
        train = v1.train.AdamOptimizer(0.3).minimize(loss)
        session.run(v1.global_variables_initializer())
        if args.debug:
            session = tf_debug.LocalCLIDebugWrapperSession(session)
        if args.dump:
            session = tf_debug.DumpingDebugWrapperSession(session, args.dump)
        points, classes = clusters()
        for step in range(10):
            value, _ = session.run([loss, train], {x: points, labels: classes})
            print(f"step {step}: loss {value:.4f}")


if __name__ == "__main__":
    main()
