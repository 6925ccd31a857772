import numpy as np
from scipy import special

rng = np.random.default_rng(0)
values = rng.random(30) * 1.1
quantiles = special.ndtri(values)  # culprit: forward, result
print(f"spread {quantiles.std():.3f}")
