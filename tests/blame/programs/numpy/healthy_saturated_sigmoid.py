import numpy as np

rng = np.random.default_rng(0)
z = rng.normal(size=50) * 1000
for _ in range(3):
    p = 1 / (1 + np.exp(-z))
    entropy = -np.where(p > 0, p * np.log(p), 0).sum()
    z *= 0.9
print(entropy)
