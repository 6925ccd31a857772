"""Reports the operators and calls of the user's code that involve arrays."""

import math
import operator
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from types import BuiltinMethodType, FrameType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from tensorstep.core.capture.record import LiveSite, Op, Preserved, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.sites import stack_key
from tensorstep.core.dtypes import name_of
from tensorstep.core.errors import describe
from tensorstep.core.model import UNCHECKED, Array, Role
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.backends.numpy.arrays import Arrays, NumpyValue, plain, root_of
from tensorstep.plugins.backends.numpy.calls import Kind, Kinds
from tensorstep.plugins.backends.numpy.loops import Loops
from tensorstep.plugins.backends.numpy.probes import Probe

NUMPY = (np.ndarray, np.number, np.bool_)
_NO_OPERANDS = (ModuleType, NoneType, list, dict, str, np.ufunc)
_WORTH_A_COPY = 1 << 16  # elements, of an operand that an op overwrites
_MOST_FINITE_SCALARS = 64  # operands from one list
_UNSEEN_PACKAGES = ("pandas", "xarray", "polars", "dask", "cupy", "jax", "jaxlib", "tensorflow")


@dataclass(slots=True)
class Pending:
    """An op that has begun. It has a site if it has operands."""

    kind: Kind
    call: partial[Any]
    site: LiveSite | None = None
    operands: Sequence[Value | float] = ()
    target: Any = None  # the array that it writes into


class Ops:
    def __init__(self, run: Run, restore: Callable[[object], None]) -> None:
        self.arrays = Arrays()
        self.loops = Loops(run)
        self.unfinished: Pending | None = None
        self._run = run
        self._restore = restore
        self._kinds = Kinds(run.sources.is_users)
        self._sites: dict[Hashable, LiveSite] = {}
        self._result_types: set[type] = set()
        self._following = False  # whether any value has been tainted

    def begin(self, probe: Probe, call: partial[Any], frame: FrameType) -> Callable[[], Any]:
        run = self._run
        if get_ident() != run.thread:
            if any(isinstance(arg, np.ndarray) for arg in call.args):
                run.gap("ops on other threads were not seen")
            return call
        probe.pending = None
        if run.busy:
            return call
        try:
            if kind := self._kinds.of(call.func):
                probe.pending = self._begin(kind, call, frame)
        except Exception as error:
            self._give_up(frame, error)
        return call

    def end(self, probe: Probe, result: Any, frame: FrameType) -> Any:
        if get_ident() != self._run.thread:
            return result
        pending, probe.pending, self.unfinished = probe.pending, None, None
        try:
            return self._end(pending, result, frame) if not self._run.busy else result
        except Exception as error:
            self._give_up(frame, error)
            return result

    def shown(self, item: Any) -> None:
        if not self._run.busy and get_ident() == self._run.thread:
            try:
                for value in self._followed_in(item):
                    self._run.tell("escaped", value)
            except Exception as error:
                self._give_up(sys._getframe(), error)

    def _begin(self, kind: Kind, call: partial[Any], frame: FrameType) -> Pending:
        run, pending = self._run, Pending(kind, call)
        arguments = _arguments(call)
        if not kind.numpy or kind.saves:
            self._hand_over(kind, arguments)
        elif kind.name == "mod" and isinstance(arguments[0], str):
            self.shown(arguments[1])
        if kind.shape_only or not _involves_arrays(arguments):
            return pending
        if kind.name in ("getitem", "setitem"):
            if not isinstance(arguments[0], np.ndarray):
                return pending
            arguments = _indexing(kind, *arguments)
            if arguments is None:
                return Pending(kind, call, operands=None)  # type: ignore[arg-type]
        pending.target = _target(kind, call)
        pending.operands = operands = list(self._operands(kind, arguments, frame))
        pending.site = site = self._site(kind, self._role(kind, call, operands), frame)
        if site.before:
            run.before(Op(site, operands))
        for index, value in enumerate(operands) if pending.target is not None else ():
            if isinstance(value, NumpyValue) and value.item is pending.target:
                copy = value.record.taint is not None or value.item.size <= _WORTH_A_COPY
                operands[index] = Preserved(value, copy=copy and site.role is Role.MAP)
        self.unfinished = pending
        return pending

    def _end(self, pending: Pending, result: Any, frame: FrameType) -> Any:
        kind, call, site, operands = pending.kind, pending.call, pending.site, pending.operands
        if operands is None:
            return result  # a view
        if pending.target is not None and site:
            index = call.args[1] if kind.name == "setitem" else None
            self._report(site, operands, [_region(pending.target, index)], written=True)
            return result
        made = self._made(result, pending)
        if not made:
            return result
        if site is None:  # its operands are of another framework, or Python's own
            operands = list(self._operands(kind, _arguments(call), frame, foreign=True))
            if isinstance(result, float) and not operands and self._is_literal(kind, call):
                return result
            site = self._site(kind, self._role(kind, call, operands), frame)
        if site.role is Role.MAP and kind.name == "astype" and made[0].dtype.kind in "iub":
            site = self._site(kind, Role.DECIDE, frame)
        route = partial(_route, call, operands) if kind.routable else None
        values = self._report(site, operands, [(item, None) for item in made], route=route)
        if type(result) is float and values[0].record.taint is not None:
            self._run.tell("escaped", values[0])
        return values[0].item if made[0] is result else result

    def _made(self, result: Any, pending: Pending) -> list[Any]:
        """The new values in a result."""
        cls = type(result)
        if cls is float:
            followed = any(isinstance(x, Value) and x.record.taint for x in pending.operands)
            is_new = self.arrays.record_of(result) is None and not any(
                result is a for a in pending.call.args
            )
            return [result] if is_new and (followed or not math.isfinite(result)) else []
        if isinstance(result, NUMPY):
            items: Sequence[Any] = [result]
        elif isinstance(result, tuple | list) and pending.kind.name not in (
            "getitem",
            "add",
            "mul",
        ):
            items = [item for item in result[:16] if isinstance(item, np.ndarray)]
        else:
            if cls not in self._result_types:
                self._result_types.add(cls)
                package = str(cls.__module__).partition(".")[0]
                if (
                    package in _UNSEEN_PACKAGES
                    and package.removesuffix("lib") not in self._run.tracers
                ):
                    self._run.gap(f"ops inside {package} were not seen")
            return []
        return [
            x for x in items if not isinstance(x, np.memmap) and self.arrays.record_of(x) is None
        ]

    def _report(
        self,
        site: LiveSite,
        operands: Sequence[Value | float],
        outputs: Sequence[tuple[Any, Any]],
        *,
        written: bool = False,
        route: Any = None,
    ) -> list[NumpyValue]:
        run, values, beneath = self._run, [], None
        inputs = [operand.record for operand in operands if isinstance(operand, Value)]
        wanted = site.after or any(record.taint is not None for record in inputs)
        for slot, (item, index) in enumerate(outputs):
            array = plain(item) if index is None else np.asarray(plain(item)[index])
            record = run.record(site, slot, inputs, (name_of(array.dtype), array.shape, "cpu"))
            record.kinds = UNCHECKED if site.role is Role.ALLOCATE else kinds_in(array)
            if isinstance(item, np.ndarray) and (item.base is not None or index is not None):
                record.layout = weakref.ref(item) if index is None else _nothing
                if (
                    written
                    and array.size < root_of(item).size
                    and (older := self.arrays.record_of(item))
                ):
                    beneath, record.inputs = older, [*inputs, older]
                    wanted = wanted or older.taint is not None
            wanted = wanted or bool(record.kinds)
            values.append(NumpyValue(record, item, index))
        if wanted:
            self._following |= any(value.record.kinds for value in values)
            run.after(Op(site, operands, values, beneath, route))
        for value in values:
            self.arrays.remember(value.item, value.record)
        return values

    def _operands(
        self, kind: Kind, arguments: Sequence[Any], frame: FrameType, *, foreign: bool = False
    ) -> Iterator[Value | float]:
        takes_numbers = kind.role in (Role.MAP, Role.MOVE, Role.DECIDE) and kind.name != "clip"
        for argument in arguments[1:] if kind.shape_only else arguments:
            if isinstance(argument, list | tuple):
                yield from self._operands_in_list(argument, frame)
            elif isinstance(argument, np.ndarray):
                yield self._value(argument, frame)
            elif isinstance(argument, np.number | float) and (
                record := self.arrays.record_of(argument)
            ):
                yield NumpyValue(record, argument)
            elif isinstance(argument, np.floating) and not math.isfinite(argument):
                yield self._value(argument, frame)
            elif isinstance(argument, np.floating | np.integer | float | int):
                if takes_numbers and (
                    kind.role is not Role.MOVE or isinstance(argument, float | np.floating)
                ):
                    yield argument  # type: ignore[misc]
            elif foreign and (value := self._run.value_of(argument)):
                yield value

    def _operands_in_list(self, items: Sequence[Any], frame: FrameType) -> Iterator[Value | float]:
        if not items or not isinstance(items[0], np.ndarray | np.number | float):
            return
        for position, item in enumerate(items):
            if isinstance(item, np.ndarray):
                yield self._value(item, frame)
            elif position < _MOST_FINITE_SCALARS or id(item) in self.arrays.followed_scalars:
                if record := self.arrays.record_of(item):
                    yield NumpyValue(record, item)
            elif not self.arrays.followed_scalars and not isinstance(items[0], np.ndarray):
                return

    def _value(self, item: Any, frame: FrameType) -> NumpyValue:
        """An array that was made out of sight enters the run here."""
        if record := self.arrays.record_of(item):
            return NumpyValue(record, item)
        return self._report(self._site(_INPUT, Role.ENTER, frame), (), [(item, None)])[0]

    def _hand_over(self, kind: Kind, arguments: Sequence[Any]) -> None:
        """Values that go to a function which is not NumPy's may be printed, saved or checked."""
        run = self._run
        if kind.compiles:
            for argument in arguments:
                self._restore(argument)
        if kind.saves:
            run.tell("saved", list(self._followed_in(arguments, depth=4)))
        elif kind.role is Role.CHECK and kind.package == "math":
            for value in self._followed_in(arguments):
                run.tell("checked", value)
        elif self._following or kind.package in ("builtins", "logging"):
            is_tensors = kind.package == "torch" and not self._following
            for value in (
                () if is_tensors else self._followed_in(arguments, own=kind.package != "builtins")
            ):
                run.tell("escaped", value)

    def _followed_in(self, item: Any, depth: int = 2, *, own: bool = False) -> Iterator[Value]:
        """The followed values in an object. With `own`, not those of other frameworks."""
        if isinstance(item, np.ndarray | np.number | float):
            if (record := self.arrays.record_of(item)) and record.taint is not None:
                yield NumpyValue(record, item)
        elif isinstance(item, list | tuple | dict):
            members = list(item.values()) if isinstance(item, dict) else item
            for member in members[-1024:] if depth else ():
                yield from self._followed_in(member, depth - 1, own=own)
        elif not own and not isinstance(item, str | int):
            if (value := self._run.value_of(item)) and value.record.taint is not None:
                yield value

    def _role(self, kind: Kind, call: partial[Any], operands: Sequence[Value | float]) -> Role:
        if kind.name in ("eq", "ne") and call.args[0] is call.args[1]:
            return Role.CHECK
        if kind.role is Role.MAP and not operands:
            return Role.ENTER  # as float("nan") does
        return kind.role or (Role.MIX if operands else Role.ENTER)

    def _is_literal(self, kind: Kind, call: partial[Any]) -> bool:
        """float("inf") is how Python spells a literal."""
        return (
            kind.name == "float" and isinstance(call.args[0], str) and "inf" in call.args[0].lower()
        )

    def _site(self, kind: Kind, role: Role, frame: FrameType) -> LiveSite:
        sites = self._run.sites
        key = stack_key(frame, sites.outermost, (kind, role))
        if (site := self._sites.get(key)) is None:
            stack, call = sites.walk(frame, None)
            site = self._sites[key] = sites.op(kind.name, role, stack, call)
        return site

    def _give_up(self, frame: FrameType, error: Exception) -> None:
        where = self._run.sources.innermost(frame)
        line = f" at {where.file}:{where.line}" if where else ""
        self._run.alert(f"a NumPy op{line} could not be checked ({describe(error)[:200]})")


_INPUT = Kind("input", Role.ENTER, "")


def _nothing() -> None:
    """Stands for a part of an array that cannot be found again."""


def _arguments(call: partial[Any]) -> Sequence[Any]:
    """The receiver of a method, and all arguments but `out`."""
    arguments = call.args
    if type(call.func) in (MethodType, BuiltinMethodType):
        owner = call.func.__self__  # type: ignore[attr-defined]
        arguments = arguments if isinstance(owner, _NO_OPERANDS) else (owner, *arguments)
    if call.keywords:
        arguments += tuple(value for name, value in call.keywords.items() if name != "out")
    return arguments


def _involves_arrays(arguments: Sequence[Any]) -> bool:
    for argument in arguments:
        if isinstance(argument, NUMPY):
            return True
        if isinstance(argument, list | tuple) and argument and isinstance(argument[0], NUMPY):
            return True
    return False


def _is_basic(index: Any) -> bool:
    keys = index if type(index) is tuple else (index,)
    return all(
        k is None or k is ... or (isinstance(k, int | np.integer | slice) and type(k) is not bool)
        for k in keys
    )


def _as_view(array: Array, index: Any) -> Array:
    keys = index if type(index) is tuple else (index,)
    return np.asarray(array)[keys if any(key is ... for key in keys) else (*keys, ...)]


def _indexing(kind: Kind, array: Array, index: Any, *value: Any) -> Sequence[Any] | None:
    """What an indexing op reads, which is no more than it picks. None if it only makes a view."""
    if not _is_basic(index):
        keys = index if type(index) is tuple else (index,)
        return (*(value or (array,)), *(key for key in keys if isinstance(key, np.ndarray)))
    if value:
        return value
    try:
        view = _as_view(array, index)
    except IndexError:
        return (array,)  # the program is about to hear of it
    return None if view.ndim else (view,)


def _region(array: Array, index: Any) -> tuple[Array, Any]:
    if index is None:
        return array, None
    return (_as_view(array, index), None) if _is_basic(index) else (array, index)


def _target(kind: Kind, call: partial[Any]) -> Array | None:
    target = call.keywords.get("out")
    if type(call.func) is np.ufunc and len(call.args) > call.func.nin:
        target = call.args[-1]
    elif kind.writes_first or (kind.name == "nan_to_num" and not call.keywords.get("copy", True)):
        target = next((a for a in _arguments(call)[:2] if not hasattr(a, "shuffle")), None)
    return target if isinstance(target, np.ndarray) else None


def _route(
    call: partial[Any], operands: Sequence[Value | float], stand_ins: Sequence[Array]
) -> Array | None:
    """Move the stand-ins as the op moved its floating-point operands."""
    swaps = {
        id(operand.item if isinstance(operand, NumpyValue) else operand): stand_in
        for operand, stand_in in zip(operands, stand_ins, strict=True)
        if not isinstance(operand, Value) or "float" in operand.dtype
    }

    def swap(argument: Any) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(map(swap, argument))
        return swaps.get(id(argument), argument)

    function, owner = call.func, getattr(call.func, "__self__", None)
    if isinstance(owner, np.ndarray):
        function = getattr(swap(owner), function.__name__)
    if call.func is operator.getitem and id(call.args[0]) not in swaps:
        return stand_ins[0]  # a single element, which was the operand
    try:
        return np.asarray(function(*map(swap, call.args), **call.keywords))
    except (TypeError, ValueError, IndexError):
        return None
