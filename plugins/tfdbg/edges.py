"""Works out which rows each op read. A dump has only a graph and times to go by."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from tensorstep.core.graph_ops import FORWARDING_OPS, SHAPE_OPS, graph_op_role
from tensorstep.core.model import Role
from tensorstep.plugins.tfdbg.rows import Row

Key: TypeAlias = tuple[str, str, int]  # a tensor: its device or graph, its node and its slot
Producer: TypeAlias = Callable[[Key], tuple[str, Sequence[Key]]]  # gives the op type and inputs

_MERGES = ("Merge", "RefMerge")
_SWITCHES = ("Switch", "RefSwitch")
_position = attrgetter("position")


class _Origin(NamedTuple):
    """The dumped tensors behind one that was not dumped."""

    keys: Sequence[Key]
    computed: bool = False  # they are operands of a hidden op, not alternatives
    merged: bool = False  # a Merge is hidden, so the way may lead to an earlier iteration


class Edges:
    """Sets the `inputs` of one run's rows. `dumps` has each tensor's rows, in time order.

    With `causal`, the times are known never to put an op before its inputs.
    """

    def __init__(
        self, dumps: Mapping[Key, Sequence[Row]], producer: Producer, *, causal: bool
    ) -> None:
        self._dumps = dumps
        self._producer = producer
        self._causal = causal
        self._origins: dict[Key, _Origin] = {}

    def connect(self) -> None:
        for key, rows in self._dumps.items():
            op, inputs = self._producer(key)
            if not inputs:
                continue
            if op in _SWITCHES:  # each execution fills one of its two outputs
                rows = self._rows_of([(*key[:2], 0), (*key[:2], 1)])
            origins = [self._origin(source) for source in inputs]
            if op in _MERGES:
                keys = [source for origin in origins for source in origin.keys]
                origins = [_Origin(keys, merged=any(origin.merged for origin in origins))]
            operands = []
            for origin in origins:
                for keys_of_one in [[k] for k in origin.keys] if origin.computed else [origin.keys]:
                    operands.append(self._pair(rows, self._rows_of(keys_of_one), origin.merged))
            for row, *sources in zip(rows, *operands, strict=True):
                row.inputs = [source for source in sources if source]

    def _rows_of(self, keys: Sequence[Key]) -> Sequence[Row]:
        if len(keys) == 1:
            return self._dumps[keys[0]]
        found = (self._dumps.get(key, ()) for key in dict.fromkeys(keys))
        return sorted(chain.from_iterable(found), key=_position)

    def _pair(
        self, rows: Sequence[Row], sources: Sequence[Row], merged: bool
    ) -> Sequence[Row | None]:
        """For each execution of an op, the execution of one operand that it read."""
        # Counting is surer than the times, which may tie, or come from different clocks.
        if len(rows) == len(sources) and not merged:
            pairs = zip(sources, rows, strict=True)
            if not self._causal or all(source.position < row.position for source, row in pairs):
                return sources
        positions = [source.position for source in sources]
        tied = sources[0] if sources and not merged else None
        return [
            sources[before - 1]
            if (before := bisect_left(positions, row.position))
            else (tied if tied and tied.time == row.time else None)
            for row in rows
        ]

    def _origin(self, start: Key) -> _Origin:
        if start in self._dumps:
            return _Origin((start,))
        if start not in self._origins:
            self._origins[start] = self._look_through(start)
        return self._origins[start]

    def _look_through(self, start: Key) -> _Origin:
        found: dict[Key, None] = {}
        computed = merged = False
        seen, pending = set(), [start]
        while pending:
            if (key := pending.pop()) in seen:
                continue
            seen.add(key)
            if key in self._dumps:
                found[key] = None
            elif known := self._origins.get(key):
                found.update(dict.fromkeys(known.keys))
                computed, merged = computed or known.computed, merged or known.merged
            else:
                op, inputs = self._producer(key)
                inputs = self._passing_on(key, op, inputs)
                computed |= bool(inputs) and op not in FORWARDING_OPS
                merged |= op in _MERGES
                pending += reversed(inputs)
        return _Origin(list(found), computed, merged)

    def _passing_on(self, key: Key, op: str, inputs: Sequence[Key]) -> Sequence[Key]:
        """Those inputs of a hidden op whose elements can reach its output."""
        if op in _SWITCHES:
            other_branch_ran = (*key[:2], 1 - key[2]) in self._dumps
            return () if other_branch_ran else inputs[:1]
        if op in SHAPE_OPS or graph_op_role(op) in (Role.DECIDE, Role.CHECK):
            return ()
        return inputs


def numbered(rows: Iterable[Row]) -> list[Row]:
    """The rows in time order, each with its position."""
    ordered = sorted(rows, key=attrgetter("time"))
    for position, row in enumerate(ordered):
        row.position = position
    return ordered


def inputs_first(rows: Sequence[Row], first: int = 0) -> list[Row]:
    """The rows with each input moved, or added, ahead of its first reader; numbered anew."""
    ordered: list[Row] = []
    placed: set[Row] = set()
    for row in rows:
        pending, waiting = [row], set()
        while pending:
            current = pending[-1]
            if current not in waiting and not placed.issuperset(current.inputs):
                waiting.add(current)
                # An edge that would close a cycle can only be a wrong guess.
                current.inputs = [s for s in current.inputs if s in placed or s not in waiting]
                pending += [source for source in reversed(current.inputs) if source not in placed]
            elif pending.pop() not in placed:
                if current.position < 0:
                    current.time = row.time
                current.position, current.step = first + len(ordered), row.step
                placed.add(current)
                ordered.append(current)
    return ordered
