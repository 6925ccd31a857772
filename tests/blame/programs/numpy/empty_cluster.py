import numpy as np

rng = np.random.default_rng(0)
points = rng.normal(size=(80, 2))
centres = rng.uniform(-9, 9, size=(6, 2))
best = np.inf
for step in range(5):
    dist = ((points[:, None] - centres[None]) ** 2).sum(-1)
    owner = dist.argmin(1)
    inertia = dist.min(1).sum()
    best = min(best, inertia)
    for k in range(6):
        members = points[owner == k]
        centres[k] = members.mean(0)  # culprit: forward, state
    print("step", step, "inertia", inertia)
