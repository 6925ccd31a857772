import numpy as np

rng = np.random.default_rng(0)
x = rng.normal(size=(30, 3)) * 30
y = rng.integers(0, 3, 30)
w = np.zeros((3, 3))
for epoch in range(10):
    z = x @ w
    p = np.exp(z - z.max(1, keepdims=True))
    p /= p.sum(1, keepdims=True)
    loss = -np.log(p[np.arange(30), y]).mean()  # culprit: forward, result
    p[np.arange(30), y] -= 1
    w -= x.T @ p
    print("epoch", epoch, "loss", loss)
