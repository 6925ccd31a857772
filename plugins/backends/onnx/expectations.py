"""What a model expects as its inputs, and whether given ones fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorstep.core.wording import format_index, format_type
from tensorstep.plugins.backends.onnx import tensors

_MOST_LISTED = 12


@dataclass(frozen=True)
class Expected:
    """In `shape`, a size that is left open has a name: its own, or `INPUT:AXIS`."""

    name: str
    kind: str
    shape: tuple[int | str, ...] | None
    required: bool

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return tensors.dtype_of(self.kind)

    def __str__(self) -> str:
        if self.dtype is None:
            return f"{self.name} {self.kind}"
        shape = "" if self.shape is None else format_index(self.shape)
        return f"{self.name} {_dtype_name(self.dtype)}{shape}"

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(isinstance(a, str) or a == b for a, b in pairs)


class Expectations:
    def __init__(self, session: Any, declared: Sequence[Any]) -> None:
        """`declared` are the graph's inputs: a session does not tell a scalar from any rank."""
        types = {each.name: each.type for each in declared}
        needed = {each.name for each in session.get_inputs()}
        self.inputs: dict[str, Expected] = {}
        for each in (*session.get_inputs(), *session.get_overridable_initializers()):
            sizes = (x if x is not None else f"{each.name}:{at}" for at, x in enumerate(each.shape))
            shape = tuple(sizes) if types[each.name].tensor_type.HasField("shape") else None
            required = each.name in needed and not each.type.startswith("optional")
            self.inputs[each.name] = Expected(each.name, each.type, shape, required)

    @property
    def required(self) -> list[Expected]:
        return [each for each in self.inputs.values() if each.required]

    def complaint(self, problem: str) -> str:
        listed = list(map(str, self.required))
        if len(listed) > _MOST_LISTED:
            listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED} more"]
        return f"{problem}; the model expects {', '.join(listed) or 'no input'}"

    def misfit(self, feeds: Mapping[str, Any]) -> str | None:
        """What is wrong with these inputs, and what the model expects."""
        if unknown := [name for name in feeds if name not in self.inputs]:
            return self.complaint(f"there is no input named {unknown[0]!r}")
        if missing := [each.name for each in self.required if each.name not in feeds]:
            return self.complaint(f"the input {missing[0]} is missing")
        for name, given in feeds.items():
            expected = self.inputs[name]
            if isinstance(given, np.ndarray) and expected.dtype is not None:
                dtype = _dtype_name(given.dtype)
                if dtype != _dtype_name(expected.dtype) or not expected.fits(given.shape):
                    return self.complaint(f"the input {name} is {format_type(dtype, given.shape)}")
        return None

    def clash(self, feeds: Mapping[str, Any]) -> str | None:
        """A symbolic size that has two values. That may explain an error, but need not be one."""
        sizes: dict[str, tuple[str, int]] = {}
        for name, given in feeds.items():
            shape = given.shape if isinstance(given, np.ndarray) else ()
            for symbol, size in zip(self.inputs[name].shape or (), shape, strict=False):
                if isinstance(symbol, str):
                    first, known = sizes.setdefault(symbol, (name, size))
                    if known != size:
                        return self.complaint(f"{symbol} is {known} in {first}, {size} in {name}")
        return None


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name
