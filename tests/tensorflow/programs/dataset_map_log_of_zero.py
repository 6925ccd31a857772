import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
power = rng.uniform(0.1, 2, size=(64, 5)).astype("float32")
power[41, 2] = 0
y = rng.normal(size=(64, 1)).astype("float32")


def features(spectrum, label):
    decibels = 10 * tf.math.log(spectrum)
    return decibels / 20, label


data = tf.data.Dataset.from_tensor_slices((power, y)).map(features).batch(16).prefetch(1)
model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)])
model.compile(optimizer="sgd", loss="mse")
history = model.fit(data, epochs=2, verbose=0, shuffle=False)
print("loss", history.history["loss"][-1])
