"""The backend through the suite that a third party's gets."""

import tensorflow as tf

from tensorstep.testing import BackendSuite


class TestEager(BackendSuite):
    backend = "tensorflow"

    def tensor(self, array):
        return tf.constant(array)

    def array(self, tensor):
        return tensor.numpy()

    def log(self, x):
        return tf.math.log(x)

    def add(self, x, y):
        return x + y
