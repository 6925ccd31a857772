import io

import numpy as np

table = np.genfromtxt(io.StringIO("1,2\n3,\n5,6"), delimiter=",")  # culprit: input, result
print("mean", table.mean())
