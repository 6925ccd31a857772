"""`history`."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass

import numpy as np

from tensorstep.core.document import Document, Line, Span, Style, Text
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.model import NON_FINITE, Array
from tensorstep.core.session import Session
from tensorstep.core.slices import paired_names
from tensorstep.core.spans import tensor_span
from tensorstep.core.trace.pairing import shown_name, split_side
from tensorstep.core.trace.trace import Tensors
from tensorstep.core.wording import counted, format_figure
from tensorstep.plugins.analyzer.table import tensor_table

_HEADERS = (
    "Execution",
    "Step",
    "t (ms)",
    "Type",
    "Min",
    "Max",
    "Mean",
    "Std",
    "Zeros",
    "Non-finite",
)
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 40


@dataclass(frozen=True)
class History(Result):
    name: str
    headline: str
    executions: Tensors
    warnings: list[str]

    def document(self, view: View) -> Document:
        executions = self.executions
        lines: list[Line] = [Span(self.headline, Style.STRONG)]
        lines += [Span(warning, Style.FAINT) for warning in self.warnings]
        figures, _ = executions.figures("min", "max", "kinds")
        largest = np.maximum(-figures["min"], figures["max"])
        bad = figures["kinds"] & NON_FINITE != 0
        if len(executions) > 1 and not np.isnan(largest).all():
            lines.append(_trend(largest, bad))
        if bad.any():
            first = executions[int(bad.argmax())]
            link = tensor_span(self.name, first.execution)._replace(
                text=f"execution {first.execution}"
            )
            lines.append(
                [Span("First non-finite", Style.ALARM), " in ", link, f", step {first.step}"]
            )
        return Document([Text(lines), tensor_table(executions, _HEADERS, view)], self.name)


def history_of(session: Session, executions: Tensors, hint: str = "") -> History:
    trace, name = executions.trace, shown_name(executions[0], session.pairing)
    headline = f"{name} has {counted(len(executions), 'execution')}{hint}"
    warnings = list(trace.warnings) if executions[0].execution else []
    lacking = (trace.columns["value"] < 0) & (trace.columns["nan"] < 0)
    if trace.outcome and lacking[executions.rows].any():
        warnings.append("`tensorstep run -o FILE` records the statistics of every execution")
    return History(name, headline, executions, warnings)


def _trend(largest: Array, bad: Array) -> Line:
    """One bar for several executions shows the largest, so no spike is lost."""
    starts = np.linspace(0, len(largest), min(len(largest), _MOST_BARS), endpoint=False).astype(int)
    peaks, spoilt = np.fmax.reduceat(largest, starts), np.logical_or.reduceat(bad, starts)
    least, most = np.nanmin(largest), np.nanmax(largest)
    is_logarithmic = least > 0 and most / 100 > least
    scale = np.log if is_logarithmic else np.positive
    with np.errstate(all="ignore"):
        heights = np.nan_to_num((scale(peaks) - scale(least)) / (scale(most) - scale(least)))
    bars: list[str | Span] = [
        Span("!", Style.ALARM) if is_bad else " " if peak != peak else _BARS[round(height * 7)]
        for peak, height, is_bad in zip(peaks, heights.tolist(), spoilt, strict=True)
    ]
    limits = f" {format_figure(least)} to {format_figure(most)}" + " (log)" * bool(is_logarithmic)
    return ["Largest magnitude ", *bars, limits]


def _history(session: Session, args: Namespace) -> History:
    trace, name = split_side(args.name, session.trace, session.pairing)
    return history_of(session, trace.executions(name))


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a tensor, or a node with one output")


COMMANDS = [
    Command(
        "history", _history, "Show a tensor's statistics over steps.", (), _arguments, paired_names
    )
]
