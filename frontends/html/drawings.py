"""Picture blocks as inline SVG. Colours come from the style sheet, so they follow the theme."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from tensorstep.core.document import Block, Span, Style, plain_text
from tensorstep.core.model import Array
from tensorstep.core.pictures import (
    Heatmap,
    Histogram,
    PathGraph,
    Plot,
    fractions,
    non_finite_cells,
)
from tensorstep.core.wording import counted, format_figure
from tensorstep.frontends.html.inline import Linker, escaped, line_html

_CHARACTER = 7.3  # pixels across, in the font of drawings
_ROW = 20
_BAR = 360
_SHADES = 16
_PLOT_WIDTH, _PLOT_HEIGHT = 460, 130
_INKS = ("cold", "plain", "warm")
# Strokes within a square of side 1, so that colour is not all that marks a cell.
_MARKS = {
    "NaN": "m.25 .25l.5 .5m0-.5l-.5 .5",
    "Inf": "m.2 .5h.6m-.3-.3v.6",
    "-Inf": "m.2 .5h.6",
}


def drawing_of(block: Block, linker: Linker) -> str | None:
    """None for a block that is no picture."""
    match block:
        case Histogram():
            return _histogram(block)
        case Heatmap():
            return _heatmap(block)
        case Plot():
            return _plot(block)
        case PathGraph():
            return _path(block, linker)
    return None


def _histogram(histogram: Histogram) -> str:
    bars = histogram.bars
    most = max((bar.size for bar in bars), default=0) or 1
    left = _across(bar.label for bar in bars) + 10
    parts = []
    for row, (label, size, alarm) in enumerate(bars):
        y, length = row * _ROW, max(_BAR * size / most, 1.5 * (size > 0))
        ink = "alarm" if alarm else "cold"
        parts += [
            _text(left - 8, y + 14, label, "alarm" if alarm else "", "end"),
            f'<path class="ts-{ink}" d="M{left:.0f} {y + 2}h{length:.1f}v{_ROW - 4}H{left:.0f}z"/>',
            _text(left + length + 6, y + 14, f"{size:,}", "faint"),
        ]
    return _svg("Histogram", left + _BAR + _across([f"{most:,}"]) + 10, len(bars) * _ROW, parts)


def _heatmap(heatmap: Heatmap) -> str:
    cells = heatmap.cells
    side = min(max(640 // cells.shape[1], 8), max(400 // cells.shape[0], 8), 24)
    left, top = _across([str(heatmap.rows[-1])]) + 8, _ROW
    parts = []
    every = math.ceil((_across([str(heatmap.columns[-1])]) + 12) / side)
    for at in range(0, len(heatmap.columns), every):
        parts.append(_text(left + at * side + 1, 14, str(heatmap.columns[at]), "faint"))
    for at in range(0, len(heatmap.rows), math.ceil(_ROW / side)):
        y = top + (at + 0.5) * side + 4
        parts.append(_text(left - 6, y, str(heatmap.rows[at]), "faint", "end"))
    parts.append(_cells(cells, heatmap.low, heatmap.high, left, top, side))
    x, y = left, top + cells.shape[0] * side + 10
    if np.isfinite(cells).any():
        low, high = format_figure(heatmap.low), format_figure(heatmap.high)
        scale = np.linspace(0, 1, 8)[None]
        parts += [_text(x, y + 11, low), _cells(scale, 0, 1, x := x + _across([low]) + 6, y, 14)]
        parts.append(_text(x := x + 8 * 14 + 6, y + 11, high))
        x += _across([high]) + 20
    for name, where in non_finite_cells(cells).items():
        if where.any():
            parts += [_cells(cells[where][None, :1], 0, 1, x, y, 14), _text(x + 19, y + 11, name)]
            x += _across([name]) + 36
    return _svg("Heatmap", max(left + cells.shape[1] * side + 30, x), y + _ROW, parts)


def _cells(cells: Array, low: float, high: float, x: float, y: float, side: int) -> str:
    def path(where: Array, shape: str = "h1v1h-1z") -> str:
        return "".join(f"M{column} {row}{shape}" for row, column in np.argwhere(where).tolist())

    levels = np.where(np.isfinite(cells), np.rint(fractions(cells, low, high) * _SHADES), -1)
    parts = [
        f'<path class="ts-cold" opacity="{0.12 + 0.88 * level / _SHADES:.2f}" d="{squares}"/>'
        for level in range(_SHADES + 1)
        if (squares := path(levels == level))
    ]
    for name, where in non_finite_cells(cells).items():
        if where.any():
            parts.append(f'<path class="ts-bad" d="{path(where)}"/>')
            parts.append(f'<path class="ts-bad-mark" d="{path(where, _MARKS[name])}"/>')
    placed = f'transform="translate({x:.0f} {y:.0f}) scale({side})"'
    return f'<g {placed} shape-rendering="crispEdges">{"".join(parts)}</g>'


def _plot(plot: Plot) -> str:
    curves, low, high = plot.scaled()
    left, top = 10 * _CHARACTER + 8, 8
    bottom, right = top + _PLOT_HEIGHT, left + _PLOT_WIDTH
    parts = []
    for share in (0, 1 / 3, 2 / 3, 1) if low < high else (0.5,) if low == high else ():
        label, y = plot.label(low, high, share), bottom - share * _PLOT_HEIGHT
        parts.append(f'<path class="ts-rule" d="M{left:.0f} {y:.0f}H{right:.0f}"/>')
        parts.append(_text(left - 6, y + 4, label, "faint", "end"))
    xs = left + fractions(plot.x, plot.x[0], plot.x[-1]) * _PLOT_WIDTH
    if len(spoilt := np.unique(np.rint(xs[plot.spoilt])).tolist()):
        bands = "".join(f"M{x - 1:.0f} {top}h2V{bottom + 4}h-2z" for x in spoilt)
        crosses = "".join(_cross(x, bottom + 8) for x in {x // 8: x for x in spoilt}.values())
        parts.append(f'<path class="ts-alarm" opacity=".25" d="{bands}"/>')
        parts.append(_stroke("alarm", crosses))
    x, y = left, bottom + 46
    for number, (name, curve) in enumerate(zip(plot.curves, curves, strict=True)):
        ys = bottom - fractions(curve, low, high) * _PLOT_HEIGHT
        line = "".join(_polyline(xs, ys, np.isfinite(curve))) + f"M{x:.0f} {y - 4}h14"
        parts += [_stroke(_INKS[number % len(_INKS)], line), _text(x + 19, y, name)]
        x += _across([name]) + 34
    if spoilt:
        parts += [_stroke("alarm", _cross(x + 4, y - 4)), _text(x + 13, y, "NaN or Inf")]
        x += 90
    label = plot.x_label + " (values on a log scale)" * plot.logarithmic
    parts += [
        _text(left, bottom + 26, f"{plot.x[0]:,.0f}", "faint"),
        _text((left + right) / 2, bottom + 26, label, "faint", "middle"),
        _text(right, bottom + 26, f"{plot.x[-1]:,.0f}", "faint", "end"),
    ]
    return _svg(f"Plot over {plot.x_label}s", max(right + 10, x), y + 8, parts)


def _polyline(xs: Array, ys: Array, present: Array) -> Iterator[str]:
    """It breaks where a point is missing, and a point that stands alone is a dot."""
    joined = np.concatenate([[False], present, [False]]).tolist()
    for at in np.flatnonzero(present).tolist():
        dot = "" if joined[at] or joined[at + 2] else "m-1 0a1 1 0 1 0 0-.01"
        yield f"{'L' if joined[at] else 'M'}{xs[at]:.1f} {ys[at]:.1f}{dot}"


def _path(graph: PathGraph, linker: Linker) -> str:
    rows: list[tuple[str, list[str | Span]]] = []  # what is drawn in the margin, and written
    for node, label in zip(graph.nodes, graph.labels(3), strict=True):
        if node.skipped:
            rows.append(("gap", [Span(counted(node.skipped, "more op"), Style.FAINT)]))
        rows += [("operand", ["  ", operand]) for operand in node.operands]
        note = Span(f"   ← {node.note}" if node.note else "", Style.STRONG)
        rows.append(("bad" if node.health else "finite", [*label, note]))
    parts, pitch = [], 26
    for number, (kind, written) in enumerate(rows):
        y = number * pitch + 12
        if number + 1 < len(rows) and (number or kind != "operand"):
            dashes = ' stroke-dasharray="1 4"' * ("gap" in (kind, rows[number + 1][0]))
            start = y + 5 * (kind in ("bad", "finite"))
            end = y + pitch - 5 * (rows[number + 1][0] in ("bad", "finite"))
            parts.append(f'<path class="ts-stroke ts-faint"{dashes} d="M10 {start}V{end}"/>')
        if kind == "operand":
            joins = f"M27 {y}Q10 {y} 10 {y + 13}V{y + pitch - 5}"
            parts.append(_stroke("faint", joins))
            parts.append(f'<circle class="ts-stroke ts-faint" cx="31" cy="{y}" r="3.5"/>')
        elif kind != "gap":
            style = "ts-alarm" if kind == "bad" else "ts-stroke ts-faint"
            parts.append(f'<circle class="{style}" cx="10" cy="{y}" r="5"/>')
        parts.append(f'<text x="26" y="{y + 4}">{line_html(written, linker, "tspan")}</text>')
    width = _across("".join(map(plain_text, written)) for _, written in rows) + 36
    return _svg("Path", width, len(rows) * pitch, parts, role="group")


def _across(texts: Iterable[str]) -> float:
    return max(map(len, texts), default=0) * _CHARACTER


def _cross(x: float, y: float) -> str:
    return f"M{x - 3:.0f} {y - 3}l6 6m0-6l-6 6"


def _stroke(ink: str, path: str) -> str:
    return f'<path class="ts-stroke ts-{ink}" d="{path}"/>'


def _text(x: float, y: float, text: str, style: str = "", anchor: str = "") -> str:
    styled = f' class="ts-{style}"' if style else ""
    anchored = f' text-anchor="{anchor}"' if anchor else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{styled}{anchored}>{escaped(text)}</text>'


def _svg(label: str, width: float, height: float, parts: Iterable[str], role: str = "img") -> str:
    opening = f'<svg width="{width:.0f}" height="{height:.0f}" role="{role}"'
    drawing = f'{opening} aria-label="{escaped(label)}">{"".join(parts)}</svg>'
    return f'<div class="ts-wide">{drawing}</div>'
