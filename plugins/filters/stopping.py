"""Stops a run at the first tensor that passes a filter."""

from argparse import Namespace
from dataclasses import dataclass

from tensorstep.core.capture.record import Op, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.watch import Listener, Watch
from tensorstep.core.document import Block, Document, Source, Span, Style, Text
from tensorstep.core.errors import NotRecordedError, compile_pattern
from tensorstep.core.extensions import Result, View
from tensorstep.core.faults import notice
from tensorstep.core.filter import FilterError, filter_named
from tensorstep.core.model import Role, Site, Stats
from tensorstep.core.spans import line_span, stats_line, tensor_span
from tensorstep.core.statistics import statistics
from tensorstep.core.verdict import Place, Stop
from tensorstep.core.wording import counted, format_type


@dataclass(frozen=True)
class Match(Result):
    filter: str
    place: Place
    dtype: str
    shape: tuple[int, ...]
    stats: Stats | None
    source: str

    def document(self, view: View) -> Document:
        place = self.place
        headline = Span(f"A tensor passed {self.filter} at step {place.step}.", Style.ALARM)
        where: list[str | Span] = [tensor_span(place.tensor, place.execution)]
        where.append(f"  {format_type(self.dtype, self.shape)}  made by {place.op} ({place.phase})")
        blocks: list[Block] = [Text([headline, "", where])]
        if place.file and place.line:
            where += [" at ", line_span(place.file, place.line)]
            blocks.append(Source(place.file, [(place.line, self.source)] * bool(self.source)))
        if self.stats:
            blocks.append(Text([["  ", *stats_line(self.stats)]]))
        return Document(blocks, alarm=True)


class Stopper(Listener):
    def __init__(self, run: Run, options: Namespace) -> None:
        self._run = run
        self._filter = filter_named(run.registry, options.tensor_filter)
        excluded = options.filter_exclude_node_names
        self._excluded = compile_pattern(excluded) if excluded else None
        self._undecided = 0
        self.watch = Watch(
            self._is_asked,
            after=self._ask,
            listener=self,
            suspicious=self._filter.suspicious,
            name=f"-f {self._filter.name}",
        )

    def finish(self, error: BaseException | None) -> None:
        if self._undecided:
            tensors = counted(self._undecided, "tensor")
            self._run.gap(f"{self._filter.name} could not be answered for {tensors}")
        elif self._run.outcome.ops:
            notice(f"no tensor passed {self._filter.name}")

    def _is_asked(self, site: Site) -> bool:
        """What `empty` leaves in memory is chance, and not the program's doing."""
        is_excluded = self._excluded and self._excluded.match(site.tensor_name(0))
        return site.role is not Role.ALLOCATE and not is_excluded

    def _ask(self, op: Op) -> None:
        for value in op.outputs:
            try:
                passed = self._filter.passes(value)
            except NotRecordedError:
                self._undecided += 1
                continue
            except FilterError:
                self._run.session.failed = True  # the run goes on, but must not end as a success
                raise
            if passed:
                self._stop(op, value)
                return

    def _stop(self, op: Op, value: Value) -> None:
        run = self._run
        run.remove(self.watch)
        for seen in (*op.inputs, *op.outputs):  # so that the debugger can show them
            if seen.record.array is None and (whole := seen.whole()) is not None:
                run.window.keep(seen.record, whole)
        run.outcome.match = place = Place.of(value)
        array = value.array()
        stats = None if array is None else statistics(array)
        source = run.sources.whole().get(place.file or "", {}).get(place.line or 0, "")
        run.stop(
            Match(self._filter.name, place, value.dtype, value.shape, stats, source), Stop(), op
        )
