"""Reports `Session.run` calls to a Run. The graph is left as it is, so it may be finalized.

    Sessions(run).run(session, fetches, feed_dict)

The Run need not have been started. Feeds are rows, and each site has its node's inputs, control
inputs, attributes and stack.
"""

from collections.abc import Sequence
from typing import Any

from tensorstep.core.capture.reporter import with_cause
from tensorstep.core.capture.run import Clock, Run
from tensorstep.plugins.backends.tensorflow import private
from tensorstep.plugins.backends.tensorflow.node_sites import NodeSites
from tensorstep.plugins.backends.tensorflow.reporter import Reporter
from tensorstep.plugins.backends.tensorflow.session_runs import Parts, SessionRun
from tensorstep.plugins.backends.tensorflow.variables import Variables

_STATE = "tensorstep_state"


class Sessions:
    def __init__(self, run: Run, parts: Parts | None = None) -> None:
        reporter = Reporter(run)
        self.latest: SessionRun | None = None
        self._run = run
        self._parts = parts or (reporter, NodeSites(run), Variables(reporter))

    def run(
        self,
        session: Any,
        fetches: Any,
        feed_dict: Any = None,
        options: Any = None,
        run_metadata: Any = None,
        *,
        through_disk: bool = False,
    ) -> Any:
        """`session.run`, reported. `through_disk` is slower, and also reports a run that fails."""

        def flat(handle: None, *arguments: Any) -> Any:
            return self.run_flat(session, *arguments, through_disk=through_disk)

        return private.run_through(session, flat, fetches, feed_dict, options, run_metadata)

    def run_flat(
        self,
        session: Any,
        targets: Sequence[Any],
        fetches: Sequence[Any],
        feeds: dict[Any, Any],
        *options: Any,
        through_disk: bool = False,
    ) -> Any:
        """The same, for lists of ops and tensors, and arrays by the `ref()` of their tensor."""
        try:
            self.latest = self.prepared(session, targets, fetches, [key.deref() for key in feeds])
        except Exception as error:
            self._run.alert(with_cause("a Session.run is not checked", error))
            return private.run_session(session, targets, fetches, feeds, *options)
        results = self.latest.run(feeds, *options, through_disk=through_disk)
        self._run.tick(Clock.MODEL_CALL)
        return results

    def prepared(
        self, session: Any, targets: Sequence[Any], fetches: Sequence[Any], fed: Sequence[Any]
    ) -> SessionRun:
        """This kind of run, with its nodes and their sites."""
        if getattr(session, _STATE, (None,))[0] is not self:
            setattr(session, _STATE, (self, {}, {}))
        _, runs, variables = getattr(session, _STATE)
        key = tuple(tuple(map(id, part)) for part in (targets, fetches, fed))
        if key not in runs:
            runs[key] = SessionRun(session, targets, fetches, fed, self._parts, variables)
        return runs[key]  # type: ignore[no-any-return]

    def crashed(self, error: BaseException) -> None:
        """Tell the run's listeners which op raised this error in the latest run."""
        if self.latest:
            self.latest.crashed(error)
