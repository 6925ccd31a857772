"""What backends share in reporting an op that has run, or one that they could not check."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from tensorstep.core.capture.record import LiveSite, Record
from tensorstep.core.capture.run import Run
from tensorstep.core.faults import explain
from tensorstep.core.model import Array, Role, Stats
from tensorstep.core.statistics import kinds_in

OpRoute = Callable[[Sequence[Array]], Array | None]  # an Op's `route`
RecordForm = tuple[str, tuple[int, ...], str]  # dtype, shape, device

_LONGEST_CAUSE = 200


class OpReporter:
    """A backend adds how its tensors get their records, and which of them the run may hold."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.iterations: tuple[int, ...] = ()  # of the loops that are being run op by op
        self._variants: dict[tuple[LiveSite, Role], LiveSite] = {}

    @contextmanager
    def in_iteration(self, number: int) -> Iterator[None]:
        outside, self.iterations = self.iterations, (*self.iterations, number)
        try:
            yield
        finally:
            self.iterations = outside

    def in_role(self, site: LiveSite, role: Role) -> LiveSite:
        """The same op, where its operands give it another role."""
        if (site, role) not in self._variants:
            self._variants[site, role] = self.run.sites.in_role(site, role)
        return self._variants[site, role]

    def check(
        self, site: LiveSite, record: Record, array: Array, known: Stats | None = None
    ) -> None:
        """Give a record its kinds, and file it if it is wanted. `known` statistics spare a look."""
        if known and not self.run.settings.values:
            record.kinds, record.stats = known.kinds, known if site.filed else None
        else:
            record.kinds = self.run.store(record, array) if site.filed else kinds_in(array)


def records_of(operands: Iterable[object]) -> list[Record]:
    """Numbers, and tensors that have not entered the run, have none."""
    return [record for operand in operands if (record := getattr(operand, "record", None))]


def is_followed(operand: object) -> bool:
    """Whether it has a record, and every op that reads it must be delivered."""
    record = getattr(operand, "record", None)
    return record is not None and record.taint is not None


def with_cause(gap: str, error: BaseException) -> str:
    """The text of a gap that a fault has left. A framework's errors can fill pages."""
    return f"{gap} ({explain(error)[:_LONGEST_CAUSE]})"


def give_up_on(run: Run, what: str, error: BaseException) -> None:
    run.alert(with_cause(f"{what} could not be checked", error))
