"""Debugger V2's eager ops. They have no names, and are linked by the ids of their tensors."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tensorstep.core.graph_ops import graph_op_phase, graph_op_role
from tensorstep.core.model import Phase, Role, Site
from tensorstep.plugins.tfdbg.functions import Functions, Graph
from tensorstep.plugins.tfdbg.health import Mode
from tensorstep.plugins.tfdbg.outputs import NOT_FLOATING, Outputs
from tensorstep.plugins.tfdbg.records import DEBUG_EVENT, read_events
from tensorstep.plugins.tfdbg.rows import NOT_DUMPED, Row, Stored
from tensorstep.plugins.tfdbg.stacks import Stacks
from tensorstep.plugins.tfdbg.tensors import Reading
from tensorstep.plugins.tfdbg.tfdbg_pb2 import DebugEvent

_SCOPE = "eager"
_FUNCTION = re.compile(r"__(?:inference|forward|backward)_(.*)_\d+", re.DOTALL)
_HANDLES = re.compile(r"VarHandleOp|Dataset|Anonymous|^Iterator(V2)?$|HashTable|SummaryWriter")
_COMPLEX = re.compile(r"^Complex$|FFT")
_HANDLE = Reading("resource", None, 0, absent="a resource is opaque", elements=1)


class Call(NamedTuple):
    graph: Graph
    start: float  # no later than its first op
    end: float
    arguments: Sequence[Row]
    outputs: Sequence[Row]


class EagerOps:
    """Each is named `eager/Op[_n]`, where n counts the stacks that the op was called from."""

    def __init__(self, sites: list[Site], functions: Functions, outputs: Outputs) -> None:
        self.calls: list[Call] = []
        self._sites = sites
        self._functions = functions
        self._outputs = outputs
        self._numbers: dict[tuple[str, bytes], int] = {}
        self._uses: Counter[str] = Counter()
        self._updates: list[tuple[float, Row | None]] = []  # when, and of which variable
        self._rows: list[Row] = []

    def read(self, path: str, stacks: Stacks, warnings: list[str]) -> tuple[list[Row], int]:
        """The rows, and the number of records."""
        rows: list[Row] = []
        by_id: dict[int, Row] = {}
        count, previous = 0, -math.inf
        for event, start, size in read_events(path, warnings):
            if event is None:
                continue
            execution, time, count = event.execution, event.wall_time, count + 1
            op, ids = execution.op_type, execution.output_ids[:]
            readings = self._readings(op, execution, len(ids), path)
            if (site := self._numbers.get((op, execution.location))) is None:
                site = self._add_site(execution, stacks, readings)
            inputs = [by_id.get(id) or self._enter(id, by_id) for id in execution.input_ids[:]]
            devices = execution.device_ids[:]
            for slot, reading in enumerate(readings):
                device = self._functions.devices.get(devices[slot], "") if devices[slot:] else ""
                stored = None if reading.absent else Stored(path, start, size, DEBUG_EVENT, slot)
                by_id[ids[slot]] = row = Row(site, slot, time, reading, device, stored)
                row.inputs = inputs
                rows.append(row)
            if graph := execution.graph_id:
                began, made = math.nextafter(previous, time), rows[len(rows) - len(ids) :]
                self.calls.append(Call(self._functions.graph(graph), began, time, inputs, made))
            elif self._sites[site].phase is Phase.OPTIMIZER:
                self._updates.append((time, inputs[0] if inputs else None))
            previous = time
        self._rows += rows
        return rows, count

    def finish(self) -> None:
        """The health modes leave out complex tensors as they do integers, which are finite."""
        if any(_COMPLEX.search(site.op) for site in self._sites):
            unsure = Reading(absent=NOT_FLOATING.absent)
            for row in self._rows:
                if row.reading is NOT_FLOATING:
                    row.reading = unsure

    def step_ends(self) -> list[float]:
        """The last update of each round of the optimizer; without one, each function call."""
        if not (updates := self._updates):
            return [call.end for call in self.calls]
        first = updates[0][1]
        following = [variable for _, variable in updates[1:]] + [first]
        return [time for (time, _), then in zip(updates, following, strict=True) if then is first]

    def _readings(
        self, op: str, execution: DebugEvent.Execution, count: int, path: str
    ) -> list[Reading]:
        mode, tensors = execution.mode, execution.tensors[:count]
        readings = [self._outputs.read(mode, tensor, path) for tensor in tensors]
        if missing := count - len(readings):
            if readings:
                self._outputs.warn(
                    f"{path} does not say which outputs of {op} it holds; "
                    "they are taken to be the first"
                )
            other = self._outputs.read(mode, b"", path) if mode == Mode.NO_TENSOR else NOT_DUMPED
            readings += [_HANDLE if _HANDLES.search(op) else other] * missing
        return readings

    def _enter(self, id: int, by_id: dict[int, Row]) -> Row:
        """A row for a tensor that no recorded op made, such as a constant or a NumPy array."""
        if ("", b"") not in self._numbers:
            self._numbers["", b""] = len(self._sites)
            self._sites.append(Site(f"{_SCOPE}/input", "Input", _SCOPE, Phase.INPUT, Role.ENTER))
        row = by_id[id] = Row(self._numbers["", b""], 0, 0, NOT_DUMPED, listed=False)
        return row

    def _add_site(
        self, execution: DebugEvent.Execution, stacks: Stacks, readings: list[Reading]
    ) -> int:
        op, stack = execution.op_type, stacks.at(execution.location)
        role = graph_op_role(op, readings[0].dtype if readings else "")
        graph = self._functions.graph(execution.graph_id) if execution.graph_id else None
        if graph and len(graph.results) == len(readings):
            role = Role.MOVE  # it only hands on what the ops of its graph made
        in_tape = any(frame.function == "imperative_grad" and not frame.user for frame in stack)
        phase = Phase.BACKWARD if in_tape else graph_op_phase(op)
        stem = f"{_SCOPE}/{match[1] if (match := _FUNCTION.fullmatch(op)) else op}"
        name = f"{stem}_{self._uses[stem]}" if self._uses[stem] else stem
        self._uses[stem] += 1
        number = self._numbers[op, execution.location] = len(self._sites)
        self._sites.append(Site(name, op, _SCOPE, phase, role, stack))
        return number
