import numpy as np

rng = np.random.default_rng(0)
x = rng.normal(size=(30, 3)) * 30
y = (x[:, 0] > 0) * 1.0
w = np.zeros(3)
for epoch in range(10):
    p = 1 / (1 + np.exp(-np.clip(x @ w, -500, 500)))
    loss = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))  # culprit: forward, result
    w -= x.T @ (p - y) / 30
    print("epoch", epoch, "loss", loss)
print("accuracy", np.mean((x @ w > 0) == y))
