"""Orders in which two tensors may hold the same elements, and how to read them in pieces."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from tensorstep.core.model import Array

PIECE = 1 << 16  # elements
_SAMPLE = 192
_MOST_AXES = 5


class Layout(NamedTuple):
    """How to order the elements of B's tensor as those of A's."""

    shape: tuple[int, ...] = (-1,)
    axes: tuple[int, ...] = (0,)

    def applied(self, value: Array) -> Array:
        return value.reshape(self.shape).transpose(self.axes)


AS_IT_IS = Layout()


def boxes(shape: tuple[int, ...], strides: Array) -> Iterator[tuple[slice, ...]]:
    """Cuts an array into pieces that are compact in memory, also in a transposed one."""
    edges = np.array(shape)
    while edges.prod() > PIECE:
        longest = ((edges - 1) * np.maximum(strides, 1)).argmax()
        edges[longest] = (edges[longest] + 1) // 2
    cuts = zip(shape, edges.tolist(), strict=True)
    return product(*([slice(at, at + edge) for at in range(0, n, edge)] for n, edge in cuts))


def position_in(
    box: tuple[slice, ...], edges: tuple[int, ...], shape: tuple[int, ...], at: int
) -> int:
    index = np.add(np.unravel_index(at, edges), [part.start for part in box])
    return int(np.ravel_multi_index(tuple(index), shape))


@lru_cache(256)
def samples(ours: tuple[int, ...], theirs: tuple[int, ...]) -> tuple[list[Layout], Array, Array]:
    """The layouts worth trying, some places in A's tensor, and where each has these in B's.

    Either tensor's axes may be permuted, since the other may have merged some of them.
    """
    ours, theirs = (tuple(n for n in shape if n > 1) for shape in (ours, theirs))
    size, layouts = math.prod(ours), [AS_IT_IS]
    for axes in list(permutations(range(len(theirs) * (len(theirs) <= _MOST_AXES))))[1:]:
        layouts.append(Layout(theirs, axes))
    for axes in list(permutations(range(len(ours) * (len(ours) <= _MOST_AXES))))[1:]:
        layouts.append(Layout(tuple(ours[at] for at in axes), tuple(np.argsort(axes).tolist())))
    layouts = list(dict.fromkeys(layouts))
    evenly = np.arange(1, _SAMPLE + 1) * (5**0.5 - 1) / 2 % 1  # and in step with no axis
    sample = np.sort(evenly * size).astype(np.int64) if size > _SAMPLE else np.arange(size)
    places = [sample]
    for shape, axes in layouts[1:]:
        index = np.unravel_index(sample, [shape[at] for at in axes])
        places.append(np.ravel_multi_index([index[at] for at in np.argsort(axes)], shape))
    return layouts, sample, np.array(places)
