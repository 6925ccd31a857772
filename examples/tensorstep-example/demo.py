import numpy as np

x = np.array([1.0, 2.0, 9.0])
centred = x - 4
scaled = centred * 100
print(np.sqrt(scaled))
