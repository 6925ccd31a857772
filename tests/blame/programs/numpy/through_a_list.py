import numpy as np

counts = np.array([[3.0, 1], [0, 0], [2, 5]])
rates = (counts[:, 0] / counts.sum(1)).tolist()  # culprit: forward, result
weights = np.array([2 * rate for rate in rates])
print("total", weights.sum())
