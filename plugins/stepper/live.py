"""Moves a live program: sets the watch at which it is to pause next, and lets it go on."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from tensorstep.core.capture.pausing import Pause
from tensorstep.core.capture.record import Op
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.watch import Listener, Watch, is_naming, keeping_values, no_tensor
from tensorstep.core.errors import NotRecordedError, TensorstepError, describe
from tensorstep.core.faults import notice
from tensorstep.core.model import Phase, Role, Site
from tensorstep.core.wording import counted
from tensorstep.plugins.stepper import goals
from tensorstep.plugins.stepper.breakpoints import Breakpoint
from tensorstep.plugins.stepper.mover import Breakpoints, Mover, Steps, reason_for
from tensorstep.plugins.stepper.position import Position, between_ops, position_of


class Live(Mover, Listener):
    def __init__(self, run: Run) -> None:
        self.watch = Watch(no_tensor, listener=self, name="stepping")
        self._run = run
        self._breakpoints = Breakpoints(run.remove)
        self._own: list[Watch] = []  # those of the move that is under way
        # One watch serves step after step, since changing the watches takes time for each site.
        self._each_op = Watch(lambda site: not is_naming(site), pause=self._has_arrived, name="")
        self._goal: goals.Goal | None = None
        self._steps: Steps | None = None
        self._steps_left = 0
        self._undecided = 0
        self._problem: str | None = None  # why the filter of `run -f` failed
        self._silenced: list[Watch] = []
        self._commanded = False  # whether the coming pause answers a command
        self._then: tuple[Site, str] | None = None  # a command that waits for this op to run
        self._reasons: list[str] = []

    @property
    def breakpoints(self) -> Breakpoints:
        """With those that plugins have added since it was last asked."""
        known = self._breakpoints
        pausing = [w for w in self._run.watches if w.pauses and w not in self._own]
        known.numbered = {n: watch for n, watch in known.numbered.items() if watch in pausing}
        for watch in pausing:
            if known.number_of(watch) is None:
                known.add(watch)
        return known

    def start(self, *, stepping: bool) -> None:
        if stepping:
            self._towards(goals.after_ops(1))
        if self._run.settings.launched and _calls_set_trace(sys.argv[0]):
            self._run.add(keeping_values())

    def position(self) -> Position:
        run, pause = self._run, self._run.paused
        if run.finished or pause is None:
            return between_ops("the program has ended" if run.finished else "running", run.step)
        if pause.op is None:
            return between_ops("paused", run.step, self._reasons, run, pause.frame)
        return position_of(pause.op, run, self._reasons)

    # Moves

    def step(self, times: int) -> None:
        self._towards(goals.after_ops(times))

    def complete_op(self, then: str | None = None) -> None:
        """Pause once an op has run, and there execute the command `then` if it is this op."""
        pause = self._run.paused
        site = pause.op.site if pause and pause.op and not pause.op.outputs else None
        self._then = (site, then) if site and then else None
        # An op may have no output, and then nothing is reported of it.
        self._go([Watch(self._each_op.tensors, pause=site is not None, pause_after=True, name="")])

    def next_line(self) -> None:
        site = self._site()
        self._towards(goals.next_line(site, self._run.step) if site else goals.after_ops(1))

    def out_of_module(self) -> None:
        if (site := self._site()) is None:
            raise TensorstepError("the program is paused between ops; `step` goes to the next one")
        frames = (tracer.module_frame() for tracer in self._run.tracers.values())
        self._towards(goals.out_of(site, self._run.step, next(filter(None, frames), None)))

    def cont(self, target: Breakpoint | None) -> None:
        self._go([target] if target else [])

    def run_steps(self, steps: Steps) -> None:
        watches = []
        if steps.unwatched:
            self._silenced = [w for w in self.breakpoints.numbered.values() if w.enabled]
            for watch in self._silenced:
                watch.enabled = False
            self._run.refresh()
        else:  # an optimizer's ops are many, and so are traced only in the step that is shown
            watches.append(Watch(_is_optimizers, keep=True, hold=True, enabled=steps.times == 1))
        if steps.filter:
            watches.append(
                Watch(
                    lambda site: site.role is not Role.ALLOCATE and steps.sites(site),
                    pause_after=self._passes,
                    suspicious=steps.filter.suspicious,
                    name=f"a tensor passed {steps.filter.name}",
                )
            )
        self._go(watches if steps.unwatched else [*watches, keeping_values()])
        self._steps, self._steps_left = steps, steps.times or -1

    def detach(self) -> None:
        self._go([])
        self._run.resume(detached=True)

    # What the run tells

    def step_ended(self) -> None:
        if self._steps is None:
            return
        self._steps_left -= 1
        if not self._steps_left:
            self._run.halt(Pause(reason="the step has ended"))
        elif self._steps_left == 1 and not self._steps.unwatched:
            self._own[0].enabled = True
            self._run.refresh()

    def paused(self, pause: Pause) -> None:
        run, steps, commanded = self._run, self._steps, self._commanded
        self._reasons = self._count_hits(pause)
        self._goal, self._steps, self._commanded = None, None, False
        for watch in self._silenced:
            watch.enabled = True
        if self._silenced:
            self._silenced = []
            run.refresh()
        self._report_undecided(steps)
        then, self._then = self._then, None
        if then and pause.op and pause.op.outputs and pause.op.site.name == then[0].name:
            run.session.opening = [then[1]]
            return
        if then:
            notice(f"{then[0].name} made no tensor, so nothing was replaced")
        if run.finished or not (commanded or self._reasons or pause.causes):
            return
        listing = [steps.listing] if steps and steps.listing and not pause.finding else []
        if run.abandon:  # the caller of ts.debug asks for the position if it wants it
            run.session.opening = listing
        elif commanded or run.session.interactive:
            run.session.opening = ["where -b", *listing]
        elif run.settings.show:  # a script's output is its commands' alone
            run.settings.show(run.session.render(self.position()))

    def finish(self, error: BaseException | None) -> None:
        run, sites = self._run, list(self._run.sites)
        self._report_undecided(self._steps)
        if run.detached or (run.signal and run.abandon):
            return
        ending = " before the program was stopped" if run.signal else ""
        last = max(run.outcome.steps - 1, 0)
        for watch in run.watches:
            if isinstance(watch, Breakpoint) and not watch.hits and watch.enabled:
                kind = "the target" if watch in self._own else "the breakpoint"
                why = watch.why_unmatched(sites, last)
                notice(f"{kind} {watch.name!r} never matched{ending}: {why}")
        if self._steps and self._steps.filter:
            notice(f"no tensor passed {self._steps.filter.name}")
        for name, tracer in run.tracers.items():
            if not tracer.can_pause and any(watch.pauses for watch in run.watches):
                notice(f"the {name} backend only observes: it cannot pause before an op")

    # Internals

    def _site(self) -> Site | None:
        pause = self._run.paused
        return pause.op.site if pause and pause.op else None

    def _towards(self, goal: goals.Goal) -> None:
        self._goal = goal
        self._go([self._each_op])

    def _go(self, watches: list[Watch]) -> None:
        run = self._run
        if watches != self._own:
            run.exchange(self._own, watches)
            self._own = watches
        self._commanded = run.paused is not None
        run.resume()

    def _has_arrived(self, op: Op) -> bool:
        return self._goal is not None and self._goal(op.site, self._run.step)

    def _passes(self, op: Op) -> bool:
        steps = self._steps
        for value in filter(steps.tensors, op.outputs) if steps else ():
            try:
                if steps and steps.filter and steps.filter.passes(value):
                    return True
            except NotRecordedError:
                self._undecided += 1
            except TensorstepError as error:  # going on would pass for "no tensor passed"
                self._problem = describe(error)
                return True
        return False

    def _count_hits(self, pause: Pause) -> list[str]:
        reasons = [pause.reason] * bool(pause.reason)
        problem, self._problem = self._problem, None
        for watch in pause.causes:
            if problem and watch in self._own:
                reasons.append(problem)
            elif watch.name or watch not in self._own:
                reasons.append(reason_for(self.breakpoints, watch))
            if isinstance(watch, Breakpoint):
                watch.hits += 1
                if watch.temporary:
                    self._run.remove(watch)
        return reasons

    def _report_undecided(self, steps: Steps | None) -> None:
        if self._undecided and steps and steps.filter:
            tensors = counted(self._undecided, "tensor")
            notice(f"{steps.filter.name} could not be answered for {tensors}")
        self._undecided = 0


def live_of(run: Run) -> Live:
    for watch in run.watches:
        if isinstance(watch.listener, Live):
            return watch.listener
    raise TensorstepError("stepping is switched off in this run")


def _calls_set_trace(script: str) -> bool:
    """Its pause is to show the values from before it, so these must be kept from the start."""
    path = Path(script)
    return path.is_file() and bool(re.search(rb"(?m)^[^#\n]*\bset_trace\(", path.read_bytes()))


def _is_optimizers(site: Site) -> bool:
    return site.phase is Phase.OPTIMIZER and site.role is not Role.ALLOCATE
