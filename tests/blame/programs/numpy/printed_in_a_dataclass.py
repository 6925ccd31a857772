from dataclasses import dataclass

import numpy as np


@dataclass
class Report:
    sharpe: float
    total: float


r = np.zeros(5)
sharpe = r.mean() / r.std()  # culprit: forward, result
print(Report(sharpe, r.sum()))
