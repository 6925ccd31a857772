"""k-means that goes wrong without an error. Run it with `tensorstep run examples/clusters.py`."""

import numpy as np

rng = np.random.default_rng(0)
points = np.concatenate([rng.normal(centre, 1, size=(40, 2)) for centre in (-5, 0, 5)])
centres = rng.uniform(-9, 9, size=(5, 2))

for step in range(4):
    distances = np.linalg.norm(points[:, None] - centres, axis=2)
    owner = distances.argmin(axis=1)
    for k in range(len(centres)):
        members = points[owner == k]
        centres[k] = members.sum(axis=0) / len(members)
    print(f"step {step}: inertia {np.sum(distances.min(axis=1) ** 2):.1f}")
