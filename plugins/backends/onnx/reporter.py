"""Reports the tensors of one call of a model to the run."""

from collections.abc import Sequence

import numpy as np

from tensorstep.core.capture.record import LiveSite, Op, Value
from tensorstep.core.capture.reporter import OpReporter, OpRoute
from tensorstep.core.capture.run import Run
from tensorstep.core.model import Role
from tensorstep.plugins.backends.onnx.values import Datum, Edits, kinds_within, revive


class Reporter(OpReporter):
    """Once the user has detached it reports nothing, so that the call can still be completed."""

    def __init__(self, run: Run, edits: Edits) -> None:
        super().__init__(run)
        self._edits = edits

    def announce(self, site: LiveSite, operands: Sequence[Datum]) -> None:
        if site.before and not self.run.busy:
            self.run.before(Op(site, operands))

    def begin_without_first_slot(self, site: LiveSite) -> None:
        """The run counts an execution at slot 0, and this node leaves that output out."""
        if not self.run.busy:
            site.executions[0] += 1
            self.run.outcome.ops += 1

    def report(
        self,
        site: LiveSite,
        sources: Sequence[Datum],
        outputs: dict[int, Datum],
        read: Sequence[Value] | None = None,
    ) -> None:
        """Record and check outputs, by slot, and deliver their op if anyone wants it.

        `read` are the sources whose elements the op has read, if that is not all of them.
        """
        if self.record(site, sources, outputs):
            self.deliver(site, sources if read is None else read, outputs)

    def record(self, site: LiveSite, sources: Sequence[Datum], outputs: dict[int, Datum]) -> bool:
        """The first half of `report`. True if the op must be delivered."""
        run, keeper, wanted = self.run, self.run.window.values, site.watched
        if run.busy:
            return False
        inputs = []
        for source in sources:
            inputs.append(source.record)
            wanted = wanted or source.record.taint is not None
        for slot, datum in outputs.items():
            record = datum.record = run.record(site, slot, inputs, datum.form())
            datum.edits, datum.loops = self._edits, self.iterations
            if not isinstance(array := datum.item, np.ndarray):
                record.kinds = kinds_within(datum.item)
            else:
                self.check(site, record, array, datum.summary)
                datum.summary = record.stats or datum.summary
                if keeper.on and site.role is not Role.VARIABLE:
                    keeper.hold(record, datum, array.nbytes, revive)
            wanted = wanted or record.kinds != 0
        return wanted

    def deliver(
        self,
        site: LiveSite,
        operands: Sequence[Value | float],
        outputs: dict[int, Datum],
        route: OpRoute | None = None,
    ) -> None:
        self.run.after(Op(site, operands, list(outputs.values()), route=route), stored=True)
