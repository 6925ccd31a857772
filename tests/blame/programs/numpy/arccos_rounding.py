import numpy as np

rng = np.random.default_rng(0)
normals = rng.normal(size=(200, 3))
estimate = normals.copy()
estimate[::2] += 0.1 * rng.normal(size=(100, 3))
normals /= np.linalg.norm(normals, axis=1, keepdims=True)
estimate /= np.linalg.norm(estimate, axis=1, keepdims=True)
cosine = (normals * estimate).sum(1)
angle = np.arccos(cosine)  # culprit: forward, result
degrees = np.degrees(angle)
print("mean angular error", degrees.mean())
