"""Statistics that take less than a pass over each tensor: of stacked ones, and of repeats."""

import numpy as np

from tensorstep.core.capture.batches import statistics_of_rows
from tensorstep.core.model import Array, Stats
from tensorstep.core.statistics import statistics

_BLOCK = 1 << 17  # elements; several passes over a block stay in the cache
_SHORT = 64  # elements; shorter rows are not worth a pass in their own precision


def statistics_of_parts(stack: Array) -> list[Stats]:
    """Those of each part along the first axis."""
    rows = stack.reshape(len(stack), -1)
    if rows.dtype.kind not in "fiub" or not 0 < rows.shape[1] <= _BLOCK:
        return list(map(statistics, rows))
    summarise = (
        _table if rows.dtype == np.float32 and rows.shape[1] >= _SHORT else statistics_of_rows
    )
    height = _BLOCK // rows.shape[1]
    table = np.concatenate([summarise(rows[i : i + height]) for i in range(0, len(rows), height)])
    figures = table[:, 4:].T
    if np.isnan(figures).any():
        figures = np.where(np.isnan(figures), None, figures)  # type: ignore[call-overload]
    columns = (*table[:, :4].T.astype(np.int64).tolist(), *figures.tolist())
    return list(map(Stats._make, zip(*columns, strict=True)))


def _table(rows: Array) -> Array:
    """As `statistics_of_rows`, which is left to do the rows that float32 is too coarse for."""
    table = np.zeros((len(Stats._fields), len(rows)))
    zero, low, high, mean, std = table[3:]
    with np.errstate(all="ignore"):
        low[:], high[:] = rows.min(1), rows.max(1)
        if (zeros := rows == 0).any():
            zero[:] = [np.count_nonzero(row) for row in zeros]
        mean[:], std[:], is_good = _moments(rows)
        if not is_good.all():  # far from 0 they lose digits
            shift = np.where(low == high, low, mean).astype(np.float32)
            mean[:], std[:], is_good = _moments(rows - shift[:, None])
            mean += shift
            is_good |= (low == high) & np.isfinite(low)
    if not is_good.all():
        table.T[~is_good] = statistics_of_rows(rows[~is_good])
    return table.T


def _moments(rows: Array) -> tuple[Array, Array, Array]:
    """Means, standard deviations, and whether they can be trusted."""
    sums = np.array([np.einsum("ij->i", rows), np.vecdot(rows, rows)], np.float64)
    mean, square = sums / rows.shape[1]
    is_good = (mean * mean < 0.8 * square) & (square > 1e-33) & (square < 1e30)
    return mean, np.sqrt(square - mean * mean), is_good


def repeated_statistics(stats: Stats, times: int) -> Stats:
    """Those of a tensor that holds each element this often."""
    if times == 1:
        return stats
    return Stats._make([*(count and count * times for count in stats[:4]), *stats[4:]])
