import keras
import numpy as np


def rmse(truth, prediction):
    return keras.ops.sqrt(keras.ops.mean((truth - prediction) ** 2))  # culprit: backward, parameter


x = np.zeros((32, 4), "float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", rmse)
model.fit(x, x[:, :1], batch_size=8, verbose=0)
