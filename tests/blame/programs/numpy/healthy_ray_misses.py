import numpy as np

y, x = np.mgrid[-2:2:16j, -2:2:16j]
depth = 3 - np.sqrt(1 - x**2 - y**2)
hit = depth > 0
image = np.where(hit, 1 / depth, 0.0)
print("brightness", image.mean(), "coverage", hit.mean())
