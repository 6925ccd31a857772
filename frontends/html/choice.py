"""Which tensors of a large trace get a row or a plot in the report."""

import numpy as np

from tensorstep.core.dtypes import holds_floats
from tensorstep.core.model import NON_FINITE, Array, Phase, Role
from tensorstep.core.trace.trace import Trace, TraceTensor

_FIRST_NON_FINITE = 1000
_FORWARD_PLOTS, _BACKWARD_PLOTS = 6, 2
_FEWEST_SCOPES = 4  # with fewer, ops are spread over in place of scopes

ORDER = (
    "Room went to those of the verdict, then to the earliest with NaN or Inf, then to one "
    "execution of each name, then to the last steps."
)


def involved(culprit: TraceTensor | None) -> list[TraceTensor]:
    """The culprit, and the tensors that it was computed from."""
    return list(dict.fromkeys([culprit, *culprit.inputs])) if culprit else []


def rows_by_interest(trace: Trace, first: list[TraceTensor], most: int) -> Array:
    """At most `most` of the listed rows, in ORDER. "Latest" ends at the step of the harm."""
    rows, columns = trace.tensors.rows, trace.columns
    verdict = trace.outcome and trace.outcome.verdict
    is_early = columns["step"][rows] <= verdict.step if verdict else np.ones(len(rows), bool)
    backwards = np.concatenate([rows[is_early][::-1], rows[~is_early]])
    wanted = np.concatenate(
        [
            np.array([tensor.row for tensor in first if columns["listed"][tensor.row]], rows.dtype),
            rows[columns["kinds"][rows] & NON_FINITE != 0][:_FIRST_NON_FINITE],
            np.sort(trace.group(backwards, "site", "slot")[0])[::-1][:most],
            backwards[:most],
        ]
    )
    return np.array(list(dict.fromkeys(wanted.tolist()))[:most], np.int64)


def recurring(trace: Trace) -> tuple[list[TraceTensor], int]:
    """The likely loss and a spread of other floats that recur; and how many names recur."""
    firsts, groups = trace.group(trace.tensors.rows, "site", "slot")
    rows = np.sort(firsts[np.bincount(groups, minlength=len(firsts)) > 1]).tolist()
    tensors = [t for row in rows if holds_floats((t := TraceTensor(trace, row)).dtype)]
    forward = [tensor for tensor in tensors if _is_computed_forward(tensor)]
    backward = [tensor for tensor in tensors if tensor.site.phase is Phase.BACKWARD]
    gradients = [tensor for tensor in tensors if tensor.site.name.endswith(".grad")]
    turn = backward[0].row if backward else trace.columns.count
    loss = [tensor for tensor in forward if tensor.shape == () and tensor.row < turn][-1:]
    outputs = sorted({t.site.scope: t for t in forward}.values(), key=lambda tensor: tensor.row)
    forward = outputs if len(outputs) >= _FEWEST_SCOPES else forward
    chosen = loss + _spread(forward, _FORWARD_PLOTS - len(loss))
    names = {tensor.name for tensor in tensors}
    return chosen + _spread(gradients or backward, _BACKWARD_PLOTS), len(names)


def _is_computed_forward(tensor: TraceTensor) -> bool:
    """Not an op's by-product, nor a constant such as `ones_like`."""
    site = tensor.site
    computes = site.role in (Role.MIX, Role.MAP) and not site.op.endswith("_like")
    return computes and site.phase is Phase.FORWARD and not tensor.slot


def _spread(tensors: list[TraceTensor], count: int) -> list[TraceTensor]:
    """Evenly, from the last back to the first."""
    places = np.linspace(len(tensors) - 1, 0, min(count, len(tensors)))
    return [tensors[round(place)] for place in places.tolist()]
