import numpy as np

rng = np.random.default_rng(0)
y, pred = rng.integers(0, 3, 20).astype(float), rng.random(20)
mape = np.mean(np.abs((y - pred) / y))  # culprit: forward, result
print("MAPE", mape)
mae = np.mean(np.abs(y - pred))
print("MAE", mae)
