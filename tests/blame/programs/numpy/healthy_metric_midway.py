import numpy as np

rng = np.random.default_rng(0)
x = rng.normal(size=(100, 3))
y = x[:, 0] > 1
w, scores = np.zeros(3), np.zeros(20)
for epoch in range(20):
    p = 1 / (1 + np.exp(-(x @ w)))
    chosen = p > 0.6
    scores[epoch] = (chosen & y).sum() / chosen.sum()
    print("epoch", epoch, "precision", scores[epoch])
    w -= x.T @ (p - y) / len(x)
print("best precision", np.nanmax(scores))
