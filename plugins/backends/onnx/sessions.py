"""The calls of one model. The plain run is the truth, and the nodes are run again to be seen."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Record
from tensorstep.core.capture.run import Run
from tensorstep.core.faults import explain
from tensorstep.plugins.backends.onnx import op_types
from tensorstep.plugins.backends.onnx.comparing import difference
from tensorstep.plugins.backends.onnx.graphs import Graph, Model
from tensorstep.plugins.backends.onnx.interpreter import Interpreter, NodeError, Scope
from tensorstep.plugins.backends.onnx.kernels import Kernels
from tensorstep.plugins.backends.onnx.node_sites import NodeSites
from tensorstep.plugins.backends.onnx.reporter import Reporter
from tensorstep.plugins.backends.onnx.values import Datum, Edits, kinds_within

_LONGEST_CAUSE = 200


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


class Watched:
    def __init__(self, run: Run, model: Model, options: Any) -> None:
        self.model = model
        self.weights: dict[Graph, Scope] = {}
        self._run = run
        self._kernels = Kernels(model, options)
        self._sites: dict[Hashable, NodeSites] = {}
        self._weight_edits = Edits()
        self._interpreter: Interpreter | None = None
        self._differing: set[str] = set()
        nodes = (node for graph in model.graph.all_graphs() for node in graph.nodes)
        self._is_random = any(map(op_types.is_random, nodes))

    def live(self, record: Record) -> Datum | None:
        return self._interpreter.live(record) if self._interpreter else None

    def replay(self, feeds: Scope, plain: Mapping[str, Datum] | None) -> Replay:
        """Report a call whose plain run gave these outputs, or raised if there are none.

        Unless it was edited, the outputs that come back are the plain ones, with their records.
        """
        run, graph, edits = self._run, self.model.graph, Edits()
        sites, reporter, replay = self._sites_here(), Reporter(run, edits), Replay()
        self._interpreter = interpreter = Interpreter(
            self._kernels, sites, reporter, self.weights, [edits, self._weight_edits]
        )
        try:
            self._declare_weights(sites)
            for name, datum in feeds.items():
                if run.window.values.on and isinstance(datum.item, np.ndarray):
                    datum.item = datum.item.copy()  # the program may write into its own later
                reporter.report(sites.of_input(graph, name), (), {0: datum})
            replay.outputs = dict(zip(graph.outputs, interpreter.graph(graph, feeds), strict=True))
            replay.edited = bool(interpreter.replacements)
        except NodeError as error:
            replay.failure, replay.edited = error, bool(interpreter.replacements)
            if plain is not None and not replay.edited:
                give_up(run, f"the nodes from {error.op.site.name} on", error.cause)
        except Exception as fault:
            give_up(run, "some nodes of a model", fault)
        finally:
            edits.closed, self._interpreter = True, None
        if plain is not None and not replay.edited:
            ours, replay.outputs = replay.outputs, dict(plain)
            for name, truth in plain.items() if not run.busy else ():
                replay.outputs[name] = self._reconciled(
                    name, truth, ours.get(name), feeds, reporter
                )
        return replay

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

    def _declare_weights(self, sites: NodeSites) -> None:
        if self.weights:
            return
        reporter = Reporter(self._run, self._weight_edits)
        weights = {
            graph: {name: Datum(array) for name, array in graph.weights.items()}
            for graph in self.model.graph.all_graphs()
        }
        for graph, scope in weights.items():
            for name, datum in scope.items():
                reporter.report(sites.of_weight(graph, name), (), {0: datum})
        self.weights.update(weights)

    def _sites_here(self) -> NodeSites:
        frame, sites = sys._getframe(), self._run.sites
        stack = sites.walk(frame, None)[0]
        if stack not in self._sites:
            self._sites[stack] = NodeSites(self._run, stack)
        return self._sites[stack]


def give_up(run: Run, what: str, error: Exception) -> None:
    run.alert(f"{what} could not be checked ({explain(error)[:_LONGEST_CAUSE]})")
