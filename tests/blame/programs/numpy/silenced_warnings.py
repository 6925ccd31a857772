import numpy as np

rng = np.random.default_rng(0)
with np.errstate(all="ignore"):
    counts = rng.poisson(0.3, size=(20, 5)).astype(float)
    counts /= counts.sum(1, keepdims=True)  # culprit: forward, result
    similarity = np.einsum("ik,jk->ij", counts, counts)
np.save("similarity.npy", similarity)
print("saved 1 file")
