"""Reports the operators and calls of the user's code that involve arrays."""

import math
import sys
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem
from threading import get_ident
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import Any

import numpy as np

from tensorstep.core.capture.record import LiveSite, Op, Preserved, Record, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.sites import stack_key
from tensorstep.core.dtypes import name_of
from tensorstep.core.errors import describe
from tensorstep.core.model import UNCHECKED, Role
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.backends.numpy.arguments import (
    Call,
    arguments_of,
    involves_arrays,
    is_plain_computation,
    read_by_indexing,
    route,
    target_of,
    with_swapped,
    written_by,
)
from tensorstep.plugins.backends.numpy.arrays import NUMPY, Arrays, NumpyValue, plain, root_of
from tensorstep.plugins.backends.numpy.calls import Kind, Kinds
from tensorstep.plugins.backends.numpy.leaving import Leaving
from tensorstep.plugins.backends.numpy.loading import Instrumenter
from tensorstep.plugins.backends.numpy.loops import Loops
from tensorstep.plugins.backends.numpy.probes import Probe, inert
from tensorstep.plugins.backends.numpy.threads import ThreadCount

_INPUT = Kind("input", Role.ENTER, "")
_FLOAT64 = ("float64", (), "cpu")
_NUMBERS = (float, int, np.floating, np.integer)
_WORTH_A_COPY = 1 << 16  # elements, of an operand that an op overwrites
_MOST_FINITE_SCALARS = 64  # operands from one list
_UNSEEN_PACKAGES = ("pandas", "xarray", "polars", "dask", "cupy", "jaxlib", "tensorflow")


@dataclass(slots=True)
class Pending:
    """A call that has begun. It has a site if arrays are among its arguments."""

    kind: Kind
    call: Call
    site: LiveSite | None = None
    operands: Sequence[Value | float] = ()
    target: Any = None  # the array that it writes into
    inputs: list[Record] | None = None  # in place of the operands, for a routine op


class Ops:
    def __init__(self, run: Run, instrumenter: Instrumenter) -> None:
        self.arrays = Arrays()
        self.loops = Loops(run)
        self.threads = ThreadCount()
        self.unfinished: Pending | None = None
        self._run = run
        self._instrumenter = instrumenter
        self._leaving = Leaving(run, self.arrays)
        self._kinds = Kinds(run.sources.is_users)
        self._sites: dict[Hashable, LiveSite] = {}
        self._begun: dict[Probe, int] = {}  # and not ended, with the id of its frame
        self._result_types: set[type] = set()

    def begin(self, probe: Probe, call: Call, frame: FrameType) -> Call:
        """Returns the call to make, which differs only where an operand has been replaced."""
        run = self._run
        if get_ident() != run.thread:
            if involves_arrays(call.args):
                run.other_thread_ran()
            return call
        probe.pending = None
        try:
            kind = None if run.busy else self._kinds.of(call.func)
            pending = kind and (self._routine(kind, call, frame) or self._begin(kind, call, frame))
            if pending:
                probe.pending, self._begun[probe] = pending, id(frame)
                return pending.call
        except Exception as error:
            self._give_up(frame, error)
        return call

    def end(self, probe: Probe, result: Any, frame: FrameType) -> Any:
        if get_ident() != self._run.thread:
            return result
        pending, probe.pending, self.unfinished = probe.pending, None, None
        self._begun.pop(probe, None)
        try:
            return result if self._run.busy else self._end(pending, result, frame)
        except Exception as error:
            self._give_up(frame, error)
            return result

    def abandon(self, traceback: TracebackType | None) -> None:
        """The program has caught an error. The calls that it ended must not keep their operands."""
        if self._begun and get_ident() == self._run.thread:
            unwound = {id(frame) for frame, _ in walk_tb(traceback)}
            for probe in [probe for probe, frame in self._begun.items() if frame in unwound]:
                del self._begun[probe]
                probe.pending = self.unfinished = None

    def shown(self, item: Any) -> None:
        if not self._run.busy and get_ident() == self._run.thread:
            try:
                self._leaving.shown(item)
            except Exception as error:
                self._give_up(sys._getframe(), error)

    def operands_of(self, pending: Pending, frame: FrameType) -> Sequence[Value | float]:
        """Those of a routine op are looked up only when it turns out not to be one."""
        if pending.inputs is None:
            return pending.operands
        kind, arguments = pending.kind, pending.call.args
        read = read_by_indexing(*arguments) if kind.role is Role.MOVE else arguments
        return list(self._operands(kind, read or (), frame))

    def _routine(self, kind: Kind, call: Call, frame: FrameType) -> Pending | None:
        """Most ops compute on finite arrays while nobody looks on. They need only a record."""
        if not kind.role or not is_plain_computation(kind, call):
            return None
        inputs, record_of = [], self.arrays.record_of
        for item in call.args[:1] if call.func is getitem else call.args:
            cls = type(item)
            if cls is np.ndarray or cls is np.float64:
                if (record := record_of(item)) is None or record.taint is not None:
                    return None
                inputs.append(record)
            elif cls is not int and (cls is not float or item - item != 0 or record_of(item)):
                return None
        if not inputs or (site := self._site(kind, kind.role, frame)).before or site.after:
            return None
        self.unfinished = Pending(kind, call, site, inputs=inputs)
        return self.unfinished

    def _begin(self, kind: Kind, call: Call, frame: FrameType) -> Pending | None:
        arguments = arguments_of(call)
        if kind.compiles:
            for argument in arguments:
                self._instrumenter.restore(argument)
        elif call.keywords.get("strict") and (kind.package, kind.name) == ("torch", "export"):
            self._instrumenter.restore_all()  # it reads the bytecode of all that the model calls
            self._run.gap("NumPy ops in functions were not seen after a strict export")
        if kind.package == "unittest":  # an assertion is no op, but a check
            self._leaving.checked(arguments, foreign=True)
            return None
        if not kind.numpy or kind.saves:
            self._leaving.handed_to(kind, arguments)
        elif kind.name == "mod" and isinstance(arguments[0], str):
            self._leaving.shown(arguments[1])
            return None
        elif kind.role is Role.CHECK or (kind.role is Role.DECIDE and type(arguments[0]) is float):
            self._leaving.checked(arguments)
        if kind.name in ("getitem", "setitem"):
            read = read_by_indexing(*arguments) if isinstance(arguments[0], np.ndarray) else None
            if read is None:
                return None
            arguments = read
        elif kind.shape_only or not involves_arrays(arguments):
            if not kind.creates(call.args, call.keywords):
                return Pending(kind, call)
            operands = list(self._operands(kind, arguments, frame, foreign=True))
            site = self._site(kind, _role(kind, call, operands), frame)
            if site.before:
                self._run.before(Op(site, operands))
            return Pending(kind, call, site, operands)
        operands = list(self._operands(kind, arguments, frame))
        site = self._site(kind, _role(kind, call, operands), frame)
        if site.before:
            call = self._announce(call, Op(site, operands))
        if (target := target_of(kind, call)) is not None:
            operands = [_set_aside(x, site) if _is(x, target) else x for x in operands]
        self.unfinished = Pending(kind, call, site, operands, target)
        return self.unfinished

    def _announce(self, call: Call, op: Op) -> Call:
        """A scalar cannot be written into, so one that was replaced needs another call."""
        items = [(value, value.item) for value in op.operands if isinstance(value, NumpyValue)]
        self._run.before(op)
        swaps = {id(item): value.item for value, item in items if value.item is not item}
        return with_swapped(call, swaps) if swaps else call

    def _end(self, pending: Pending, result: Any, frame: FrameType) -> Any:
        kind, call, site = pending.kind, pending.call, pending.site
        if site and pending.inputs is not None and (form := _form_if_finite(result)):
            self.arrays.remember(result, self._run.record(site, 0, pending.inputs, form))
            return result
        operands = self.operands_of(pending, frame)
        if site and pending.target is not None:
            self._report(site, operands, [written_by(kind, call, pending.target)], written=True)
            return result
        if not (made := self._made(result, pending)):
            return result
        if site is None:  # its operands are of another framework, or Python's own
            operands = list(self._operands(kind, arguments_of(call), frame, foreign=True))
            if type(result) is float and _is_literal(kind, call, operands):
                return result
            site = self._site(kind, _role(kind, call, operands), frame)
        if not kind.numpy:  # another backend may have made these arrays, and be following them
            operands = [*operands, *filter(None, map(self._run.value_of, made))]
        if kind.name == "astype" and made[0].dtype.kind in "iub":
            site = self._site(kind, Role.DECIDE, frame)
        moves = partial(route, call, operands) if kind.routable else None
        values = self._report(site, operands, [(item, None) for item in made], moves=moves)
        if type(result) is float and values[0].record.taint is not None:
            self._run.tell("escaped", values[0])
        return values[0].item if made[0] is result else result

    def _made(self, result: Any, pending: Pending) -> list[Any]:
        """The new values in a result. A Python float counts only if it is worth following."""
        cls, record_of = type(result), self.arrays.record_of
        items: Sequence[Any] = ()
        if cls is float:
            followed = any(isinstance(x, Value) and x.record.taint for x in pending.operands)
            given = any(result is argument for argument in pending.call.args)
            items = [result] if (followed or not math.isfinite(result)) and not given else ()
        elif isinstance(result, NUMPY):
            items = [result]
        elif isinstance(result, tuple | list) and pending.kind.package != "_operator":
            items = [item for item in result[:16] if isinstance(item, np.ndarray)]
        elif cls not in self._result_types:
            self._result_types.add(cls)
            if self._run.value_of(result):
                inert.add(cls)
            package = str(cls.__module__).partition(".")[0]
            if package in _UNSEEN_PACKAGES and package.removesuffix("lib") not in self._run.tracers:
                self._run.gap(f"ops inside {package.removesuffix('lib')} were not seen")
        # Checking a memmap would read its whole file; its parts are checked as they are used.
        return [item for item in items if type(item) is not np.memmap and record_of(item) is None]

    def _report(
        self,
        site: LiveSite,
        operands: Sequence[Value | float],
        outputs: Sequence[tuple[Any, Any]],
        *,
        written: bool = False,
        moves: Any = None,
    ) -> list[NumpyValue]:
        run, values, beneath = self._run, [], None
        inputs = [operand.record for operand in operands if isinstance(operand, Value)]
        wanted, keeper = site.filed or site.watched, run.window.values
        for slot, (item, index) in enumerate(outputs):
            if type(item) is np.float64 and math.isfinite(item):  # as in a loop over elements
                values.append(NumpyValue(run.record(site, slot, inputs, _FLOAT64), item))
                continue
            array = plain(item) if index is None else np.asarray(plain(item)[index])
            record = run.record(site, slot, inputs, (name_of(array.dtype), array.shape, "cpu"))
            record.kinds = UNCHECKED if site.role is Role.ALLOCATE else kinds_in(array)
            if keeper.on and site.after:
                keeper.copy(record, array)
            if isinstance(item, np.ndarray) and (item.base is not None or index is not None):
                record.layout = weakref.ref(item) if index is None else type(None)
                if written and array.size < root_of(item).size:
                    beneath = self.arrays.record_of(item)
                    record.inputs = inputs = [*inputs, beneath] if beneath else inputs
            if record.kinds:
                wanted = True
            values.append(NumpyValue(record, item, index))
        if wanted or any(source.taint is not None for source in inputs):
            run.after(Op(site, operands, values, beneath, moves))
            self.arrays.following |= any(v.record.taint is not None for v in values)
        for value in values:
            self.arrays.remember(value.item, value.record)
        return values

    def _operands(
        self, kind: Kind, arguments: Sequence[Any], frame: FrameType, *, foreign: bool = False
    ) -> Iterator[Value | float]:
        for argument in arguments[1:] if kind.shape_only else arguments:
            if isinstance(argument, np.ndarray):
                yield self._value(argument, frame)
            elif type(argument) in (list, tuple):
                yield from self._operands_in_list(argument, frame)
            elif type(argument) is not int and (record := self.arrays.record_of(argument)):
                yield NumpyValue(record, argument)
            elif isinstance(argument, np.floating) and not math.isfinite(argument):
                yield self._value(argument, frame)
            elif isinstance(argument, _NUMBERS):
                if kind.computes_with(argument):
                    yield argument  # type: ignore[misc]
            elif foreign and (value := self._run.value_of(argument)):
                yield value

    def _operands_in_list(self, items: Sequence[Any], frame: FrameType) -> Iterator[Value]:
        if not items or not isinstance(items[0], np.ndarray | np.number | float):
            return
        followed = self.arrays.followed_scalars
        brief = not followed and not isinstance(items[0], np.ndarray)
        for position, item in enumerate(items[:_MOST_FINITE_SCALARS] if brief else items):
            if isinstance(item, np.ndarray):
                yield self._value(item, frame)
            elif position < _MOST_FINITE_SCALARS or id(item) in followed:
                record = self.arrays.record_of(item)
                yield from [NumpyValue(record, item)] if record else ()

    def _value(self, item: Any, frame: FrameType) -> NumpyValue:
        """An array that was made out of sight enters the run here."""
        if record := self.arrays.record_of(item):
            return NumpyValue(record, item)
        return self._report(self._site(_INPUT, Role.ENTER, frame), (), [(item, None)])[0]

    def _site(self, kind: Kind, role: Role, frame: FrameType) -> LiveSite:
        sites = self._run.sites
        key = stack_key(frame, sites.outermost, (kind, role))
        if (site := self._sites.get(key)) is None:
            site = self._sites[key] = sites.op(kind.name, role, *sites.walk(frame, None))
        return site

    def _give_up(self, frame: FrameType, error: Exception) -> None:
        where = self._run.sources.innermost(frame)
        line = f" at {where.file}:{where.line}" if where else ""
        self._run.alert(f"a NumPy op{line} could not be checked ({describe(error)[:200]})")


def _form_if_finite(result: Any) -> tuple[str, tuple[int, ...], str] | None:
    if type(result) is np.float64:
        return _FLOAT64 if math.isfinite(result) else None
    if type(result) is np.ndarray and result.base is None and not kinds_in(result):
        return name_of(result.dtype), result.shape, "cpu"
    return None


def _role(kind: Kind, call: Call, operands: Sequence[Value | float]) -> Role:
    if kind.name in ("eq", "ne") and call.args[0] is call.args[1]:
        return Role.CHECK
    if kind.role is Role.MAP and not operands:
        return Role.ENTER  # as float("nan") does
    return kind.role or (Role.MIX if operands else Role.ENTER)


def _is_literal(kind: Kind, call: Call, operands: Sequence[Value | float]) -> bool:
    """Whether a non-finite Python float is only spelt out, as by `-np.inf` or `float("inf")`."""
    if any(isinstance(operand, Value) for operand in operands):
        return False
    if kind.name == "float" and isinstance(call.args[0], str):
        return "inf" in call.args[0].lower()
    return any(isinstance(x, float) and not math.isfinite(x) for x in call.args)


def _is(operand: Value | float, target: Any) -> bool:
    return isinstance(operand, NumpyValue) and operand.item is target


def _set_aside(operand: Any, site: LiveSite) -> Value:
    worth_it = operand.record.taint is not None or operand.item.size <= _WORTH_A_COPY
    return Preserved(operand, copy=worth_it and site.role is Role.MAP)
