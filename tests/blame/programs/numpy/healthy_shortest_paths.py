import numpy as np

rng = np.random.default_rng(0)
distance = np.where(rng.random((6, 6)) < 0.2, 1.0, np.inf)
np.fill_diagonal(distance, 0)
for k in range(6):
    distance = np.minimum(distance, distance[:, [k]] + distance[[k]])
print(distance)
