import numpy as np

rng = np.random.default_rng(0)


def cosine(a, b):
    return a @ b.T / np.linalg.norm(a, axis=1)[:, None]  # culprit: forward, result


a = rng.normal(size=(5, 3))
a[2] = 0
result = cosine(a, rng.normal(size=(4, 3))).max(1)
