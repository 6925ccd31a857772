"""Calls of compiled functions: at full speed while all is finite, and op by op where it is not."""

import re
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any

import tensorflow as tf

from tensorstep.core.capture.record import LiveSite
from tensorstep.core.capture.run import Clock
from tensorstep.core.errors import describe
from tensorstep.core.model import Phase, Role
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.backends.tensorflow import op_types, private
from tensorstep.plugins.backends.tensorflow.effects import effects_of
from tensorstep.plugins.backends.tensorflow.graphs import Function, Node, read_function
from tensorstep.plugins.backends.tensorflow.guards import Guard, Original, Result
from tensorstep.plugins.backends.tensorflow.interpreter import Entry, Interpreter, Known, Unknown
from tensorstep.plugins.backends.tensorflow.node_sites import NodeSites
from tensorstep.plugins.backends.tensorflow.places import Places
from tensorstep.plugins.backends.tensorflow.plans import Plan
from tensorstep.plugins.backends.tensorflow.reporter import Reporter, form_of
from tensorstep.plugins.backends.tensorflow.values import (
    RESOURCE,
    TensorValue,
    array_of,
    stand_in_for,
)
from tensorstep.plugins.backends.tensorflow.variables import Resource, Variables

# These outlive a run: making them is slow, and seeded random ops go on with their sequence.
_FUNCTIONS: dict[bytes, Function] = {}
_GUARDS: weakref.WeakKeyDictionary[Function, dict[bool, Guard | None]] = weakref.WeakKeyDictionary()


class Functions:
    def __init__(
        self, reporter: Reporter, places: Places, sites: NodeSites, variables: Variables
    ) -> None:
        self._run = reporter.run
        self._reporter = reporter
        self._places = places
        self._sites = sites
        self._variables = variables
        self._live = Interpreter(reporter, sites, variables, self._call)
        self._replaying = Interpreter(reporter, sites, variables, lenient=True)
        self._plans: weakref.WeakKeyDictionary[Function, Plan] = weakref.WeakKeyDictionary()
        self._frame: FrameType | None = None
        self._failed: tuple[Function, Sequence[Entry], str] | None = None

    def prepare(self, name: bytes, tensors: Sequence[Any], frame: FrameType) -> Function | None:
        """All that can go wrong on our side before the call. None if it is not ours to make."""
        if name not in _FUNCTIONS:
            if (atomic := private.function_being_called(frame)) is None:
                return None
            _FUNCTIONS[name] = read_function(*private.parts_of(atomic))
            weakref.finalize(atomic, _FUNCTIONS.pop, name, None).atexit = False
        function = _FUNCTIONS[name]
        if function not in self._plans and any(map(_is_of_version_1, function.all_nodes())):
            self._run.gap("ops inside a function with TensorFlow 1 control flow were not seen")
            return None
        if function not in self._plans:
            self._plan(function, [self._entry(tensor) for tensor in tensors])
        return function

    def call(self, function: Function, tensors: Sequence[Any], frame: FrameType) -> list[Any]:
        """An outermost call."""
        self._frame, self._failed = frame, None
        try:
            outputs = self._call(function, list(map(self._entry, tensors)))
        finally:
            self._frame = None
        self._variables.judge()
        if self._places.context.phase is Phase.FORWARD and not self._places.context.in_layer:
            self._run.tick(Clock.MODEL_CALL)
        return [self._tensor(entry) for entry in outputs]

    def crashed(self, error: BaseException) -> None:
        """Look for the op that raised, with the variables as they are now."""
        if self._failed and self._failed[2] in str(error):
            function, arguments, _ = self._failed
            self._variables.believed = False
            copies = [self._copy_of(entry) for entry in arguments]
            try:
                strict = Interpreter(self._reporter, self._sites, self._variables)
                strict.run(function, self._entered(copies), {})
            except Unknown:
                pass
            except tf.errors.OpError:
                self._reporter.blame_failure(error)
                return
            self._run.gap("the ops of the compiled call that raised were not all seen")

    def _copy_of(self, entry: Entry) -> Entry:
        if isinstance(entry, Resource) and entry.variable:
            return Resource(stand_in_for(entry.read()), entry.variable)
        return entry

    def _entry(self, tensor: Any) -> Entry:
        """The record of a tensor from out of sight is made only if a replay needs it."""
        if private.dtype_number(tensor) == RESOURCE:
            return self._variables.resource(tensor)
        return TensorValue(self._reporter.record_on(tensor), tensor)  # type: ignore[arg-type]

    def _entered(self, arguments: Sequence[Entry]) -> Sequence[Entry]:
        for entry in arguments:
            if isinstance(entry, TensorValue) and entry.record is None:
                site = self._places.site("input", self._frame, Role.ENTER)
                entry.record = self._reporter.report(site, (), [entry.tensor])[0].record
        return arguments

    def _tensor(self, entry: Entry) -> Any:
        return entry.handle if isinstance(entry, Resource) else entry and entry.tensor

    def _plan(self, function: Function, arguments: Sequence[Entry]) -> Plan:
        plan = self._plans[function] = Plan(function, self._sites, self._run)
        for entry in arguments:
            if isinstance(entry, Resource):
                self._variables.introduce(entry)
        plan.prepare_to_call(arguments)
        return plan

    def _guard(
        self, plan: Plan, function: Function, arguments: Sequence[Entry]
    ) -> Guard | Original | None:
        """None if it has to run op by op."""
        if plan.drew_earlier:
            if _FUNCTIONS.get(function.name.encode()) is function and not plan.keeps_all():
                self._run.gap(
                    "a function with seeded random ops that was traced earlier was checked only"
                    " by its results, and is replayed with other random numbers"
                )
                return Original(function, _variable_dtypes(arguments))
            self._run.gap(
                "seeded random ops in a function traced earlier began their sequence anew"
            )
        if plan.op_by_op():
            return None
        guards, keep_all = _GUARDS.setdefault(function, {}), plan.keeps_all()
        if keep_all not in guards:
            dtypes = _variable_dtypes(arguments)
            try:
                guards[keep_all] = Guard(function, dtypes, keep_all=keep_all)
            except Exception as error:
                self._run.alert(f"{function.name} runs op by op ({describe(error)[:200]})")
                guards[keep_all] = None
        return guards[keep_all]

    def _call(self, function: Function, arguments: Sequence[Entry]) -> Sequence[Entry]:
        plan = self._plans.get(function) or self._plan(function, arguments)
        if plan.trains:
            self._run.tell("model_called", training=True)
        if (guard := self._guard(plan, function, arguments)) is None:
            return self._own(self._live.run(function, self._entered(arguments), {}), arguments)
        try:
            result = guard.call(list(map(self._tensor, arguments)))
        except tf.errors.OpError as error:
            self._failed = function, arguments, _gist(error.message)
            raise
        symptoms = plan.symptoms(result.health.tobytes(), arguments)
        if plan.is_quiet(symptoms):
            return self._pass_over(plan, function, arguments, result.outputs)
        harmless = bool(result.health[guard.takes_effect].all())
        skips = self._variables.skips
        outputs = self._replay(function, arguments, guard, result, harmless)
        if harmless and skips == self._variables.skips:
            plan.learn(symptoms, arguments, outputs)
        return outputs

    def _own(self, outputs: Sequence[Entry], arguments: Sequence[Entry]) -> list[Entry]:
        """A tape tells tensors apart by identity, so each output has to be a new one."""
        seen, owned = {id(self._tensor(entry)) for entry in arguments}, []
        for entry in outputs:
            if isinstance(entry, TensorValue) and (id(entry.tensor) in seen or entry.op == "Const"):
                dtype = private.dtype_number(entry.tensor)
                [tensor] = private.execute("Identity", [entry.tensor], ("T", dtype), 1)
                self._reporter.attach(tensor, entry.record)
                entry = TensorValue(entry.record, tensor)
            seen.add(id(self._tensor(entry)))
            owned.append(entry)
        return owned

    def _pass_over(
        self, plan: Plan, function: Function, arguments: Sequence[Entry], tensors: Sequence[Any]
    ) -> list[Entry]:
        """Count the ops of a healthy call, and record only its outputs."""
        inputs = [x.record for x in arguments if isinstance(x, TensorValue) and x.record]
        records = plan.pass_over(inputs, [t is not None and form_of(t, None) for t in tensors])
        outputs = [self._entry(tensor) if tensor is not None else None for tensor in tensors]
        for entry, record in zip(outputs, records, strict=True):
            if isinstance(entry, TensorValue) and record:
                self._reporter.attach(entry.tensor, record)
                entry.record = record
        if plan.prints:  # finite figures, which supersede what was printed before
            self._run.tell("displayed", "0.0")
        if effects_of(function).ends_step:
            self._variables.end_step(quiet=True)
        return outputs

    def _replay(
        self,
        function: Function,
        arguments: Sequence[Entry],
        guard: Guard | Original,
        result: Result,
        harmless: bool,
    ) -> list[Entry]:
        """What really happened has the last word: a compiler may round otherwise than a replay."""
        variables = self._variables
        replayed: Sequence[Entry] = [None] * len(result.outputs)
        variables.believed = not harmless
        try:
            stand_ins = [
                Resource(x.handle, x.variable, writable=False) if isinstance(x, Resource) else x
                for x in self._entered(arguments)
            ]
            for position, tensor in zip(guard.stand_ins, result.before, strict=True):
                stand_ins[position] = Resource(stand_in_for(tensor), arguments[position].variable)  # type: ignore[union-attr]
            replayed = self._replaying.run(function, stand_ins, _known(guard, result.kept))
        except Exception as error:
            self._run.gap(f"a compiled call could not be replayed ({describe(error)[:200]})")
        finally:
            variables.believed = True
        sites, access = self._sites.of(function), effects_of(function).access
        for position in guard.checked if not result.health.all() else ():
            resource, writer = arguments[position], access[function.arguments[position]].writer
            if isinstance(resource, Resource) and writer:
                variables.unexplained(sites[writer], resource)
        pairs = zip(function.outputs, result.outputs, replayed, strict=True)
        return [port and self._real(sites.get(port[0]), *pair) for port, *pair in pairs]

    def _real(self, site: LiveSite | None, tensor: Any, replayed: Entry) -> Entry:
        entry = self._entry(tensor)
        if not isinstance(entry, TensorValue):
            return entry
        if isinstance(replayed, TensorValue):
            array = None if replayed.tensor is tensor else array_of(tensor)
            if array is None or bool(kinds_in(array)) == bool(replayed.kinds):
                self._reporter.attach(tensor, replayed.record)
                return TensorValue(replayed.record, tensor)
        return self._reporter.report(site, (), [tensor])[0] if site else self._entered([entry])[0]


def _variable_dtypes(arguments: Sequence[Entry]) -> dict[int, int]:
    return {
        position: entry.variable.dtype
        for position, entry in enumerate(arguments)
        if isinstance(entry, Resource) and entry.variable
    }


def _known(guard: Guard | Original, tensors: Sequence[Any]) -> Known:
    known: Known = {}
    for ((*calls, node), slot), tensor in zip(guard.kept, tensors, strict=True):
        within = known
        for call in calls:
            within = within.setdefault(call, {})
        within.setdefault(node, [None] * len(node.dtypes))[slot] = tensor
    return known


def _gist(message: str) -> str:
    """The part of an error's message that TensorFlow leaves as it is."""
    return re.sub(r"{{.*?}}|\[Op:.*", "", message).strip().partition("\n")[0].strip()


def _is_of_version_1(node: Node) -> bool:
    return node.op in op_types.V1_CONTROL_FLOW or node.op in op_types.REF_VARIABLES
