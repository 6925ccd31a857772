"""Statistics of many small arrays at once, since for these the calls cost more than the work."""

import numpy as np

from tensorstep.core.model import Array, Stats
from tensorstep.core.statistics import statistics


def statistics_of_rows(rows: Array) -> Array:
    """For each row of real numbers, the fields of its Stats; NaN stands for None."""
    count, size = rows.shape
    table = np.zeros((len(Stats._fields), count))
    zero, low, high, mean, std = table[3:]
    with np.errstate(all="ignore"):
        wide = rows.astype(np.float64)
        low[:], high[:] = wide.min(1), wide.max(1)
        if not rows.all():
            zero[:] = (rows == 0).sum(1)
        np.divide(np.einsum("ij->i", wide), size, out=mean)
        np.copyto(mean, low, where=low == high)
        wide -= mean[:, None]
        np.sqrt(np.einsum("ij,ij->i", wide, wide) / size, out=std)
        doubtful = ~np.isfinite(std) | ((std < 1e-140) & (low != high))
    for index in np.flatnonzero(doubtful).tolist():
        table[:, index] = np.array(statistics(rows[index]), np.float64)
    return table.T
