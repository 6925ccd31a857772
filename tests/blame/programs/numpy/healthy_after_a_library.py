import math

import numpy as np
import pandas as pd
from scipy.optimize import minimize

sample = np.random.default_rng(0).normal(3, 0.01, 100)


def cost(guess):
    return np.sum(np.log(guess[1]) + (sample - guess[0]) ** 2 / (2 * guess[1] ** 2))


fit = minimize(cost, [3.0, 1.0], method="Nelder-Mead")
rates = np.array([1.0, 0, 3]) / np.array([5.0, 0, 9])
known = [rate for rate in rates.tolist() if not math.isnan(rate)]
print(fit.x, fit.fun, sum(known), pd.DataFrame({"rate": rates}).fillna(0).values.mean())
