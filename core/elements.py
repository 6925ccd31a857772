"""A tensor's elements on a screen, and in a .npy file."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from tensorstep.core.document import Line, Span, Style
from tensorstep.core.dtypes import is_inexact
from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array
from tensorstep.core.output import output_file, refuse_to_overwrite
from tensorstep.core.statistics import widened
from tensorstep.core.wording import format_index

_SHOWN_WHOLE = 2000  # elements
_EDGE = 3  # elements at each end of an axis that is cut
_LONGEST_ELEMENT = 200  # characters
_MOST_AS_DATA = 1 << 20  # elements in a result, unless all are asked for
_GAP = Span("...", Style.FAINT)


@dataclass(frozen=True)
class Elements:
    """An array. Each line starts with the index of its first element.

    A large one shows only its edges, unless `whole` is set. Elements within one of the `ranges`
    are marked. Only what is shown is read.
    """

    array: Array
    width: int = 100
    whole: bool = False
    ranges: Sequence[tuple[float, float]] = ()

    @property
    def is_cut(self) -> bool:
        is_large = self.array.size > _SHOWN_WHOLE and max(self.array.shape) > 2 * _EDGE
        return is_large and not self.whole

    def lines(self) -> Iterator[Line]:
        array = self.array
        if not array.size:
            yield Span("(no elements)", Style.FAINT)
            return
        if not array.ndim:
            yield [*self._cells(array.reshape(1))]
            return
        gutter = len(format_index(length - 1 for length in array.shape))
        sample = (cell for _, cells in self._pieces(100) for cell in cells)
        widest = max(len(cell.text) for cell in islice(sample, _SHOWN_WHOLE))
        for index, cells in self._pieces(max(1, (self.width - gutter) // (widest + 2))):
            line: list[str | Span] = [Span(format_index(index).ljust(gutter), Style.FAINT)]
            for cell in cells:
                line += (" " * max(widest + 2 - len(cell.text), 1), cell)
            yield line if cells else _GAP
        if self.is_cut:
            yield Span(f"Only the edges of {array.size:,} elements; -a shows all.", Style.FAINT)

    def _pieces(self, length: int) -> Iterator[tuple[tuple[int, ...], list[Span]]]:
        """Runs of at most `length` cells along the last axis. An empty one stands for a gap."""
        *outer, last = self.array.shape
        previous = None
        for number, index in self._rows(outer):
            if previous is not None and number != previous + 1:
                yield index, []
            previous, row = number, self.array[index]
            if self.is_cut and last > 2 * _EDGE:
                yield (*index, 0), [*self._cells(row[:_EDGE]), _GAP, *self._cells(row[-_EDGE:])]
                continue
            for start in range(0, last, length):
                yield (*index, start), self._cells(row[start : start + length])

    def _rows(self, shape: list[int]) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The number and the index of each row that is shown."""
        if not self.is_cut or not shape:
            for number in range(self.array.size // self.array.shape[-1]):
                yield number, tuple(map(int, np.unravel_index(number, shape)))
            return
        edges = (sorted({*range(n)[:_EDGE], *range(n)[-_EDGE:]}) for n in shape)
        for index in product(*edges):
            yield int(np.ravel_multi_index(index, shape)), index

    def _cells(self, row: Array) -> list[Span]:
        if not is_numeric(row.dtype):
            return [Span(self._text(item)) for item in row]
        finite = np.isfinite(widened(row)) if is_inexact(row.dtype) else np.ones(len(row), bool)
        return [
            Span(f"*{item!s}", Style.MARK)
            if marked
            else Span(str(item), Style.PLAIN if is_finite else Style.ALARM)
            for item, is_finite, marked in zip(row, finite, within(row, self.ranges), strict=True)
        ]

    def _text(self, item: Any) -> str:
        item = item.item() if isinstance(item, np.str_ | np.bytes_) else item
        text = str(item) if isinstance(item, np.generic) else repr(item)
        is_short = self.whole or len(text) <= _LONGEST_ELEMENT
        return text if is_short else f"{text[:_LONGEST_ELEMENT]}..."


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.name.startswith(("bfloat", "float", "int", "uint"))


def within(array: Array, ranges: Sequence[tuple[float, float]]) -> Array:
    """True where an element lies in one of these closed ranges."""
    found = np.zeros(array.shape, bool)
    with np.errstate(all="ignore"):
        for low, high in ranges:
            wide = widened(array)
            found |= (wide >= low) & (wide <= high)
    return found


def as_data(array: Array, *, whole: bool) -> Array | None:
    """The array for a command's result, unless it is huge and not all of it was asked for."""
    return array if whole or array.size <= _MOST_AS_DATA else None


def add_array_options(parser: ArgumentParser) -> None:
    """The options of every command that shows an array."""
    parser.add_argument("-a", "--all", action="store_true", help="show every element")
    parser.add_argument("-w", "--write_path", metavar="FILE", help="also write it as a .npy file")
    parser.add_argument("--force", action="store_true", help="let -w overwrite a file")


def save_array(array: Array, args: Namespace) -> str | None:
    """Do what `-w` asks, and say what was done. The file never needs pickle to be read."""
    if args.write_path is None:
        return None
    path = args.write_path.removesuffix(".npy") + ".npy"
    if not args.force:
        refuse_to_overwrite(path, "--force overwrites it")
    stored = _storable(array)
    with output_file(path) as file:
        np.save(file, stored, allow_pickle=False)
    return f"Wrote {path}" + ("" if stored.dtype == array.dtype else f", as {stored.dtype}")


def _storable(array: Array) -> Array:
    if array.dtype.hasobject:
        for kind in (bytes, str):
            if all(isinstance(item, kind) for item in array.flat):
                return np.array(array.tolist(), kind).reshape(array.shape)
        raise TensorstepError("only numbers and text can be written to a .npy file")
    if is_numeric(array.dtype) and array.dtype.isbuiltin == 2:  # .npy has no name for these
        return array.astype(np.float32 if is_inexact(array.dtype) else np.int8)
    return array
