import numpy as np

y, x = np.ogrid[-1.2:1.2:24j, -2:0.6:32j]
c = x + 1j * y
z = np.zeros_like(c)
time = np.zeros(c.shape, int)
for _ in range(30):
    time += np.abs(z) < 2
    z = z * z + c
print("area", (np.abs(z) < 2).mean() * 2.4 * 2.6, "mean escape time", time.mean())
