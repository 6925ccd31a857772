import numpy as np

rng = np.random.default_rng(0)
x = rng.normal(size=(20, 2))
w = np.ones(2)
best, wait = np.inf, 0
for epoch in range(100):
    w = w - 0.4 * x.T @ (x @ w) / 20 - 0.2 * (epoch > 2) - 1.0 * (epoch > 4)
    w = w - 0.1 * np.log(w)  # culprit: forward, state
    loss = np.mean((x @ w) ** 2)
    if loss < best:
        best, wait = loss, 0
    else:
        wait += 1
    if wait > 5:
        break
print(f"best loss {best:.4f}")
