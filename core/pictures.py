"""Pictures as blocks of a Document: plain data, which `lines` draws in characters.

Each is small, as its command has reduced the data. `width` and `height` count characters.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tensorstep.core.document import Line, Span, Style, plain_text
from tensorstep.core.model import Array
from tensorstep.core.wording import counted, format_figure

_EIGHTHS = " ▏▎▍▌▋▊▉"
_LONGEST_BAR = 60
_SHADES = "·░▒▓█"
_MARKS = {"N": "NaN", "+": "Inf", "-": "-Inf"}
_BRAILLE = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # the bit of each dot in a character
_INKS = (Style.COLD, Style.PLAIN, Style.WARM)


class Bar(NamedTuple):
    """`label` is a bin's range, or one value. `alarm` is set for NaN and the infinities."""

    label: str
    size: int
    alarm: bool = False


@dataclass(frozen=True)
class Histogram:
    """Counts of elements, in the order of their values."""

    bars: Sequence[Bar]
    width: int = 100

    def lines(self) -> Iterator[Line]:
        most = max((bar.size for bar in self.bars), default=0) or 1
        labels, digits = max((len(bar.label) for bar in self.bars), default=0), len(f"{most:,}")
        room = min(max(self.width - labels - digits - 5, 8), _LONGEST_BAR)
        for label, size, alarm in self.bars:
            full, part = divmod(max(round(8 * room * size / most), size > 0), 8)
            yield [
                Span(label.rjust(labels), Style.ALARM if alarm else Style.PLAIN),
                Span(f"  {size:{digits},}", Style.PLAIN if size else Style.FAINT),
                Span(" │", Style.FAINT),
                Span("█" * full + _EIGHTHS[part].strip(), Style.ALARM if alarm else Style.COLD),
            ]


@dataclass(frozen=True)
class Heatmap:
    """A matrix of floats. A cell that stands for several elements is NaN or Inf if one of them is.

    `rows` and `columns` hold the index of each cell's first element. `low` and `high` end
    the scale.
    """

    cells: Array
    rows: Sequence[int]
    columns: Sequence[int]
    low: float
    high: float
    width: int = 100

    def lines(self) -> Iterator[Line]:
        gutter = len(str(self.rows[-1]))
        across = min(max((self.width - gutter - 2) // len(self.columns), 1), 2)
        every = -(-(len(str(self.columns[-1])) + 3) // across)
        ruler = "".join(str(at).ljust(every * across) for at in self.columns[::every])
        glyphs = self._glyphs()
        yield [" " * (gutter + 1), *self._legend(glyphs)]
        yield Span(f"{'':{gutter}} {ruler}".rstrip(), Style.FAINT)
        for index, row in zip(self.rows, glyphs.tolist(), strict=True):
            cells = [Span(g * across, Style.ALARM if g in _MARKS else Style.COLD) for g in row]
            yield [Span(f"{index:{gutter}} ", Style.FAINT), *_joined(cells)]

    def _legend(self, glyphs: Array) -> list[str | Span]:
        legend: list[str | Span] = []
        if np.isfinite(self.cells).any():
            scale = Span("".join(shade * 2 for shade in _SHADES), Style.COLD)
            legend += [f"{format_figure(self.low)} ", scale, f" {format_figure(self.high)}   "]
        for mark, meaning in _MARKS.items():
            legend += [Span(mark, Style.ALARM), f" {meaning}   "] if mark in glyphs else []
        return legend

    def _glyphs(self) -> Array:
        cells = self.cells
        levels = (fractions(cells, self.low, self.high) * len(_SHADES)).astype(int)
        shades = np.array(list(_SHADES))[levels.clip(0, len(_SHADES) - 1)]
        return np.select(list(non_finite_cells(cells).values()), list(_MARKS), shades)


@dataclass(frozen=True)
class Plot:
    """Curves over `x`, which ascends. A curve is NaN where it has no point.

    `spoilt` is true where the tensor held a NaN or Inf. A `logarithmic` plot is positive.
    """

    x: Array
    curves: Mapping[str, Array]
    spoilt: Array
    x_label: str = "step"
    logarithmic: bool = False
    width: int = 100
    height: int = 13

    def scaled(self) -> tuple[list[Array], float, float]:
        """The curves on their scale, and their least and greatest point. NaN if they have none."""
        curves = [np.log10(curve) if self.logarithmic else curve for curve in self.curves.values()]
        finite = np.concatenate([curve[np.isfinite(curve)] for curve in curves])
        ends = (float(finite.min()), float(finite.max())) if len(finite) else (np.nan, np.nan)
        return curves, *ends

    def label(self, start: float, end: float, share: float) -> str:
        """The figure at this share of the way between two points of the scale."""
        level = start * (1 - share) + end * share
        return format_figure(10 ** min(level, 308) if self.logarithmic else level)

    def lines(self) -> Iterator[Line]:
        curves, low, high = self.scaled()
        height = self.height if low < high else 1
        rows = {0, height // 3, 2 * height // 3, height - 1} if low <= high else ()
        ticks = {row: self.label(high, low, row / max(height - 1, 1)) for row in rows}
        gutter = max(map(len, ticks.values()), default=0)
        across = min(max(self.width - gutter - 3, 10), 100)
        x = np.rint(fractions(self.x, self.x[0], self.x[-1]) * (2 * across - 1)).astype(int)
        dots, inks = np.zeros((height, across), int), np.zeros((height, across), int)
        for number, curve in enumerate(curves):
            y = np.rint((1 - fractions(curve, low, high)) * (4 * height - 1)).astype(int)
            drawn = _braille(x, y, np.isfinite(curve), height, across)
            dots |= drawn
            inks[drawn > 0] = number % len(_INKS)
        for row in range(height):
            axis = f"{ticks.get(row, ''):>{gutter}} {'┤' if row in ticks else '│'}"
            cells = [
                Span(chr(0x2800 + bits) if bits else " ", _INKS[ink])
                for bits, ink in zip(dots[row].tolist(), inks[row].tolist(), strict=True)
            ]
            yield [Span(axis, Style.FAINT), *_joined(cells[: len(np.trim_zeros(dots[row], "b"))])]
        yield from self._x_axis(gutter, across, set((x[self.spoilt] // 2).tolist()))

    def _x_axis(self, gutter: int, across: int, spoilt: set[int]) -> Iterator[Line]:
        alarm, rule = Span("!", Style.ALARM), Span("─", Style.FAINT)
        cells = [alarm if column in spoilt else rule for column in range(across)]
        yield [Span(f"{'':{gutter}} └", Style.FAINT), *_joined(cells)]
        first, last = (f"{self.x[end]:,.0f}" for end in (0, -1))
        middle = self.x_label.center(across - len(first) - len(last))
        yield Span(f"{'':{gutter}}  {first}{middle}{last}", Style.FAINT)
        legend: list[str | Span] = [" " * (gutter + 2)]
        for number, name in enumerate(self.curves):
            legend += [Span("──", _INKS[number % len(_INKS)]), f" {name}   "]
        legend += [alarm, " NaN or Inf   "] if spoilt else []
        yield [*legend, Span("log scale" * self.logarithmic, Style.FAINT)]


class PathNode(NamedTuple):
    """A tensor on a path. `skipped` counts the ops left out between the one before and this one."""

    name: Span
    where: Span | None = None
    health: str = ""  # such as "3 NaN"; empty if it is finite
    note: str = ""  # such as "born here"
    operands: Sequence[Span] = ()  # those that join it from beside the path
    skipped: int = 0


@dataclass(frozen=True)
class PathGraph:
    """Tensors that each feed the next."""

    nodes: Sequence[PathNode]

    def labels(self, gap: int) -> Iterator[list[str | Span]]:
        """Each node's name, place and health, in columns."""
        names = max((len(plain_text(node.name)) for node in self.nodes), default=0)
        places = max((len(plain_text(node.where or "")) for node in self.nodes), default=0)
        for node in self.nodes:
            where = node.where or ""
            yield [
                node.name,
                " " * (names - len(plain_text(node.name)) + gap),
                where,
                " " * (places - len(plain_text(where)) + gap),
                Span(node.health, Style.ALARM),
            ]

    def lines(self) -> Iterator[Line]:
        for number, (node, label) in enumerate(zip(self.nodes, self.labels(2), strict=True)):
            if node.skipped:
                yield Span(f"┊ {counted(node.skipped, 'more op')}", Style.FAINT)
            for at, operand in enumerate(node.operands):
                yield [Span("├─○ " if number or at else "╭─○ ", Style.FAINT), operand]
            if number and not node.skipped and not node.operands:
                yield Span("│", Style.FAINT)
            dot = Span("● ", Style.ALARM) if node.health else "○ "
            yield [dot, *label, Span(f"  {node.note}" if node.note else "", Style.STRONG)]


def non_finite_cells(cells: Array) -> dict[str, Array]:
    return {"NaN": np.isnan(cells), "Inf": cells == np.inf, "-Inf": cells == -np.inf}


def fractions(values: Array, low: float, high: float) -> Array:
    """Where values lie between two limits, from 0 to 1. Halves cannot overflow."""
    if not low < high:
        return np.full(values.shape, 0.5)
    shrink = 0.5 if max(-low, high) > 1 else 1.0
    with np.errstate(all="ignore"):
        shares = (values * shrink - low * shrink) / (high * shrink - low * shrink)
    return np.asarray(np.nan_to_num(shares).clip(0, 1))


def _braille(x: Array, y: Array, present: Array, height: int, across: int) -> Array:
    """The dots of each character, for a line through the points that are present."""
    canvas = np.zeros((4 * height, 2 * across), bool)
    canvas[y[present], x[present]] = True
    for at in np.flatnonzero(present[:-1] & present[1:]).tolist():
        ends = np.array([[y[at], x[at]], [y[at + 1], x[at + 1]]])
        points = np.linspace(ends[0], ends[1], np.ptp(ends, axis=0).max() + 1)
        canvas[tuple(np.rint(points).astype(int).T)] = True
    return np.asarray((canvas.reshape(height, 4, across, 2) * _BRAILLE[:, None]).sum(axis=(1, 3)))


def _joined(cells: Sequence[Span]) -> list[Span]:
    runs = groupby(cells, lambda cell: cell.style)
    return [Span("".join(cell.text for cell in run), style) for style, run in runs]
