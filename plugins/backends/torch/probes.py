"""Checks, statistics and copies that are queued on a tensor's device, and read in one batch."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tensorstep.core.capture.record import LiveSite, Record
from tensorstep.core.capture.run import Run
from tensorstep.core.model import NAN, Stats, kind_of
from tensorstep.plugins.backends.torch.values import SUMMABLE, array_of

_CHUNK = 1 << 22  # elements; it bounds the memory that statistics take on the device
_FIGURES = 8  # of a chunk


class Probe(NamedTuple):
    """It is queued on the stream of its op, and so runs after it and before the next write."""

    stream: Any
    figures: Sequence[Tensor]  # single numbers, on the device
    conclude: Callable[[Sequence[float]], int]  # gets their values, and gives the tensor's kinds


def probe(run: Run, record: Record, tensor: Tensor, kinds: int | None) -> Probe | int:
    """An int is an answer that needs no device. `kinds` is given where it is known."""
    filed = cast(LiveSite, record.site).filed and not tensor.is_quantized
    if not filed and (kinds is not None or not tensor.numel() or not _is_inexact(tensor)):
        return kinds or 0
    if tensor.requires_grad:
        tensor = tensor.detach()
    stream = current_stream(tensor)
    if not filed:
        return Probe(stream, _ends(tensor), _kinds_between)
    if run.settings.values or not tensor.numel():
        return Probe(stream, (), partial(_file, run, record, _copy_to_host(tensor)))
    chunks = _in_memory_order(tensor).reshape(-1).split(_CHUNK)  # type: ignore[no-untyped-call]
    figures = [figure for chunk in chunks for figure in _figures(chunk)]
    return Probe(stream, figures, partial(_summarise, record, [len(chunk) for chunk in chunks]))


def read_probes(probes: Sequence[Probe | int]) -> list[int]:
    queued = [item for item in probes if isinstance(item, Probe)]
    # Not for the whole device, where a receive may be waiting for what the program sends next.
    for stream in {item.stream for item in queued}:
        stream.synchronize()
    numbers = iter(_numbers([figure for item in queued for figure in item.figures]))
    return [
        item if isinstance(item, int) else item.conclude([next(numbers) for _ in item.figures])
        for item in probes
    ]


def current_stream(tensor: Tensor) -> Any:
    if tensor.is_cpu or tensor.is_mps:  # these have one, and only their modules can wait for it
        return torch.get_device_module(tensor.device)
    return torch.accelerator.current_stream(tensor.get_device())


def _copy_to_host(tensor: Tensor) -> Tensor:
    pinned = tensor.is_cuda or tensor.is_xpu  # or the host would wait for the copy
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=pinned)
    return copy.copy_(tensor, non_blocking=True)


def _file(run: Run, record: Record, copy: Tensor, figures: Sequence[float]) -> int:
    array = array_of(copy)
    return 0 if array is None else run.store(record, array)


def _numbers(figures: Sequence[Tensor]) -> list[float]:
    """One transfer for each device and dtype."""
    groups: dict[Any, list[int]] = {}
    for index, figure in enumerate(figures):
        groups.setdefault((figure.device, figure.dtype), []).append(index)
    numbers = np.empty(len(figures))
    for indices in groups.values():
        numbers[indices] = torch.stack([figures[index] for index in indices]).tolist()
    return numbers.tolist()


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _in_memory_order(tensor: Tensor) -> Tensor:
    """A reduction over a transposed tensor would first copy it."""
    if tensor.is_contiguous():
        return tensor
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def _ends(tensor: Tensor) -> Sequence[Tensor]:
    """The smallest and the largest element, in one kernel that cannot overflow."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return _in_memory_order(tensor if tensor.dtype in SUMMABLE else tensor.float()).aminmax()


def _kinds_between(ends: Sequence[float]) -> int:
    low, high = ends
    return NAN if low != low else kind_of(low) | kind_of(high)


def _figures(chunk: Tensor) -> list[Tensor]:
    """Leaving out non-finite elements would make the host wait for their number.

    So the smallest finite one stands in for them, and the host takes those out again.
    """
    if chunk.is_complex():  # by magnitude
        negative = chunk.real.isneginf() | chunk.imag.isneginf()
        size = chunk.abs().masked_fill(negative, -math.inf)
        chunk = size.masked_fill(chunk.isnan(), math.nan)
    wide = chunk.to(torch.float32 if chunk.is_mps else torch.float64)
    raised = wide.nan_to_num(math.inf, math.inf, math.inf)
    low = raised.amin()
    filled = torch.where(raised.isinf(), low, wide)
    counts = [found.sum() for found in (wide.isnan(), wide.isneginf(), wide.isposinf(), wide == 0)]
    return [*counts, low, filled.amax(), *torch.var_mean(filled, correction=0)]


def _summarise(record: Record, sizes: Sequence[int], figures: Sequence[float]) -> int:
    table = np.reshape(figures, (-1, _FIGURES))
    record.stats = Stats(*map(int, table[:, :4].sum(0)))
    bad = table[:, :3].sum(1)
    if (some := bad < sizes).any():
        low, high, variance, mean = table[some, 4:].T
        weights = np.concatenate([np.asarray(sizes)[some], -bad[some]])
        means, variances = np.concatenate([mean, low]), np.concatenate([variance, low * 0])
        with np.errstate(all="ignore"):
            centre = float(np.average(means, weights=weights))
            spread = float(np.average(variances + (means - centre) ** 2, weights=weights))
        ends = float(low.min()), float(high.max())
        moments = (ends[0], 0.0) if ends[0] == ends[1] else (centre, math.sqrt(max(spread, 0)))
        known = (moment if math.isfinite(moment) else None for moment in moments)
        record.stats = Stats(*record.stats[:4], *ends, *known)
    return record.stats.kinds
