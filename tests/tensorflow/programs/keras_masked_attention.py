import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.normal(size=(64, 5, 4)).astype("float32")
y = x[:, :, 0].mean(1)


class Causal(keras.layers.Layer):
    def call(self, v):
        scores = v @ tf.transpose(v, [0, 2, 1])
        allowed = tf.linalg.band_part(tf.ones((5, 5)), -1, 0) > 0
        return tf.nn.softmax(tf.where(allowed, scores, -np.inf)) @ v


layers = keras.layers
model = keras.Sequential(
    [
        keras.Input((5, 4)),
        layers.Dense(4),
        Causal(),
        layers.Dropout(0.1),
        layers.LSTM(3),
        layers.Dense(1),
    ]
)
model.compile(optimizer="adam", loss="mse")
history = model.fit(x, y, batch_size=16, epochs=2, validation_split=0.25, verbose=0)
print("loss", history.history["loss"][-1], model.predict(x[:2], verbose=0))
