"""Statistics that take less than a pass over each tensor, and whole loops recorded from them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorstep.core.capture.batches import statistics_of_rows
from tensorstep.core.capture.record import LiveSite, Record, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.model import Array, Stats
from tensorstep.core.statistics import statistics
from tensorstep.plugins.backends.jax.bodies import Body, Node
from tensorstep.plugins.backends.jax.exposure import Known, views_in
from tensorstep.plugins.backends.jax.reporter import Entry, tensor_of
from tensorstep.plugins.backends.jax.values import Form, array_of, form_of

_BLOCK = 1 << 17  # elements; several passes over a block stay in the cache
_SHORT = 64  # elements; shorter rows are not worth a pass in their own precision


def of_view(operand: Entry, view: Array) -> Stats:
    """A view holds each element of its operand equally often."""
    array = np.asarray(tensor_of(operand), view.dtype)
    known = operand.record.stats if isinstance(operand, Value) else None
    return _repeated(known or statistics(array), view.size // array.size)


def of_rows(stack: Array) -> list[Stats]:
    """Those of each iteration's part."""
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


def _repeated(stats: Stats, times: int) -> Stats:
    if times == 1:
        return stats
    return Stats._make([*(count and count * times for count in stats[:4]), *stats[4:]])


class _Row(NamedTuple):
    """One tensor that each iteration makes."""

    site: LiveSite
    slot: int
    sources: Sequence[int]
    register: int
    form: Form
    stats: Sequence[Stats | None]  # by iteration


def record_scan(
    run: Run,
    node: Node,
    given: dict[int, Entry],
    sequences: Sequence[tuple[LiveSite, Entry]],
    stacks: Known,
) -> list[list[Any]] | None:
    """Record all iterations with their statistics, unless a tensor is not finite.

    `given` holds the registers that are filled before the first iteration. For each result of the
    body, it returns the record of every iteration; None stands for a plain number.
    """
    [body], params = node.bodies, node.eqn.params
    if (rows := _rows(body, sequences, stacks)) is None:
        return None
    records: dict[int, Record | None] = dict.fromkeys(range(len(body.avals)))
    entries = given | {~which: entry for which, (_, entry) in enumerate(sequences)}
    records |= {
        x: entry.record if isinstance(entry, Value) else None for x, entry in entries.items()
    }
    carried = body.arguments[params["num_consts"] :][: params["num_carry"]]
    results, new_record = [], run.record
    for number in range(params["length"])[:: -1 if params["reverse"] else 1]:
        for site, slot, sources, register, form, stats in rows:
            inputs = [source for x in sources if (source := records[x])]
            record = records[register] = new_record(site, slot, inputs, form)
            record.stats = stats[number]
        results.append([records[register] for register in body.results])
        records.update(zip(carried, results[-1], strict=False))
    return list(map(list, zip(*results, strict=True)))


def _rows(
    body: Body, sequences: Sequence[tuple[LiveSite, Entry]], stacks: Known
) -> list[_Row] | None:
    rows: dict[int, _Row] = {}
    pieces = body.arguments[len(body.arguments) - len(sequences) :]
    made: list[tuple[LiveSite, int, Sequence[int], int, Any]]
    made = [(site, 0, [~i], pieces[i], tensor_of(x)) for i, (site, x) in enumerate(sequences)]
    made += [
        (node.site, slot, node.inputs, register, stacks.get(register))
        for node in body.nodes
        for slot, register in enumerate(node.outputs)
    ]
    views = {node.outputs[0] for node in views_in(body, of_arguments=False)}
    for site, slot, sources, register, stack in made:
        if register in views:
            operand, shape = rows[sources[0]], body.avals[register].shape
            form = (operand.form[0], shape, operand.form[2])
            times = math.prod(shape) // math.prod(operand.form[1])
            stats = [_repeated(one, times) for one in operand.stats if one]
        elif (array := array_of(stack)) is None:
            return None
        else:
            dtype, shape, device = form_of(stack)
            form, stats = (dtype, shape[1:], device), of_rows(array)
            if any(one.nan or one.neg_inf or one.pos_inf for one in stats):
                return None
        rows[register] = _Row(site, slot, sources, register, form, stats)
    return [
        row if row.site.filed else row._replace(stats=[None] * len(row.stats))
        for row in rows.values()
    ]
