import math

import numpy as np

np.seterr(all="ignore")


def run(lr):
    w = np.ones(3)
    for _ in range(300):
        w = w - lr * 2 * w
    return float(np.sum(w**2))


best, best_lr = math.inf, None
for lr in [0.01, 0.1, 50.0]:
    loss = run(lr)
    if loss < best:
        best, best_lr = loss, lr
print("best lr", best_lr, "loss", best)
