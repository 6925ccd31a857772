import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.normal(size=(64, 4)).astype("float32")
y = rng.normal(size=(64, 3)).astype("float32")
y[rng.random(y.shape) < 0.2] = np.nan


def masked_error(true, predicted):
    squared = tf.square(true - predicted)
    return tf.reduce_mean(tf.where(tf.math.is_nan(true), 0.0, squared))


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
model.compile(optimizer="rmsprop", loss=masked_error)
history = model.fit(x, y, epochs=2, verbose=0, callbacks=[keras.callbacks.TerminateOnNaN()])
print("loss", history.history["loss"][-1])
