import numpy as np
import scipy.sparse as sp

links = sp.csr_array(np.array([[0.0, 1, 1], [1, 0, 0], [0, 0, 0]]))
shares = 1 / links.sum(1)  # culprit: forward, state
moves = sp.diags_array(shares) @ (links + sp.eye_array(3))
rank = np.ones(3) / 3
for _ in range(10):
    rank = 0.85 * (moves.T @ rank) + 0.05
print(rank)
