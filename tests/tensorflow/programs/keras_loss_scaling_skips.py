import keras
import numpy as np

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.normal(size=(128, 6)).astype("float32")
y = 5 * x.sum(1, keepdims=True)
model = keras.Sequential(
    [
        keras.Input((6,)),
        keras.layers.Dense(8, activation="relu", dtype="mixed_float16"),
        keras.layers.Dense(1, dtype="mixed_float16"),
    ]
)
model.compile(optimizer=keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.01)), loss="mse")
history = model.fit(x, y, batch_size=16, epochs=3, verbose=0)
print("loss", history.history["loss"][-1])
