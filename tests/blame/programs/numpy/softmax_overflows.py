import numpy as np

rng = np.random.default_rng(0)


class Net:
    def __init__(self):
        self.w = rng.normal(size=(4, 3))

    def step(self, x, y):
        e = np.exp(x @ self.w)  # culprit: forward, state
        p = e / e.sum(1, keepdims=True)
        self.w -= 5 * x.T @ (p - np.eye(3)[y])
        return (p.argmax(1) == y).mean()


net, x = Net(), rng.normal(size=(64, 4)) * 3
for _ in range(10):
    accuracy = net.step(x, x[:, :3].argmax(1))
print("accuracy", accuracy)
