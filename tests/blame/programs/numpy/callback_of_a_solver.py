import numpy as np
from scipy.integrate import odeint


def outflow(level, time):
    return -0.8 * np.sqrt(level)  # culprit: forward, result


levels = odeint(outflow, [2.0], np.linspace(0, 10, 50))
print("final level", levels[-1, 0])
