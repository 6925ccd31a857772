"""The state before a call, as cheaply as it can be kept, and its restoring."""

import random
from collections.abc import Iterator
from types import CellType
from typing import Any

from tensorstep.core.capture.run import Run
from tensorstep.plugins.guard.reach import Binding, Found, Guide, Reach

_GIVEN = 64 << 20  # bytes of the arguments that are copied although no call has written them
_SMALL = 256 << 10  # and of other tensors
_UNKNOWN = 256 << 20  # and of those that are seen for the first time
_WRITTEN = 1 << 30
_MOST_NAMES = 100_000


class aside:
    """A run that is on must not take our copies and checks for the program's."""

    def __enter__(self) -> None:
        if run := Run.current:
            self._busy, run.busy = run.busy, True
        self._run = run

    def __exit__(self, *exception: object) -> None:
        if self._run:
            self._run.busy = self._busy or Run.current is not self._run


class Habits:
    """Which tensors the function writes. A data set or a frozen model is not worth copying."""

    def __init__(self) -> None:
        self.written: dict[str, bool] = {}  # by name

    def wary(self) -> "Habits":
        """These, but that any tensor may be written. One through `.data` leaves no sign."""
        habits = Habits()
        habits.written = {name: True for name, written in self.written.items() if written}
        return habits


class Snapshot:
    def __init__(self, reach: Reach, guide: Guide, habits: Habits) -> None:
        self.reach = reach
        self._guide = guide
        self._habits = habits
        self._random = [custodian.random_state() for custodian in guide.custodians]
        sources: list[Any] = [random, *reach.generators]
        self._generators = [(source, source.getstate()) for source in sources]
        self._versions = [found.custodian.version(found.tensor) for found in reach.tensors]
        self.copies: dict[int, Any] = {}  # by the id of the tensor
        self._copy()

    def changed(self) -> Iterator[Found]:
        """The tensors that may have been written since."""
        for found, version in zip(self.reach.tensors, self._versions, strict=True):
            if version is None or version != found.custodian.version(found.tensor):
                yield found

    def learn(self) -> list[Found]:
        """Note which tensors the call has written, and return them."""
        if len(self._habits.written) > _MOST_NAMES:
            self._habits.written.clear()
        changed = list(self.changed())
        for found in changed:
            self._habits.written[found.name] = True
        return changed

    def lost(self) -> list[str]:
        """The names of those that were written, and of which there is no copy."""
        return [found.name for found in self.changed() if id(found.tensor) not in self.copies]

    def restore_random(self) -> None:
        for restore in self._random:
            restore()
        for source, state in self._generators:
            source.setstate(state)

    def restore_tensors(self, *, given: bool = True, generators: bool = True) -> dict[int, Any]:
        """With the variables that held them. Returns the stand-ins for those that are gone."""
        stand_ins = {}
        for found in self.reach.tensors:
            tensor, custodian = found.tensor, found.custodian
            wanted = (given or not found.given) and (generators or not custodian.is_random(tensor))
            if wanted and id(tensor) in self.copies:
                restored = custodian.restore(tensor, self.copies[id(tensor)])
                if restored is not tensor:
                    stand_ins[id(tensor)] = restored
        for binding in self.reach.bindings:
            for key, old in _changes(binding):
                if Reach(self._guide).add([("", old)]).tensors:
                    _assign(binding, key, old)
            for key, old in _items(binding) if stand_ins else ():
                if id(old) in stand_ins:
                    _assign(binding, key, stand_ins[id(old)])
        return stand_ins

    def changed_variables(self) -> list[str]:
        names = []
        for binding in self.reach.bindings:
            if isinstance(binding.holder, dict):
                keys = (str(key) for key, _ in _changes(binding))
                names += [f"{binding.name}.{key}" if binding.name else key for key in keys]
            elif any(_changes(binding)) or _is_resized(binding):
                names.append(binding.name)
        return list(dict.fromkeys(names))

    def restore_variables(self) -> None:
        for binding in self.reach.bindings:
            holder, content = binding.holder, binding.content
            if isinstance(holder, dict):
                for key in set(holder if binding.keys is None else binding.keys) - content.keys():
                    holder.pop(key, None)
            elif _is_resized(binding):
                holder.clear()
                (holder.update if isinstance(holder, set) else holder.extend)(content)
            for key, old in _changes(binding):
                _assign(binding, key, old)

    def _copy(self) -> None:
        rooms = {"given": _GIVEN, False: _SMALL, None: _UNKNOWN, True: _WRITTEN}
        for found in self.reach.tensors:
            tensor, custodian = found.tensor, found.custodian
            if (written := self._habits.written.get(found.name)) is None:
                self._habits.written[found.name] = False
            elif not written and not custodian.is_mutable(tensor):
                continue
            room = "given" if found.given and written is False else written
            if (size := custodian.size(tensor)) <= rooms[room]:
                rooms[room] -= size
                self.copies[id(tensor)] = custodian.copy(tensor)


_ABSENT = object()


def _items(binding: Binding) -> Iterator[tuple[Any, Any]]:
    holder, content = binding.holder, binding.content
    if isinstance(holder, CellType):
        yield None, content
    elif isinstance(holder, dict):
        yield from content.items()
    elif not isinstance(holder, set) and not _is_resized(binding):
        yield from enumerate(content)


def _changes(binding: Binding) -> list[tuple[Any, Any]]:
    """The keys that are bound to something else now, with what they were bound to."""
    return [(key, old) for key, old in _items(binding) if _current(binding.holder, key) is not old]


def _current(holder: Any, key: Any) -> Any:
    if isinstance(holder, CellType):
        return holder.cell_contents
    return holder.get(key, _ABSENT) if isinstance(holder, dict) else holder[key]


def _assign(binding: Binding, key: Any, value: Any) -> None:
    if isinstance(binding.holder, CellType):
        binding.holder.cell_contents = value
    else:
        binding.holder[key] = value


def _is_resized(binding: Binding) -> bool:
    holder = binding.holder
    return not isinstance(holder, CellType | dict) and len(holder) != len(binding.content)
