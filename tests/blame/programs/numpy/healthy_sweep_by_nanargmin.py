import numpy as np

np.seterr(all="ignore")


def run(lr):
    w = np.ones(3)
    for _ in range(300):
        w = w - lr * 2 * w
    return float(np.sum(w**2))


lrs = [0.01, 0.1, 50.0]
losses = np.array([run(lr) for lr in lrs])
best = np.nanargmin(losses)
print("best lr", lrs[best], "loss", losses[best])
