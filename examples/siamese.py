"""A Keras model of distances, whose weights turn NaN while its loss is still finite."""

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
left, right = rng.normal(size=(2, 64, 8)).astype("float32")
right[37] = left[37]  # a duplicate, as real data has
targets = rng.uniform(1, 2, size=(64, 1)).astype("float32")


class Distance(keras.layers.Layer):
    def call(self, a, b):
        squares = tf.reduce_sum(tf.square(a - b), axis=1, keepdims=True)
        return tf.sqrt(squares)


inputs = [keras.Input((8,)), keras.Input((8,))]
embed = keras.layers.Dense(4, name="embed")
model = keras.Model(inputs, Distance()(*map(embed, inputs)))
model.compile("sgd", "mse")
history = model.fit([left, right], targets, batch_size=16, shuffle=False, verbose=0)
print("loss", history.history["loss"][0])
