"""What a program's variables were bound to, and how to bind them so again."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from types import CellType
from typing import Any

_ABSENT = object()


@dataclass(slots=True)
class Binding:
    """What a cell, a dictionary or a sequence held. With `keys`, only they were looked at."""

    name: str
    holder: Any
    content: Any
    keys: Collection[Any] | None = None

    def items(self) -> Iterable[tuple[Any, Any]]:
        """The keys that can still be assigned, with what they were bound to."""
        if isinstance(self.holder, CellType):
            return [(None, self.content)]
        if isinstance(self.holder, dict):
            return list(self.content.items())
        return () if isinstance(self.holder, set) or self._is_resized() else enumerate(self.content)

    def changes(self) -> list[tuple[Any, Any]]:
        """Those of the items that are bound to something else now."""
        return [(key, old) for key, old in self.items() if self._current(key) is not old]

    def changed_names(self) -> list[str]:
        if isinstance(self.holder, dict):
            return [joined(self.name, key) for key, _ in self.changes()]
        return [self.name] if self.changes() or self._is_resized() else []

    def assign(self, key: Any, value: Any) -> None:
        if isinstance(self.holder, CellType):
            self.holder.cell_contents = value
        else:
            self.holder[key] = value

    def restore(self) -> None:
        holder = self.holder
        if isinstance(holder, dict):
            for key in set(holder if self.keys is None else self.keys) - self.content.keys():
                holder.pop(key, None)
        elif self._is_resized():
            holder.clear()
            (holder.update if isinstance(holder, set) else holder.extend)(self.content)
        for key, old in self.changes():
            self.assign(key, old)

    def _current(self, key: Any) -> Any:
        if isinstance(self.holder, CellType):
            return self.holder.cell_contents
        return self.holder.get(key, _ABSENT) if isinstance(self.holder, dict) else self.holder[key]

    def _is_resized(self) -> bool:
        is_sequence = not isinstance(self.holder, CellType | dict)
        return is_sequence and len(self.holder) != len(self.content)


def joined(name: str, key: object) -> str:
    return f"{name}.{key}" if name and key != "" else f"{name}{key}"
