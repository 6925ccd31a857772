"""The calls of one model. The plain run is the truth, and the nodes are run again to be seen."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorstep.core.capture.compiled import is_observed, is_steered
from tensorstep.core.capture.record import Record
from tensorstep.core.capture.reporter import give_up_on, is_followed
from tensorstep.core.capture.run import Run
from tensorstep.plugins.backends.onnx import op_types
from tensorstep.plugins.backends.onnx.ahead import Ahead
from tensorstep.plugins.backends.onnx.comparing import difference
from tensorstep.plugins.backends.onnx.decisions import Decisions
from tensorstep.plugins.backends.onnx.graphs import Model
from tensorstep.plugins.backends.onnx.interpreter import Interpreter, NodeError
from tensorstep.plugins.backends.onnx.kernels import Kernels
from tensorstep.plugins.backends.onnx.node_sites import NodeSites
from tensorstep.plugins.backends.onnx.reporter import Reporter
from tensorstep.plugins.backends.onnx.values import Datum, Edits, Scope, arrays_in, kinds_within

_WORTH_A_THREAD = 1 << 18  # bytes of weights and inputs
_PASSED_OVER = "healthy calls of an ONNX model after its first were not checked node by node"


@dataclass
class Replay:
    """What became of one call. If it was `edited`, this counts in place of the plain run."""

    outputs: Scope = field(default_factory=dict)
    edited: bool = False
    failure: NodeError | None = None

    def error(self, run: Run, plain: Exception | None) -> Exception | None:
        """The error that the call ends in, if any. The run hears which node is behind it."""
        error = (self.failure and self.failure.cause) if self.edited else plain
        if error and self.failure and not run.busy:
            run.tell("failed", self.failure.op, error)
        return error

    def followed(self) -> Scope:
        return {name: datum for name, datum in self.outputs.items() if is_followed(datum)}


class Watched:
    def __init__(self, run: Run, model: Model, options: Any) -> None:
        self.model = model
        self._run = run
        self._kernels = Kernels(model, options)
        self._decisions = Decisions(model.graph, self._kernels)
        self._sites: dict[Hashable, NodeSites] = {}
        graphs = list(model.graph.all_graphs())
        self._weights = {g: {name: Datum(x) for name, x in g.weights.items()} for g in graphs}
        self._weight_edits = Edits()
        self._weight_bytes = sum(array.nbytes for array in model.graph.weights.values())
        self._makers = {
            name: (node, slot)
            for node in model.graph.nodes
            for slot, name in enumerate(node.outputs)
        }
        self._interpreter: Interpreter | None = None
        self._differing: set[str] = set()
        self._is_random = any(op_types.is_random(node) for g in graphs for node in g.nodes)
        self._is_declared = False
        self._was_healthy = False  # whether its latest replay gave outputs that nobody follows

    def live(self, record: Record) -> Datum | None:
        return self._interpreter.live(record) if self._interpreter else None

    def variables(self) -> list[Datum]:
        scopes = self._weights.values() if self._is_declared else ()
        return [datum for scope in scopes for datum in scope.values()]

    def begin(self, feeds: Scope) -> Ahead | None:
        """Start on the nodes of a call that is sure to be replayed, if that is worth a thread."""
        run, settings = self._run, self._run.settings
        if not self._is_looked_at() or self._weight_edits.count or os.cpu_count() == 1:
            return None
        size = self._weight_bytes + sum(x.nbytes for d in feeds.values() for x in arrays_in(d.item))
        if size < _WORTH_A_THREAD or is_steered(run):
            return None
        scope, room = self._weights[self.model.graph] | feeds, settings.memory_budget // 4
        summarise = bool(run.recorder and not (settings.values or settings.watch))
        return Ahead(self._kernels.leading, scope, room, summarise=summarise)

    def review(self, feeds: Scope, plain: Scope | None, ahead: Ahead | None) -> Replay:
        """As `replay`, but that the nodes of a healthy call are passed over if nobody looks."""
        if plain is not None and self._may_pass_over(feeds, plain):
            return self._pass_over(feeds, plain)
        return self.replay(feeds, plain, ahead)

    def replay(
        self, feeds: Scope, plain: Scope | None, ahead: Ahead | None = None, *, fixed: bool = False
    ) -> Replay:
        """Report a call whose plain run gave these outputs; there are none if it raised.

        Unless it was edited, the outputs that come back are the plain ones, with their records.
        A `fixed` call cannot be edited.
        """
        run, graph, edits = self._run, self.model.graph, Edits(closed=fixed)
        sites, reporter, replay = self._sites_here(), Reporter(run, edits), Replay()
        all_edits = edits, self._weight_edits
        self._interpreter = interpreter = Interpreter(
            self._kernels, sites, reporter, self._weights, all_edits, self._decisions, ahead
        )
        try:
            self._enter(feeds, sites, reporter)
            replay.outputs = dict(zip(graph.outputs, interpreter.graph(graph, feeds), strict=True))
            replay.edited = bool(interpreter.replacements) and bool(graph.outputs)
        except NodeError as error:
            replay.failure, replay.edited = error, bool(interpreter.replacements)
            if plain is not None and not replay.edited:
                give_up_on(run, f"the nodes from {error.op.site.name} on", error.cause)
        except Exception as fault:
            give_up_on(run, "some nodes of a model", fault)
        finally:
            edits.closed, self._interpreter = True, None
        ours = replay.outputs
        self._was_healthy = bool(ours) and not run.busy and not any(map(is_followed, ours.values()))
        if plain is not None and not replay.edited:
            replay.outputs = dict(plain)
            for name, truth in plain.items() if not run.busy else ():
                replay.outputs[name] = self._reconciled(
                    name, truth, ours.get(name), feeds, reporter
                )
        return replay

    def _is_looked_at(self) -> bool:
        """Whether someone wants to see healthy nodes too."""
        return bool(self._run.recorder) or is_observed(self._run)

    def _may_pass_over(self, feeds: Scope, plain: Scope) -> bool:
        if not self._was_healthy or self._weight_edits.count or self._is_looked_at():
            return False
        if any(kinds_within(datum.item) for datum in (*feeds.values(), *plain.values())):
            return False
        return self._decisions.are_sound(self._weights[self.model.graph] | feeds, plain)

    def _pass_over(self, feeds: Scope, plain: Scope) -> Replay:
        """Record only the inputs, and the outputs as those of their nodes."""
        sites, reporter = self._sites_here(), Reporter(self._run, Edits(closed=True))
        self._run.gap(_PASSED_OVER)
        self._enter(feeds, sites, reporter)
        sites.count_unseen(self.model.graph)
        for name in filter(self._makers.__contains__, plain):
            node, slot = self._makers[name]
            if not slot:
                sites.of(node).executions[0] -= 1  # the run counts this one itself
            reporter.report(sites.of(node), list(feeds.values()), {slot: plain[name]})
        return Replay(plain)

    def _enter(self, feeds: Scope, sites: NodeSites, reporter: Reporter) -> None:
        if not self._is_declared:
            lasting = Reporter(self._run, self._weight_edits)
            for graph, scope in self._weights.items():
                for name, datum in scope.items():
                    lasting.report(sites.of_weight(graph, name), (), {0: datum})
            self._is_declared = not self._run.busy
        for name, datum in feeds.items():
            if self._run.window.values.on and isinstance(datum.item, np.ndarray):
                datum.item = datum.item.copy()  # the program may write into its own later
            reporter.report(sites.of_input(self.model.graph, name), (), {0: datum})

    def _reconciled(
        self, name: str, plain: Datum, ours: Datum | None, feeds: Scope, reporter: Reporter
    ) -> Datum:
        if ours is not None:
            is_same = ours.kinds == kinds_within(plain.item)
            self._compare(name, ours, plain, urgent=not is_same)
            if is_same and ours.form() == plain.form():
                return ours.twin(plain.item, plain.kind)
        sources = [ours] if ours else [x for x in feeds.values() if hasattr(x, "record")]
        reporter.report(self._sites_here().of_whole(name), sources, {0: plain})
        return plain

    def _compare(self, name: str, ours: Datum, plain: Datum, *, urgent: bool) -> None:
        if self._is_random:
            self._run.gap("random nodes may have drawn other numbers than in the plain run")
            if not urgent:
                return
        is_news, weights = urgent or name not in self._differing, self.model.graph.weights.values()
        if is_news and (how := difference(ours.item, plain.item, weights)):
            self._differing.add(name)
            text = f"run node by node, the output {name} {how} compared with the plain run"
            if ours.kinds and not kinds_within(plain.item) and self._has_float16(ours.record):
                text += ", where the CPU keeps float32 between float16 nodes"
            self._run.gap(text)

    def _has_float16(self, record: Record) -> bool:
        """Whether the non-finite values in this tensor have been float16."""
        while record.form[0] != "float16":
            if (source := next((x for x in record.inputs if x.kinds), None)) is None:
                return False
            record = source
        return True

    def _sites_here(self) -> NodeSites:
        # A frame in its own variable would keep all its callers alive, with the call's arrays.
        stack = self._run.sites.walk(sys._getframe(), None)[0]
        if stack not in self._sites:
            self._sites[stack] = NodeSites(self._run, stack)
        return self._sites[stack]
