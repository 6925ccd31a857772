"""`heatmap`."""

import math
from argparse import Namespace
from dataclasses import dataclass
from itertools import product

import numpy as np

from tensorstep.core.document import Document, Line, Span, Style, Text
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.mapped import release
from tensorstep.core.model import Array
from tensorstep.core.pictures import Heatmap
from tensorstep.core.progress import counting
from tensorstep.core.session import Session
from tensorstep.core.slices import paired_names
from tensorstep.core.wording import format_index
from tensorstep.plugins.pictures.subject import Subject, add_subject, as_reals, subject_of

_HELP = """Draw a tensor as a matrix of shades, with letters for NaN and Inf.

Where a cell stands for several elements it shows their largest magnitude, and any NaN or Inf among
them. Further axes are pooled likewise; a slice such as NAME[0, 2] picks one matrix."""
_MOST_ROWS, _MOST_COLUMNS = 32, 128
_PIECE = 1 << 20  # elements


@dataclass(frozen=True)
class Matrix(Result):
    """A cell stands for `block` rows and columns of each of `layers` matrices."""

    tensor: Subject
    cells: Array
    block: tuple[int, int]
    layers: int

    def document(self, view: View) -> Document:
        cells, (down, across) = self.cells, self.block
        room = max(view.width - len(str(len(cells) * down)) - 3, 8)
        if (factor := -(-cells.shape[1] // room)) > 1:
            cells, across = _pooled(cells, 1, factor), across * factor
        finite = cells[np.isfinite(cells)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        rows, columns = range(0, len(cells) * down, down), range(0, cells.shape[1] * across, across)
        lines: list[Line] = self.tensor.heading()
        if down * across * self.layers > 1:
            layers = format_index(self.tensor.shape[:-2])
            pooled = f"{down} x {across} elements" + f", over all of {layers}" * (self.layers > 1)
            lines.append(Span(f"A cell is the largest magnitude of {pooled}.", Style.FAINT))
        picture = Heatmap(cells, rows, columns, low, high, view.width)
        return Document([Text([*lines, ""]), picture], f"heatmap {self.tensor.name}")


def _heatmap(session: Session, args: Namespace) -> Matrix:
    subject = subject_of(session, args)
    array = np.atleast_2d(subject.array)
    *outer, rows, columns = array.shape
    down, across, layers = -(-rows // _MOST_ROWS), -(-columns // _MOST_COLUMNS), math.prod(outer)
    if down * across * layers == 1:
        return Matrix(subject, as_reals(array).reshape(rows, columns), (1, 1), 1)
    stack = array.reshape(layers, rows, columns)
    wide = min(across * max(_PIECE // (down * across), 1), columns)
    tall, deep = down * max(_PIECE // (down * wide), 1), max(_PIECE // (rows * columns), 1)
    cells = np.zeros((-(-rows // down), -(-columns // across)))
    pieces = list(product(range(0, layers, deep), range(0, rows, tall), range(0, columns, wide)))
    for z, y, x in counting(pieces, "pieces", len(pieces)):
        piece = _pooled(as_reals(stack[z : z + deep, y : y + tall, x : x + wide]), down, across)
        part = cells[y // down :, x // across :][: piece.shape[1], : piece.shape[2]]
        part[:] = _pooled(np.concatenate([part[None], piece]).T, 1, len(piece) + 1).T[0]
        release(stack)
    return Matrix(subject, cells, (down, across), layers)


def _pooled(array: Array, down: int, across: int) -> Array:
    """The largest magnitude in each block of the last two axes. NaN outranks Inf, and Inf -Inf."""
    low = high = array
    for axis, size in ((-1, across), (-2, down)):
        starts = np.arange(0, array.shape[axis], size)
        low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
    return np.where((low == -np.inf) & (high < np.inf), low, np.maximum(-low, high))


HEATMAP = Command("heatmap", _heatmap, _HELP, (), add_subject, paired_names)
