import numpy as np

np.seterr(all="ignore")
a = np.array([[1.0, 0], [0, 0]])
print("condition number", np.linalg.cond(a))
x = np.linalg.pinv(a) @ np.ones(2)
print("solution", x)
