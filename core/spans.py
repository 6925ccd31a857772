"""Pieces of lines that many screens share: links to tensors, nodes and source, and statistics."""

from tensorstep.core.document import Span, Style
from tensorstep.core.grammar import quote
from tensorstep.core.model import NON_FINITE, UNCHECKED, Stats, name_kinds
from tensorstep.core.wording import format_figure


def tensor_span(name: str, execution: int | None = None) -> Span:
    return Span(name, Style.NAME, _link("pt", name, execution))


def node_span(name: str, execution: int | None = None) -> Span:
    return Span(name, Style.NAME, _link("ni", name, execution))


def line_span(file: str, line: int) -> Span:
    return Span(f"{file}:{line}", Style.NAME, f"ps -b {line} {_operand(file)}")


def kinds_text(kinds: int) -> str:
    """Some dumps tell that a tensor is not finite, but not in which way."""
    return "NaN or Inf" if kinds == NON_FINITE | UNCHECKED else name_kinds(kinds)


def non_finite_counts(stats: Stats) -> str:
    """As in `3 NaN, 1 -Inf`."""
    counts = ((stats.nan, "NaN"), (stats.pos_inf, "Inf"), (stats.neg_inf, "-Inf"))
    return ", ".join(f"{count:,} {kind}" for count, kind in counts if count)


def stats_line(stats: Stats) -> list[str | Span]:
    """What is known of a tensor's elements, in one line."""
    figures = zip(Stats._fields[4:], stats[4:], strict=True)
    parts = [f"{name} {format_figure(figure)}" for name, figure in figures if figure is not None]
    parts += [f"{stats.zero:,} zero"] if stats.zero else []
    if not (bad := non_finite_counts(stats)):
        return ["  ".join(parts)]
    return [Span(bad, Style.ALARM), f"; the rest: {'  '.join(parts)}" if parts else ""]


def _link(command: str, name: str, execution: int | None) -> str:
    return f"{command} {'' if execution is None else f'-n {execution} '}{_operand(name)}"


def _operand(word: str) -> str:
    return "-- " * word.startswith("-") + quote(word)
