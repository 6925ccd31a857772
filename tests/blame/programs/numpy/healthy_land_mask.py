import numpy as np

rng = np.random.default_rng(0)
depth = rng.integers(0, 3, (6, 6)).astype(float)
heat = depth * rng.random((6, 6)) / depth
for _ in range(5):
    heat = 0.9 * heat + 0.1 * np.nanmean(heat)
print("mean", np.nanmean(heat))
