import keras
import numpy as np

keras.utils.set_random_seed(0)


class Root(keras.layers.Layer):
    def call(self, x):
        return keras.ops.sqrt(x)  # culprit: forward, loss


x = np.random.default_rng(0).normal(size=(32, 4)).astype("float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), Root(), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x, x[:, :1], batch_size=8, epochs=2, verbose=0)
print("trained")
