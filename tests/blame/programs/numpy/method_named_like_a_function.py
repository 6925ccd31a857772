import numpy as np
from scipy import stats


class Scaler:
    def zscore(self, x):
        return stats.zscore(x)  # culprit: forward, result


x = np.ones((4, 2))
z = Scaler().zscore(x)
print(z.sum())
