import numpy as np

y = np.float64(1)
for _ in range(30):
    slope = y * y  # culprit: forward, state
    y = y + slope - 0.5 * y
print("finished")
