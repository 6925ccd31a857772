"""Tensor filters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorstep.core.errors import TensorstepError, describe, unknown
from tensorstep.core.model import Array, Tensor

if TYPE_CHECKING:
    from tensorstep.core.registry import Registry
    from tensorstep.core.trace.trace import Trace


@dataclass(frozen=True)
class Filter:
    """A question about one tensor.

    `screen`, if given, answers it for a whole trace from its columns. It returns two boolean
    arrays: the rows that pass, and the rows that must still be asked one by one.
    """

    name: str
    predicate: Callable[[Tensor], object]
    help: str = ""
    screen: Callable[[Trace], tuple[Array, Array]] | None = None

    def passes(self, tensor: Tensor) -> bool:
        """Raises NotRecordedError where the tensor cannot tell. An error is never 'no match'."""
        try:
            return bool(self.predicate(tensor))
        except TensorstepError:
            raise
        except Exception as error:
            message = f"filter {self.name} failed on {tensor.name}: {describe(error)}"
            raise TensorstepError(message) from error


def filter_named(registry: Registry, text: str) -> Filter:
    """The filter that a user typed."""
    if text not in registry.filters:
        raise TensorstepError(unknown("filter", text, list(registry.filters)))
    return registry.filters[text]
