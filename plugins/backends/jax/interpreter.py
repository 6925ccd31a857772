"""Runs a body op by op and reports each: for real, or as a replay of a call that is over."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorstep.core.capture.record import LiveSite, Op, Value
from tensorstep.core.model import NAN, Array, Phase, Role
from tensorstep.plugins.backends.jax import copies, primitives, private
from tensorstep.plugins.backends.jax.bodies import FILL, Body, Node
from tensorstep.plugins.backends.jax.copies import Known
from tensorstep.plugins.backends.jax.places import Places
from tensorstep.plugins.backends.jax.reporter import (
    Entry,
    Reporter,
    is_followed,
    operands_of,
    tensor_of,
)
from tensorstep.plugins.backends.jax.training import Training
from tensorstep.plugins.backends.jax.values import (
    JaxValue,
    PastValue,
    array_of,
    is_on_host,
    kinds_of,
)

_MOST_STACKED = 8  # followed iterations that a stacked output names as its operands
_LEAP = 256  # iterations that a replay passes over at once

Caller = Callable[[Body, Sequence[Entry], bool], Sequence[Entry]]


class Interpreter:
    """`call` gets the bodies of loops and branches, which may not need a close look."""

    def __init__(
        self, reporter: Reporter, places: Places, training: Training, call: Caller
    ) -> None:
        self.replacements = 0
        self._runs = 0
        self._run = reporter.run
        self._reporter = reporter
        self._places = places
        self._training = training
        self._call = call

    def constants(self, body: Body) -> dict[int, Entry]:
        """The arrays that a function closes over enter the run once."""
        if (found := body.memo.get("constants")) is None:
            found = body.memo["constants"] = {}
            readers = {x: node for node in reversed(body.nodes) for x in node.inputs}
            for register, content in body.constants.items():
                reader = readers.get(register)
                site = reader and partial(self.input_site, reader, register)
                found[register] = self._reporter.entry(content, site) if site else content
        return found

    def input_site(self, reader: Node, which: int) -> LiveSite:
        return self._places.site("input", Role.ENTER, reader.context, which)

    def run(
        self, body: Body, arguments: Sequence[Entry], known: Known | None, *, inside: bool = False
    ) -> list[Entry]:
        """Without `known` it runs for real. `inside` a shard_map, loops are single ops."""
        self._runs += 1
        registers = self.constants(body) | dict(zip(body.arguments, arguments, strict=True))
        last_readers = {register: node for node in body.nodes for register in node.inputs}
        for register in body.results:
            last_readers.pop(register, None)
        for node in body.nodes:
            entries = [registers[register] for register in node.inputs]
            given = None
            if node.name == FILL:
                entries = [x for x in entries if isinstance(x, Value) and x.kinds & NAN]
                given = [body.constants[node.outputs[0]]]
            elif known is not None and all(register in known for register in node.outputs):
                given = [known[register] for register in node.outputs]
            outputs: Sequence[Entry]
            if known and node in known:
                outputs = self._on_devices(node, entries, known[node], given or ())
            elif node.bodies and not inside and node.name != "shard_map":
                outputs = self._control_flow(node, entries, given, live=known is None)
            else:
                eqn = node.eqn if known is None else node.silent
                outputs = self.step(node, entries, given, partial(private.rebind, eqn))
            registers.update(zip(node.outputs, outputs, strict=True))
            for register in node.inputs:
                if last_readers.get(register) is node:
                    registers.pop(register, None)
        return [registers[register] for register in body.results]

    def step(
        self,
        node: Node,
        entries: Sequence[Entry],
        given: Sequence[Any] | None,
        execute: Callable[[Sequence[Any]], Sequence[Any]],
    ) -> list[JaxValue]:
        """Run one node, unless its outputs are given, and report it."""
        self._training.before(node, entries)
        if given is None:
            if node.site.before:
                self._run.before(Op(node.site, operands_of(entries)))
            given = execute(list(map(tensor_of, entries)))
        if node.bodies:
            self._run.gap(f"ops inside {node.site.name} were not seen")
        if node.name in primitives.PAIRWISE:
            return self._gathered(node, [[entry] for entry in entries], given)
        site, route = node.site, None
        if any(map(is_followed, entries)):
            site = self._carrier(node, entries)
            if node.role is Role.MOVE and node.eqn and len(given) == 1 and not node.bodies:
                route = partial(_route, node.eqn, list(map(tensor_of, entries)))
        values = self._reporter.report(site, entries, given, route=route)
        self._training.after(node, entries, values)
        if site.watched or site.before:
            self._note_replacements([*entries, *values])
        return values

    def _note_replacements(self, entries: Sequence[Entry]) -> None:
        self.replacements += any(
            isinstance(x, Value) and x.record.layout is not None for x in entries
        )

    def _carrier(self, node: Node, entries: Sequence[Entry]) -> LiveSite:
        """A derivative that is computed early only carries a NaN: the loss is not known yet."""
        site = node.site
        values = [entry for entry in entries if isinstance(entry, Value) and entry.kinds & NAN]
        if node.is_derivative and any(x.site.phase is not Phase.BACKWARD for x in values):
            twin = LiveSite(site.name, site.op, site.scope, Phase.FORWARD, site.role, site.stack)
            return self._run.sites.intern(twin)
        return site

    def _gathered(
        self, node: Node, sources: Sequence[Sequence[Entry]], tensors: Sequence[Any]
    ) -> list[JaxValue]:
        """Report the outputs of a node that only hands values on, each from its own sources."""
        values = []
        for slot, (entries, tensor) in enumerate(zip(sources, tensors, strict=True)):
            values += (made := self._reporter.report(node.site, entries, [tensor], slot))
            self._training.after(node, entries, made)
        self._note_replacements(values)
        return values

    def _on_devices(
        self, node: Node, entries: Sequence[Entry], known: Known, given: Sequence[Any]
    ) -> list[JaxValue]:
        [body] = node.bodies
        pairs = enumerate(zip(entries, body.arguments, strict=True))
        shards = [self._piece(node, x, known[register], number) for number, (x, register) in pairs]
        results = self.run(body, shards, known, inside=True)
        return self._gathered(node, [[result] for result in results], given)

    def _control_flow(
        self, node: Node, entries: Sequence[Entry], given: Sequence[Any] | None, *, live: bool
    ) -> list[JaxValue]:
        if live and node.site.before:
            self._run.before(Op(node.site, operands_of(entries)))
            self._note_replacements(entries)
        if node.name == "scan":
            return self._scan(node, entries, given, live)
        if node.name == "while":
            results = self._while(node, entries, live)
        else:
            choice = int(np.clip(tensor_of(entries[0]), 0, len(node.bodies) - 1))
            results = self._call(node.bodies[choice], entries[1:], live)
        tensors = given or [jnp.asarray(tensor_of(result)) for result in results]
        return self._gathered(node, [[result] for result in results], tensors)

    def _while(self, node: Node, entries: Sequence[Entry], live: bool) -> Sequence[Entry]:
        (condition, body), params = node.bodies, node.eqn.params
        middle = params["cond_nconsts"]
        end = middle + params["body_nconsts"]
        state = entries[end:]
        for number in count():
            with self._iteration(number):
                [answer] = self._call(condition, [*entries[:middle], *state], live)
                if not (going := np.asarray(tensor_of(answer))).any():
                    break
                new = self._call(body, [*entries[middle:end], *state], live)
                if going.all():
                    state = new
                else:  # under vmap, some have finished
                    pairs = list(zip(new, state, strict=True))
                    chosen = [_chosen(going, *map(tensor_of, pair)) for pair in pairs]
                    state = self._gathered(node, pairs, chosen)
        return state

    def _scan(
        self, node: Node, entries: Sequence[Entry], given: Sequence[Any] | None, live: bool
    ) -> list[JaxValue]:
        [body], params = node.bodies, node.eqn.params
        start, width = params["num_consts"], params["num_carry"]
        state, sequences = entries[start : start + width], entries[start + width :]
        arrays = [_sliceable(tensor_of(sequence)) for sequence in sequences]
        sources: list[list[Entry]] = [[] for _ in body.results[width:]]
        stacks: list[list[Any]] = [[] for _ in sources]
        order = slice(None, None, -1 if params["reverse"] else 1)
        numbers, position, next_leap = range(params["length"])[order], 0, 0
        while position < len(numbers):
            number, before, runs = numbers[position], state, self._runs
            with self._iteration(number):
                pieces = [
                    self._piece(node, sequence, array[number], which, number)
                    for which, (sequence, array) in enumerate(zip(sequences, arrays, strict=True))
                ]
                results = self._call(body, [*entries[:start], *state, *pieces], live)
            state = results[:width]
            for result, seen, stack in zip(results[width:], sources, stacks, strict=True):
                _note_source(seen, result)
                stack += [] if given else [tensor_of(result)]
            ahead = numbers[position : position + _LEAP]
            position += 1
            # The last iteration is always reported, since the loop's results come from it.
            if given and runs == self._runs and next_leap < position <= len(numbers) - _LEAP:
                fixed, chunks = entries[:start], [array[np.array(ahead)] for array in arrays]
                if (leapt := self._leap(body, fixed, before, chunks, state)) is not None:
                    state, position = leapt, position + _LEAP - 1
                else:
                    next_leap = position + _LEAP
        if not given:
            avals = [body.avals[register] for register in body.results[width:]]
            given = [jnp.asarray(tensor_of(entry)) for entry in state]
            given += [_stacked(s[order], aval) for s, aval in zip(stacks, avals, strict=True)]
        return self._gathered(node, [*([entry] for entry in state), *sources], given)

    def _leap(
        self,
        body: Body,
        fixed: Sequence[Entry],
        before: Sequence[Entry],
        chunks: Sequence[Any],
        state: Sequence[Entry],
    ) -> list[Entry] | None:
        """Pass over iterations that are like the one which led from `before` to `state`."""
        given = [list(map(tensor_of, entries)) for entries in (fixed, before)]
        if (tensors := copies.state_after(body, given[0], given[1], chunks, _LEAP)) is None:
            return None
        for node, times in body.executions:
            node.site.executions[0] += times * (_LEAP - 1)
            self._run.outcome.ops += times * (_LEAP - 1)
        pairs = zip(state, tensors, strict=True)
        return [PastValue(x.record, tensor) if isinstance(x, Value) else x for x, tensor in pairs]

    def _piece(
        self, node: Node, whole: Entry, tensor: Any, which: int, index: int | None = None
    ) -> JaxValue:
        """One iteration's or one device's part of an operand."""
        memo = node.bodies[0].memo
        if (site := memo.get(("piece", which))) is None:
            identity = node.site.name, which
            site = self._places.site("slice", Role.MOVE, node.context.within(node.name), identity)
            memo["piece", which] = site
        is_clean = isinstance(whole, Value) and whole.kinds and not kinds_of(tensor)
        if is_clean:  # leaving a NaN for later does not mask it
            whole = Value(replace(whole.record, taint=None))
        if site.before and self._reporter.kind is not PastValue:
            self._run.before(Op(site, operands_of([whole])))
        route = None if index is None else lambda stand_ins: np.asarray(stand_ins[0][index])
        values = self._reporter.report(site, [whole], [tensor], route=route)
        self._training.handed_on(whole, values[0])
        self._note_replacements(values)
        return values[0]

    @contextmanager
    def _iteration(self, number: int) -> Iterator[None]:
        outside = self._reporter.iterations
        self._reporter.iterations = (*outside, number)
        try:
            yield
        finally:
            self._reporter.iterations = outside


def _note_source(seen: list[Entry], result: Entry) -> None:
    """Keep the last iteration, the first followed ones, and the first with each kind of value."""
    if seen and not is_followed(seen[-1]):
        seen.pop()
    kinds = {entry.kinds for entry in seen}
    if len(seen) < _MOST_STACKED or (is_followed(result) and result.kinds not in kinds):
        seen.append(result)


def _sliceable(tensor: Any) -> Any:
    return np.asarray(tensor) if type(tensor) is private.ARRAY and is_on_host(tensor) else tensor


def _stacked(tensors: Sequence[Any], aval: Any) -> Any:
    if not tensors:
        return jnp.zeros((0, *aval.shape), aval.dtype)
    if isinstance(aval.dtype, np.dtype):
        return jnp.asarray(np.stack([np.asarray(tensor, aval.dtype) for tensor in tensors]))
    return jnp.stack(tensors)


def _chosen(going: Array, new: Any, old: Any) -> Any:
    shaped = going.reshape(going.shape + (1,) * (np.ndim(new) - going.ndim))
    return jax.lax.select(np.broadcast_to(shaped, np.shape(new)), new, old)


def _route(eqn: Any, tensors: Sequence[Any], stand_ins: Sequence[Array]) -> Array | None:
    """Move the stand-ins as the op moved its floating-point operands."""
    try:
        with private.evaluating():
            swapped = [
                stand_in.astype(dtype) if jnp.issubdtype(dtype, jnp.inexact) else tensor
                for tensor, stand_in in zip(tensors, stand_ins, strict=True)
                if (dtype := jnp.result_type(tensor)) is not None
            ]
            moved = array_of(private.rebind(eqn, swapped)[0])
    except (TypeError, ValueError, NameError):  # as where it needs the other devices
        return None
    return None if moved is None else np.real(moved).astype(np.float32)
