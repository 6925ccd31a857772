"""Breakpoints: watches that pause where a Spec applies."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from difflib import get_close_matches

from tensorstep.core.capture.record import Op, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.watch import Listener, Watch, is_naming
from tensorstep.core.errors import NotRecordedError, TensorstepError, describe
from tensorstep.core.filter import Filter
from tensorstep.core.model import Site
from tensorstep.core.project import is_same_file
from tensorstep.core.wording import counted
from tensorstep.plugins.stepper.spec import Spec


class Placed(Watch, Listener):
    """A watch on the ops of a Spec. Outside the Spec's steps it costs nothing."""

    def __init__(self, spec: str) -> None:
        self.spec = Spec(spec)
        super().__init__(self._covers, listener=self, optimizer=None, name=self.spec.text)
        self.hits = 0
        self.undecided = 0  # tensors of which the condition could not be told
        self.run: Run | None = None
        self._test: Filter | None = None
        self._armed = 0 in self.spec.steps

    @property
    def active(self) -> bool:
        return self.enabled and self._armed

    def added(self, run: Run) -> None:
        self.run, self._armed = run, run.step in self.spec.steps
        self._test = self.spec.test(run.session)
        self.suspicious = bool(self._test and self._test.suspicious)

    def step_began(self) -> None:
        if self.run and self._armed != (self.run.step in self.spec.steps):
            self._armed = not self._armed
            self.run.refresh()

    def passing(self, op: Op) -> Iterator[Value]:
        for value in filter(self.spec.wants, op.outputs):
            try:
                if self._test is None or self._test.passes(value):
                    yield value
            except NotRecordedError:
                self.undecided += 1

    def why_unmatched(self, sites: Sequence[Site], last_step: int) -> str:
        spec = self.spec
        if spec.steps.start > last_step:
            return f"the last step was {last_step}"
        if not any(map(self._covers, sites)):
            return _nearest_places(spec, sites)
        if self.undecided:
            return f"its condition could not be told of {counted(self.undecided, 'tensor')}"
        return (
            "its condition never held" if spec.condition else "its op did not run while it was set"
        )

    def _covers(self, site: Site) -> bool:
        return self.spec.matches(site, self.run.sources.statement if self.run else None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Breakpoint(Placed):
    """Pauses before each op that fits `spec`; with a condition or `after`, once it has run.

    A plugin sets one by returning it from `tensorstep_insert_watches`.
    """

    def __init__(self, spec: str, *, after: bool = False, temporary: bool = False) -> None:
        super().__init__(spec)
        self.temporary = temporary
        self.problem: str | None = None  # why the condition failed at the latest hit
        self._entry: Hashable | None = None  # by which op a region was entered,
        self._entered_in: int | None = None  # and in which step
        self._checked = 0  # records before this one do not lie outside the region
        if after or self.spec.condition:
            self.pause_after = self._passes
        else:
            self.pause = self._enters

    def added(self, run: Run) -> None:
        """A region in which the program stands has been entered already."""
        super().added(run)
        if run.paused and (op := run.paused.op) and self._armed and self._covers(op.site):
            self._entry, self._entered_in = self.spec.entry(op.site), run.step
            self._checked = run.count

    def _enters(self, op: Op) -> bool:
        if not self.spec.is_region or self.run is None:
            return True
        entry = self.spec.entry(op.site)
        inside = self._entered_in == self.run.step and self._has_stayed(self.run)
        self._checked = self.run.count
        if inside and (entry is None or entry != self._entry):
            return False
        self._entry, self._entered_in = entry, self.run.step
        return True

    def _has_stayed(self, run: Run) -> bool:
        for record in reversed(run.window):
            if record.id < self._checked:
                break
            if not is_naming(record.site) and self not in record.site.watches:  # type: ignore[attr-defined]
                return False
        return True

    def _passes(self, op: Op) -> bool:
        self.problem = None
        try:
            return any(True for _ in self.passing(op))
        except TensorstepError as error:  # pausing lets the user mend it; going on would hide it
            self.problem = describe(error)
            return True


def _nearest_places(spec: Spec, sites: Sequence[Site]) -> str:
    if not sites:
        return "no op ran"
    for kind, typed, known in (
        ("name", spec.name, {site.name for site in sites}),
        ("op", spec.op, {site.op for site in sites}),
        ("scope", spec.scope, {site.scope for site in sites} - {""}),
    ):
        if typed and not _any_fits(f"{kind}={typed}", sites):
            near = _nearest(typed, known)
            if kind == "name" and _any_fits(f"op={typed}", sites):
                near = [f"op={typed}", *near]
            return f"the nearest {kind}s are {', '.join(near)}" if near else f"no op has a {kind}"
    if spec.line:
        file, line = spec.line
        frames = {frame for site in sites for frame in site.stack}
        lines = {frame.line for frame in frames if is_same_file(frame.file, file)}
        if not lines:
            files = sorted({frame.file for frame in frames if frame.user})
            return f"no op ran in {file}; ops ran in {', '.join(_nearest(file, files))}"
        if line not in lines:
            numbers = sorted(sorted(lines, key=lambda other: abs(other - line))[:3])
            return f"the nearest lines with ops are {', '.join(f'{file}:{n}' for n in numbers)}"
    return "no op fits all of it"


def _nearest(typed: str, known: Iterable[str]) -> list[str]:
    names = sorted(known, key=lambda name: (len(name), name))
    containing = [name for name in names if typed in name]
    return list(dict.fromkeys(containing[:2] + get_close_matches(typed[:300], names, cutoff=0)))[:3]


def _any_fits(text: str, sites: Iterable[Site]) -> bool:
    try:
        return any(map(Spec(text).matches, sites))
    except TensorstepError:
        return False
