"""Works out which rows each op read. A dump has only a graph and times to go by."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter, lt
from typing import Any, NamedTuple, TypeAlias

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

    def connect(self, stand_ins: Mapping[Any, Row] | None = None) -> None:
        """An edge to one of `stand_ins` leads to the row that it stands for."""
        for key, rows in self._dumps.items():
            op, inputs = self._producer(key)
            if len(rows) == 1 and self._connect_plainly(rows[0], op, inputs):
                continue
            if op in _SWITCHES:  # each execution fills one of its two outputs
                rows = self._rows_of([(*key[:2], 0), (*key[:2], 1)])
            operands = []
            for origin in [self._merged(inputs)] if op in _MERGES else map(self._origin, inputs):
                keys, computed, merged = origin
                for one in [[source] for source in keys] if computed else [keys]:
                    read = self._pair(rows, self._rows_of(one), merged)
                    operands.append(list(map(stand_ins.get, read, read)) if stand_ins else read)
            for row, sources in zip(rows, zip(*operands, strict=True), strict=False):
                row.inputs = sources if all(sources) else list(filter(None, sources))

    def _connect_plainly(self, row: Row, op: str, inputs: Sequence[Key]) -> bool:
        """Most ops of a Session.run run once, and read tensors that were dumped once."""
        if self._causal or op in _MERGES or op in _SWITCHES:
            return False
        sources: list[Row] = []
        for key in inputs:
            if len(dumped := self._dumps.get(key, ())) != 1:
                return False
            sources += dumped
        row.inputs = sources
        return True

    def _merged(self, inputs: Sequence[Key]) -> _Origin:
        origins = [self._origin(source) for source in inputs]
        keys = [key for origin in origins for key in origin.keys]
        return _Origin(keys, merged=any(origin.merged for origin in origins))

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
        earlier = map(lt, map(_position, sources), map(_position, rows))
        if len(rows) == len(sources) and not merged and (not self._causal or all(earlier)):
            return sources
        positions = [source.position for source in sources]
        tied = sources[0] if sources and not merged else None
        return [
            sources[before - 1]
            if (before := bisect_left(positions, row.position))
            else (tied if tied and row.position >= 0 and tied.time == row.time else None)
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
    placed: dict[Row, None] = {}
    for row in rows:
        for source in row.inputs:
            if source not in placed:
                _place_after_inputs(row, placed)
                break
        placed[row] = None
    for position, row in enumerate(placed, first):
        row.position = position
    return list(placed)


def _place_after_inputs(reader: Row, placed: dict[Row, None]) -> None:
    pending, waiting = [reader], set()
    while pending:
        if (row := pending[-1]) in waiting:
            if row.position < 0 and row not in placed:
                row.time, row.step = reader.time, reader.step
            placed[pending.pop()] = None
        else:
            waiting.add(row)
            # An edge that would close a cycle can only be a wrong guess.
            row.inputs = [s for s in row.inputs if s in placed or s not in waiting]
            pending += [source for source in reversed(row.inputs) if source not in placed]
