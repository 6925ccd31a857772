"""Records a whole scan from the statistics of its stacked values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorstep.core.capture.record import LiveSite, Record, Value
from tensorstep.core.capture.reporter import RecordForm
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.summaries import repeated_statistics, statistics_of_parts
from tensorstep.core.model import Stats
from tensorstep.plugins.backends.jax.bodies import Body, Node
from tensorstep.plugins.backends.jax.exposure import Known
from tensorstep.plugins.backends.jax.reporter import Entry, tensor_of
from tensorstep.plugins.backends.jax.values import array_of, form_of
from tensorstep.plugins.backends.jax.views import views_in


class _Row(NamedTuple):
    """One tensor that each iteration makes."""

    site: LiveSite
    slot: int
    sources: Sequence[int]
    register: int
    form: RecordForm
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
    _, carried, _ = node.scan_operands(body.arguments)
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
            stats = [repeated_statistics(one, times) for one in operand.stats if one]
        elif (array := array_of(stack)) is None:
            return None
        else:
            dtype, shape, device = form_of(stack)
            form, stats = (dtype, shape[1:], device), statistics_of_parts(array)
            if any(one.nan or one.neg_inf or one.pos_inf for one in stats):
                return None
        rows[register] = _Row(site, slot, sources, register, form, stats)
    return [
        row if row.site.filed else row._replace(stats=[None] * len(row.stats))
        for row in rows.values()
    ]
