"""Reports `Session.run` calls to a Run. The graph is left as it is, so it may be finalized.

    Sessions(run).run(session, fetches, feed_dict)

The Run need not have been started. Feeds are rows, and each site has its node's inputs, control
inputs, attributes and stack.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tensorstep.core.capture.record import LiveSite, Value
from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.errors import describe
from tensorstep.core.model import Phase
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.backends.tensorflow import op_types, private
from tensorstep.plugins.backends.tensorflow.dumps import Dumps, needs_dumps
from tensorstep.plugins.backends.tensorflow.effects import effects_of
from tensorstep.plugins.backends.tensorflow.fetches import (
    Fetches,
    prepare,
    reading_of,
    variable_form,
)
from tensorstep.plugins.backends.tensorflow.graphs import Node, Port, read_session_run
from tensorstep.plugins.backends.tensorflow.interpreter import Entry, Known, Unknown
from tensorstep.plugins.backends.tensorflow.node_sites import NodeSites
from tensorstep.plugins.backends.tensorflow.plans import Plan
from tensorstep.plugins.backends.tensorflow.reporter import Reporter
from tensorstep.plugins.backends.tensorflow.session_replay import SessionReplay
from tensorstep.plugins.backends.tensorflow.values import (
    TensorValue,
    array_of,
    stand_in_for,
    tensor_of,
)
from tensorstep.plugins.backends.tensorflow.variables import Resource, Variable, Variables

Parts = tuple[Reporter, NodeSites, Variables]
UNFUSED = (
    "taking every value out of a session kept its ops unfused, which may change their rounding"
)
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
            self._run.alert(f"a Session.run is not checked ({describe(error)[:200]})")
            return private.run_session(session, targets, fetches, feeds, *options)
        results = self.latest.run(feeds, *options, through_disk=through_disk)
        self._run.tick(Clock.MODEL_CALL)
        return results

    def prepared(
        self, session: Any, targets: Sequence[Any], fetches: Sequence[Any], fed: Sequence[Any]
    ) -> "SessionRun":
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
        self._session, self._targets, self._held = session, targets, (fetches, fed)
        self.function = function = read_session_run(session.graph, targets, fetches, fed)
        self.sites: dict[Node, LiveSite] = sites.of(function)
        self._plan = Plan(function, sites, self._run)
        self._replay = SessionReplay(*parts)
        self._replay.references = variables
        self._holders = [
            n for n in function.nodes if n.op in (*op_types.REF_VARIABLES, "VarHandleOp")
        ]
        self._declare(variables)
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
        self._callables: dict[Any, Any] = {}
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
        before = self._read(taken.before)
        try:
            values = self._fetch(taken.ports, feeds, options, metadata)
        except tf.errors.OpError as error:
            self._failed = arrays, error
            raise
        after = self._read(taken.after)
        self._report(taken, arrays, values, before, after)
        return [_own(values[port]) for port in self.function.outputs]  # type: ignore[index]

    def crashed(self, error: BaseException) -> None:
        """Replay up to the op that raised, with the variables as they are now."""
        if not self._failed or self._failed[1] is not error:
            return None
        self._variables.believed = False
        try:
            known = self._known_variables(self._holders, self._read(self._holders), {})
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
            health = [_is_finite(at_hand.get(port)) for port in taken.checks]
            written = list(map(_is_finite, after.values()))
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
        known = self._known_variables(taken.stand_ins, before, after)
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
            self._run.gap(f"a Session.run could not be replayed ({describe(error)[:200]})")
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
        known, error, values = self._known_variables((), {}, {}), None, {}
        try:
            with private.merged_options(options, dumps.options) as watching:
                values = self._fetch(taken.ports, feeds, watching, metadata)
        except tf.errors.OpError as raised:
            error = raised
        outputs: list[Entry] = []
        try:
            fed = self._fed(list(feeds.values()))
            outputs = self._replay.run_dumped(self.function, fed, known, dumps.collect(values))
        except Exception as fault:
            self._run.gap(f"the dump of a Session.run could not be read ({describe(fault)[:200]})")
        if error:
            self._note_failure(error)
            raise error
        if self.function.ends_step:
            self._variables.end_step()
        self._conclude(outputs)
        return [_own(values[port]) for port in self.function.outputs]  # type: ignore[index]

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

    def _fed(self, arrays: Sequence[Any]) -> list[Entry]:
        pairs = zip(self.function.arguments, arrays, strict=True)
        report = self._reporter.report
        return [
            report(self.sites[node], (), [array], None, slot)[0] for (node, slot), array in pairs
        ]

    def _declare(self, variables: dict[str, Variable]) -> None:
        trains = any(node.origin.phase is Phase.BACKWARD for node in self.function.nodes)
        collection = self._session.graph.get_collection("trainable_variables")
        trainable = {variable.name.rpartition(":")[0] for variable in collection}
        for node in self._holders:
            variable = variables.setdefault(node.name, Variable(node.name, *variable_form(node)))
            if trains and node.name in trainable:
                variable.kind = "parameter"

    def _known_variables(
        self, stand_ins: Sequence[Node], before: dict[Node, Any], after: dict[Node, Any]
    ) -> Known:
        known: Known = {node: [array] for node, array in before.items() if array is not None}
        for node in self._holders:
            variable = self._replay.references[node.name]
            if node.op != "VarHandleOp":
                continue
            if node in stand_ins and before[node] is not None:
                known[node] = [Resource(stand_in_for(tensor_of(before[node])), variable)]
            else:
                known[node] = [Resource(None, variable, False, partial(self._now, node, after))]
        return known

    def _now(self, variable: Node, after: dict[Node, Any]) -> Any:
        return (after if variable in after else self._read([variable]))[variable]

    def _read(self, variables: Sequence[Node]) -> dict[Node, Any]:
        """None for a variable that has no value yet."""
        found: dict[Node, Any] = dict.fromkeys(variables)
        if not variables:
            return found
        key = tuple(variables)
        if key not in self._callables:
            graph = self._session.graph
            names = {node: name for node in variables if (name := reading_of(graph, node))}
            call = names and prepare(self._session, (), [*names.values()], ())
            self._callables[key] = names, call
        names, call = self._callables[key]
        with suppress(tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
            # A resource variable moves to new memory rather than change what has been read.
            pairs = zip(names, call() if names else (), strict=True)
            return found | {n: x if n.op == "VarHandleOp" else _own(x) for n, x in pairs}
        return found if len(variables) == 1 else {n: self._read([n])[n] for n in variables}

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


def _own(array: Any) -> Any:
    """Unlike `Session.run`, a prepared run gives arrays that may share a variable's memory."""
    return array.copy() if isinstance(array, np.ndarray) else array


def _is_finite(tensor: Any) -> bool:
    return tensor is None or not kinds_in(array_of(tensor))  # type: ignore[arg-type]
