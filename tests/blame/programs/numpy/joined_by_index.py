import numpy as np
import scipy.linalg

counts = np.array([[3.0, 1], [2, 0], [2, 5]])
ratios = counts[:, 0] / counts[:, 1]  # culprit: forward, error
design = np.c_[[1, 1, 1], ratios]
print(scipy.linalg.lstsq(design, np.ones(3))[0])
