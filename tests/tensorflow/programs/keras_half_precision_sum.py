import keras
import numpy as np
from keras import ops

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.uniform(0, 150, size=(32, 64)).astype("float32")
y = rng.normal(size=(32, 1)).astype("float32")


class RmsNorm(keras.layers.Layer):
    def call(self, v):
        energy = ops.sum(ops.square(v), axis=-1, keepdims=True)
        return v * ops.sqrt(energy) / energy


class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.norm = RmsNorm(dtype="mixed_float16")
        self.head = keras.layers.Dense(1)

    def call(self, v):
        return self.head(self.norm(v))


model = Net()
model.compile(optimizer="adam", loss="mse", jit_compile=True)
for batch in range(3):
    print("loss", model.train_on_batch(x[batch::3], y[batch::3]))
