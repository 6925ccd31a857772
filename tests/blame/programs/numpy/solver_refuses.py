import numpy as np

rng = np.random.default_rng(0)
x = rng.normal(size=(20, 3))
x[:, 1] = 2
x = (x - x.mean(0)) / x.std(0)  # culprit: forward, error
print(np.linalg.svd(x)[1])
