"""The attributes of a graph's node, as a Site has them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any


class NodeAttributes(Mapping[str, str]):
    """Few are ever looked at, so `describe(node)` makes their texts only then."""

    def __init__(self, node: Any, describe: Callable[[Any], dict[str, str]]) -> None:
        self._node = node
        self._describe = describe

    @cached_property
    def _texts(self) -> dict[str, str]:
        return self._describe(self._node)

    def __getitem__(self, key: str) -> str:
        return self._texts[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)
