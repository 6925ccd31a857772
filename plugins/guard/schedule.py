"""Decides which steps of a run are traced. In the others, sentries check the updates."""

from collections.abc import Sequence
from functools import partial

from tensorstep.core.capture.pausing import Pause
from tensorstep.core.capture.record import Record, Value
from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.capture.sentry import Sentry
from tensorstep.core.capture.watch import Listener, Watch, no_tensor
from tensorstep.core.extensions import Backend
from tensorstep.core.faults import notice
from tensorstep.core.verdict import Stop
from tensorstep.plugins.guard.importing import may_import
from tensorstep.plugins.guard.patrol import Patrol
from tensorstep.plugins.guard.rerun import command_from
from tensorstep.plugins.guard.screens import UNTRACED

_NUMPY = "numpy"  # its backend rewrites the user's code, which then neither compiles nor is quick


class Schedule(Listener):
    """`first` is the first step to trace, or None for none."""

    def __init__(self, run: Run, first: int | None, every: int) -> None:
        self.watch = Watch(no_tensor, listener=self, name="checking updates")
        self.patrol = Patrol(run, self._take_over)
        self._run = run
        self._first, self._every = first, every
        self._sentries: list[Sentry] = []
        self._trouble = ""  # why sentries cannot stand in for the tracers
        self._attended = False  # whether someone has paused the program
        self._applied: tuple[bool, bool] | None = None
        backends = run.registry.backends.values()
        self._restful = {backend.name for backend in backends if backend.sentry}
        if any(may_import(backend.module, run) for backend in backends if backend.sentry):
            self._restful.add(_NUMPY)
        self._apply()
        for backend in backends:
            if backend.sentry:
                run.imports.when_imported(backend.module, partial(self._post_sentry, backend))

    def updated(self, variables: Sequence[Value], gradients: Sequence[Record]) -> None:
        self.patrol.count_update()

    def skipped(self) -> None:
        self.patrol.count_skip()

    def step_began(self) -> None:
        if self.patrol.is_late or self._plan() == self._applied:
            return  # a trace that began within a step would mislead
        if self._sentries:
            self._sentries[0].when_free(self._apply)
        else:
            self._apply()

    def paused(self, pause: Pause) -> None:
        self._attended |= pause.finding is None

    def finish(self, error: BaseException | None) -> None:
        run, outcome, patrol = self._run, self._run.outcome, self.patrol
        for sentry in self._sentries:
            sentry.close()
        error = run.ended_by
        cut_short = self._is_patrolled() and isinstance(error, Exception | Stop)
        if cut_short and (run.untraced or outcome.verdict):
            outcome.steps = run.step + 1
        if not outcome.verdict and not isinstance(error, Stop):
            outcome.verdict = patrol.last_verdict()
        untraced = run.untraced + (cut_short and bool(outcome.verdict))
        outcome.gaps[:0] = self._gaps(untraced)
        if cut_short and isinstance(error, Exception) and (command := command_from(run, run.step)):
            notice(f"step {run.step} was not traced. To see the op that raised, run:\n{command}")

    def _gaps(self, untraced: int) -> list[str]:
        run, gaps = self._run, []
        option = (
            "--fast" if self._first is None else "--every" if self._every > 1 else "--from-step"
        )
        if untraced:
            steps = max(run.outcome.steps, untraced)
            gaps.append(f"{untraced:,} of {steps:,} steps {UNTRACED}")
        elif not run.outcome.ops or run.resting:
            unseen = "PyTorch's and NumPy's ops were not checked"
            gaps.append(f"{option} saw no update by a torch.optim optimizer, so {unseen}")
        if self._trouble:
            gaps.append(f"ops were traced in spite of {option}, since {self._trouble}")
        elif not gaps and (self._first != 0 or run.outcome.steps > 1):
            recorded = "; it chose only what is recorded" if run.settings.output else ""
            gaps.append(f"{option} spares only PyTorch's ops, so all were checked{recorded}")
        if self._first and run.step < self._first and untraced and not run.outcome.verdict:
            gaps.append(f"the program ended before step {self._first}")
        if untraced and run.outcome.ops and self._every > 1:
            gaps.append("NumPy ops were not seen")
        return gaps

    def _post_sentry(self, backend: Backend) -> None:
        assert backend.sentry
        self._sentries.append(backend.sentry(self.patrol))
        self._restful.add(_NUMPY)
        self._apply()

    def _take_over(self, trouble: str) -> None:
        """The first backward pass is over, so the program's next call of its model is step 1."""
        run = self._run
        if not self._trouble:
            self._trouble = trouble
            notice(f"tracing every op from here, since {trouble}")
        if run.clock is not Clock.OPTIMIZER:
            run.untraced += 1
            run.tick(Clock.MODEL_CALL)
        self._apply()

    def _is_patrolled(self) -> bool:
        return self._run.resting and bool(self._sentries)

    def _plan(self) -> tuple[bool, bool]:
        """Whether this step is among the chosen ones, and whether it is traced."""
        run = self._run
        since = -1 if self._first is None else run.step - self._first
        sampled = since >= 0 and not since % self._every
        return sampled, sampled or bool(self._trouble) or self._attended or run.pause_is_due

    def _apply(self) -> None:
        run = self._run
        sampled, traced = self._applied = self._plan()
        # Rewriting the user's code for each sample would cost more than the steps between.
        spared = self._restful & {_NUMPY} if self._every > 1 else set()
        run.sample(sampled or self._first is None, resting=spared if traced else self._restful)
        run.resting = not traced and _NUMPY in self._restful
