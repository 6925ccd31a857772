import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.normal(size=(96, 4)).astype("float32")
y = rng.uniform(1, 2, size=(96, 1)).astype("float32")
y[70] = 0


def relative_error(true, predicted):
    error = tf.abs(true - predicted)
    relative = error / true
    return tf.reduce_mean(relative, axis=-1)


layers = keras.layers
model = keras.Sequential([keras.Input((4,)), layers.Dense(8), layers.Dropout(0.2), layers.Dense(1)])
model.compile(optimizer="adam", loss=relative_error, steps_per_execution=3)
history = model.fit(x, y, batch_size=16, epochs=2, shuffle=False, verbose=0)
print("loss", history.history["loss"][-1])
