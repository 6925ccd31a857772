"""One kind of `Session.run`: made with a few more fetches, and replayed where that is needed."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tensorstep.core.capture.record import LiveSite, Value
from tensorstep.core.capture.reporter import with_cause
from tensorstep.plugins.backends.tensorflow import op_types, private
from tensorstep.plugins.backends.tensorflow.dumps import Dumps, needs_dumps
from tensorstep.plugins.backends.tensorflow.effects import effects_of
from tensorstep.plugins.backends.tensorflow.fetches import (
    Fetches,
    own_copy,
    prepare,
)
from tensorstep.plugins.backends.tensorflow.graphs import Node, Port
from tensorstep.plugins.backends.tensorflow.interpreter import Entry, Unknown
from tensorstep.plugins.backends.tensorflow.node_sites import NodeSites
from tensorstep.plugins.backends.tensorflow.plans import Plan
from tensorstep.plugins.backends.tensorflow.reading import read_session_run
from tensorstep.plugins.backends.tensorflow.reporter import Reporter
from tensorstep.plugins.backends.tensorflow.session_replay import SessionReplay
from tensorstep.plugins.backends.tensorflow.session_variables import SessionVariables
from tensorstep.plugins.backends.tensorflow.values import (
    TensorValue,
    kinds_of,
)
from tensorstep.plugins.backends.tensorflow.variables import Variable, Variables

Parts = tuple[Reporter, NodeSites, Variables]
UNFUSED = (
    "taking every value out of a session kept its ops unfused, which may change their rounding"
)


class SessionRun:
    """One kind of run. `function.nodes` holds what it runs, in order, and `sites` their sites."""

    def __init__(
        self,
        session: Any,
        targets: Sequence[Any],
        fetches: Sequence[Any],
        fed: Sequence[Any],
        parts: Parts,
        variables: dict[str, Variable],
    ) -> None:
        self._reporter, sites, self._variables = parts
        self._run = self._reporter.run
        self._session, self._targets = session, targets
        self._held = fetches, fed  # it is looked up by their ids
        self.function = function = read_session_run(session.graph, targets, fetches, fed)
        self.sites: dict[Node, LiveSite] = sites.of(function)
        self._plan = Plan(function, sites, self._run)
        self._replay = SessionReplay(*parts)
        self._replay.references = variables
        self._state = SessionVariables(session, function, variables)
        self._needs_dumps = needs_dumps(function)
        self._dumps: Dumps | None = None
        self._fetches = {False: Fetches(session.graph, function, keep_all=False)}
        # The kernels of a called function have a state for each set of fetches and options.
        calls = (node for node in function.all_nodes() if node.op in op_types.CALLS)
        self._is_fixed = any(effects_of(node.functions[0]).has_own_state for node in calls)
        if self._is_fixed:
            taken = Fetches(session.graph, function, keep_all=self._plan.keeps_all())
            if not self._run.settings.launched:  # it may run unwatched too
                taken.ports = list(dict.fromkeys(filter(None, function.outputs)))
                self._needs_dumps = False
            self._fetches = dict.fromkeys((False, True), taken)
        self._callables: dict[int, Any] = {}  # by the id of their list of ports
        self._failed: tuple[list[Any], Any] | None = None

    def run(self, feeds: dict[Any, Any], options: Any, metadata: Any, *, through_disk: bool) -> Any:
        self._failed = None
        dumped = self._needs_dumps or (through_disk and not self._is_fixed)
        keep_all = dumped or self._plan.keeps_all()
        if keep_all not in self._fetches:
            self._fetches[keep_all] = Fetches(self._session.graph, self.function, keep_all=True)
        taken, arrays = self._fetches[keep_all], list(feeds.values())
        if self._plan.pauses():
            self._run.gap("a Session.run paused only once it was over")
        if self._is_fixed and not self._run.settings.launched:
            self._run.gap("a Session.run that calls seeded functions was seen only by its results")
        elif keep_all:
            self._run.gap(UNFUSED)
        if dumped:
            return self._run_dumped(taken, feeds, options, metadata)
        before = self._state.read(taken.before)
        try:
            values = self._fetch(taken.ports, feeds, options, metadata)
        except tf.errors.OpError as error:
            self._failed = arrays, error
            raise
        after = self._state.read(taken.after)
        self._report(taken, arrays, values, before, after)
        return [own_copy(values[port]) for port in self.function.outputs]  # type: ignore[index]

    def crashed(self, error: BaseException) -> None:
        """Replay up to the op that raised, with the variables as they are now."""
        if not self._failed or self._failed[1] is not error:
            return None
        self._variables.believed = False
        try:
            known = self._state.known(self._state.nodes, self._state.read(self._state.nodes), {})
            self._replay.run(self.function, self._fed(self._failed[0]), known)
        except tf.errors.OpError:
            return self._reporter.blame_failure(error)
        except Unknown:
            pass
        finally:
            self._variables.believed = True
        return self._run.gap("the ops of the Session.run that raised were not all seen")

    def _report(
        self,
        taken: Fetches,
        arrays: list[Any],
        values: dict[Port, Any],
        before: dict[Node, Any],
        after: dict[Node, Any],
    ) -> None:
        plan, function = self._plan, self.function
        if plan.trains:
            self._run.tell("model_called", training=True)
        symptoms, harmless = None, False
        if not plan.keeps_all():
            at_hand = values | dict(zip(function.arguments, arrays, strict=True))
            at_hand |= {(node, 0): array for node, array in before.items()}
            health = [not kinds_of(at_hand.get(port)) for port in taken.checks]
            written = [not kinds_of(array) for array in after.values()]
            symptoms = plan.symptoms(bytes(health + written), ())
            effects = zip(health, taken.checks.values(), strict=True)
            harmless = all(written) and all(fine for fine, counts in effects if counts)
            if any(node.functions for node in function.nodes):
                self._run.gap("in a session, loops and branches were checked only by their results")
            if plan.is_quiet(symptoms):
                plan.count()
                if effects_of(function).ends_step:
                    self._variables.end_step(quiet=True)
                return
        if taken.opaque:
            self._run.gap("ops inside a session's loops and branches with random ops were not seen")
        known = self._state.known(taken.stand_ins, before, after)
        for (node, slot), array in values.items():
            if (
                node.op != "VarHandleOp"
                and node not in before
                and (not node.functions or node in taken.opaque)
            ):
                known.setdefault(node, [None] * len(node.dtypes))[slot] = array
        skips, outputs = self._variables.skips, []
        try:
            outputs = self._replay.run(function, self._fed(arrays), known)
        except Exception as error:
            self._run.gap(with_cause("a Session.run could not be replayed", error))
        self._conclude(outputs)
        if harmless and skips == self._variables.skips:
            plan.learn(symptoms, [None] * len(arrays), outputs)

    def _run_dumped(
        self, taken: Fetches, feeds: dict[Any, Any], options: Any, metadata: Any
    ) -> Any:
        """What can be fetched is fetched too, or TensorFlow would optimise it away."""
        dumps = self._dumps = self._dumps or Dumps(self.function)
        if dumps.left_out and self._needs_dumps:
            self._run.gap("nodes with very long names were not seen inside loops and branches")
        known, error, values = self._state.known((), {}, {}), None, {}
        try:
            with private.merged_options(options, dumps.options) as watching:
                values = self._fetch(taken.ports, feeds, watching, metadata)
        except tf.errors.OpError as raised:
            error = raised
        outputs: list[Entry] = []
        try:
            fed = self._fed(feeds.values())
            outputs = self._replay.run_dumped(self.function, fed, known, dumps.collect(values))
        except Exception as fault:
            self._run.gap(with_cause("the dump of a Session.run could not be read", fault))
        if error:
            self._note_failure(error)
            raise error
        if self.function.ends_step:
            self._variables.end_step()
        self._conclude(outputs)
        return [own_copy(values[port]) for port in self.function.outputs]  # type: ignore[index]

    def _note_failure(self, error: Any) -> None:
        for node in self.function.nodes if error.op is not None else ():
            if node.name == error.op.name:
                entries = [self._replay.latest.get(port) for port in node.inputs]
                operands = [entry for entry in entries if isinstance(entry, Value)]
                self._reporter.failed(self.sites[node], operands, error.message)

    def _conclude(self, outputs: Sequence[Entry]) -> None:
        self._variables.judge()
        for value in outputs:
            if isinstance(value, TensorValue) and value.record.taint:
                self._reporter.escaped(value)

    def _fed(self, arrays: Iterable[Any]) -> Sequence[Entry]:
        return self._reporter.fed(self.function, self.sites, arrays)

    def _fetch(
        self, ports: list[Port], feeds: dict[Any, Any], options: Any, metadata: Any
    ) -> dict[Port, Any]:
        session = self._session
        if options is not None or metadata is not None or self._is_fixed:
            tensors = [session.graph.get_tensor_by_name(node.labels[slot]) for node, slot in ports]
            arrays = private.run_session(session, self._targets, tensors, feeds, options, metadata)
            return dict(zip(ports, arrays, strict=True))
        if id(ports) not in self._callables:
            fed, names = (
                [n.labels[slot] for n, slot in part] for part in (self.function.arguments, ports)
            )
            self._callables[id(ports)] = prepare(
                session, fed, names, [t.name for t in self._targets]
            )
        return dict(zip(ports, self._callables[id(ports)](*feeds.values()), strict=True))
