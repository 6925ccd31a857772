"""A trace made of arrays, for readers of simple formats and for tests."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorstep.core.dtypes import name_of
from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array, Frame, Phase, Site
from tensorstep.core.trace.columns import Columns, Form, edge_columns
from tensorstep.core.trace.trace import Trace


@dataclass(frozen=True)
class Entry:
    """One tensor, named `NODE` or `NODE:SLOT`. `inputs` names earlier ones.

    A value that is a function is called whenever the elements are needed, and once at first for
    their type and shape: let it return a memory map, and a large trace opens at no cost.
    """

    name: str
    value: ArrayLike | Callable[[], Array]
    _: KW_ONLY
    op: str = ""  # by default, the last part of the name
    inputs: Sequence[str] = ()
    step: int = 0
    phase: Phase = Phase.FORWARD
    stack: Sequence[Frame] = ()

    def array(self) -> Array:
        return np.asarray(self.value() if callable(self.value) else self.value)


def build_trace(tensors: Mapping[str, ArrayLike] | Iterable[Entry]) -> Trace:
    """The trace of these tensors, in this order. A name that recurs is a new execution."""
    named = tensors.items() if isinstance(tensors, Mapping) else None
    entries: list[Any] = list(tensors) if named is None else [Entry(*pair) for pair in named]
    sites: dict[str, tuple[int, Site]] = {}
    forms: dict[Form, int] = {}
    latest: dict[tuple[str, int], int] = {}
    executions: Counter[tuple[str, int]] = Counter()
    rows, edges = [], []
    for row, entry in enumerate(entries):
        node, slot = key = _node_and_slot(entry.name)
        if missing := [name for name in entry.inputs if _node_and_slot(name) not in latest]:
            raise TensorstepError(f"{entry.name} reads {missing[0]}, which does not come before it")
        edges.append([latest[_node_and_slot(name)] for name in entry.inputs])
        array = entry.array()
        site = sites.setdefault(node, (len(sites), _site(node, entry)))[0]
        form = forms.setdefault(Form(name_of(array.dtype), array.shape), len(forms))
        rows.append((site, slot, entry.step, executions[key], form, row))
        latest[key] = row
        executions[key] += 1

    def read(row: int, index: Any) -> Array:
        part = np.asarray(entries[row].array()[index]).view()
        part.flags.writeable = False
        return part

    names = ("site", "slot", "step", "execution", "form", "value")
    columns = {name: [row[at] for row in rows] for at, name in enumerate(names)}
    table = Columns.of(len(rows), columns | edge_columns(edges))
    return Trace([site for _, site in sites.values()], list(forms), table, read)


def _node_and_slot(name: str) -> tuple[str, int]:
    node, _, slot = name.rpartition(":")
    return (node, int(slot)) if node and slot.isdecimal() else (name, 0)


def _site(node: str, entry: Entry) -> Site:
    scope, _, last = node.rpartition("/")
    return Site(node, entry.op or last, scope, entry.phase, stack=tuple(entry.stack))
