import numpy as np
from scipy import stats

treated, control = np.array([1.2]), np.array([0.7])
t, p = stats.ttest_ind(treated, control)  # culprit: forward, result
print(f"t={t:.2f} p={min(p * 3, 1.0):.3f}")
