"""Where an op stands: its module, its stack, and for a backward op its forward op."""

import dis
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from traceback import walk_stack
from types import FrameType
from typing import Any

from tensorstep.core.capture.record import LiveSite
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.sites import stack_key
from tensorstep.core.capture.watch import Listener, Watch, no_tensor
from tensorstep.core.model import Frame, Phase, Role
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.plans import PRODUCTS, Plan

_NODES = 1 << 18  # autograd nodes whose forward op is remembered


@dataclass(eq=False, slots=True)
class Context:
    """A module call, a backward pass or an optimizer step, reached by one stack."""

    scope: str = ""
    phase: Phase = Phase.FORWARD
    stack: tuple[Frame, ...] = ()
    passes: int = 0  # the backward passes that it lies in
    known: dict[Hashable, Any] = field(default_factory=dict)  # sites and contexts, by stack key


class Places(Listener):
    """Stacks are walked only as far as `stop`, the frame that entered the current context."""

    def __init__(self, run: Run) -> None:
        self.context = self.root = Context()
        self.stop = run.sites.outermost
        self._run = run
        self._forward: list[LiveSite | None] = [None] * _NODES
        self._first_node = self._next_node = private.next_node_number()
        self._last_site: LiveSite | None = None
        self._node, self._ordinal = -1, 0
        # Each thread numbers its own nodes, and a backward pass on a device runs on another one.
        self._next_aside: dict[int, int] = {}  # by thread
        self._aside: dict[int, LiveSite] = {}  # the forward ops of the nodes that those made
        self._first_of_step = self._first_node
        run.add(Watch(no_tensor, listener=self, name="finding forward ops"))

    def step_ended(self) -> None:
        self._first_of_step, self._aside = self._next_node, {}

    def on_autograd_thread(self) -> bool:
        """Whether this thread runs a node of the watched thread's backward pass."""
        return self.context.passes > 0 and private.current_node() is not None

    def inner(self, frame: FrameType | None, scope: str, phase: Phase) -> Context:
        """The context that a call from this frame opens."""
        key = stack_key(frame, self.stop, (scope, phase))
        if (context := self.context.known.get(key)) is None:
            stack = self.context.stack + self._run.sites.walk(frame, self.stop)[0]
            passes = self.context.passes + (phase is Phase.BACKWARD)
            context = self.context.known[key] = Context(scope, phase, stack, passes)
        return context

    def site(self, plan: Plan, frame: FrameType | None) -> LiveSite:
        context = self.context
        site: Any
        if context.phase is Phase.BACKWARD and (node := private.current_node()) is not None:
            site = self._backward_site(plan, frame, node)
        else:
            key = stack_key(frame, self.stop, plan)
            if (site := context.known.get(key)) is None:
                site = context.known[key] = self.named(plan.name, plan.role, frame)
        if context.passes and threading.get_ident() != self._run.thread:
            self._claim_aside(site)
        elif (number := private.next_node_number()) > self._next_node:
            if number == self._next_node + 1:
                self._forward[self._next_node % _NODES] = self._last_site = site
                self._next_node = number
            else:
                self._claim(number, site)
        return site  # type: ignore[no-any-return]

    def entry(self, frame: FrameType | None) -> LiveSite:
        """Where a tensor that was made out of sight is first used."""
        key = stack_key(frame, self.stop, Role.ENTER)
        if key not in self.context.known:
            self.context.known[key] = self.named("input", Role.ENTER, frame)
        return self.context.known[key]  # type: ignore[no-any-return]

    def view(self, plan: Plan, frame: FrameType | None) -> None:
        """A view is not recorded, but its backward ops are, at its line."""
        unclaimed = self._next_node
        if self.context.passes and (thread := threading.get_ident()) != self._run.thread:
            unclaimed = self._next_aside.get(thread, 0)
        if private.next_node_number() > unclaimed:
            self.site(plan, frame)

    def wrote_into_view(self, site: LiveSite) -> None:
        """Autograd is about to add two nodes for this op: for the base, and for the view."""
        if self._last_site is site and threading.get_ident() == self._run.thread:
            self._claim(self._next_node + 2, site)

    def named(self, op: str, role: Role, frame: FrameType | None) -> LiveSite:
        run, context = self._run, self.context
        stack, call = run.sites.walk(frame, self.stop)
        phase = Phase.FORWARD if context.phase is Phase.BACKWARD else context.phase
        if role is Role.ENTER:
            op, phase = "input", Phase.INPUT
        elif op in PRODUCTS and frame and _calls_linear(frame):
            op = "linear"
        if frame and any(private.calls_compiled_code(outer) for outer, _ in walk_stack(frame)):
            run.gap("compiled code ran eagerly, which may change its rounding and random numbers")
        return run.sites.op(op, role, context.stack + stack, call, context.scope, phase)

    def variant(self, site: LiveSite, role: Role) -> LiveSite:
        """The same op where its operands give it another role."""
        key = (site, role)
        if key not in self.root.known:
            self.root.known[key] = self._run.sites.in_role(site, role)
        return self.root.known[key]  # type: ignore[no-any-return]

    def _claim(self, number: int, site: LiveSite) -> None:
        for claimed in range(max(self._next_node, number - _NODES), number):
            self._forward[claimed % _NODES] = site
        self._next_node, self._last_site = number, site

    def _claim_aside(self, site: LiveSite) -> None:
        if len(self._aside) > _NODES:
            self._aside.clear()
        thread, number = threading.get_ident(), private.next_node_number()
        first = self._next_aside.get(thread, max(number - 1, 0))
        self._aside.update(dict.fromkeys(range(first, number), site))
        self._next_aside[thread] = number

    def _forward_site(self, number: int) -> LiveSite | None:
        """Nodes are made aside by recomputing, for a nested pass, and by `create_graph`."""
        if self._aside and (aside := self._aside.get(number)):
            is_free = not self._first_of_step <= number < self._next_node
            if self.context.passes > 1 or (aside.phase is Phase.BACKWARD and is_free):
                return aside
        remembered = max(self._first_node, self._next_node - _NODES) <= number < self._next_node
        return self._forward[number % _NODES] if remembered else None

    def _backward_site(self, plan: Plan, frame: FrameType | None, node: Any) -> LiveSite:
        number = private.node_number(node)
        forward = self._forward_site(number)
        # Within a node that has no Python of its own, ops are told apart by their order.
        native = frame is None or frame.f_back is self.stop
        self._ordinal = self._ordinal + 1 if native and forward and number == self._node else 0
        self._node = number
        key: Any = (plan, forward or type(node), self._ordinal)
        if not native:
            key = stack_key(frame, self.stop, key)
        if (site := self.context.known.get(key)) is None:
            site = self.context.known[key] = self._new_backward_site(plan, frame, node, forward)
        return site

    def _new_backward_site(
        self, plan: Plan, frame: FrameType | None, node: Any, forward: LiveSite | None
    ) -> LiveSite:
        run = self._run
        stack, call = run.sites.walk(frame, self.stop)
        if any(level.file.endswith("utils/checkpoint.py") for level in stack):
            return self.named(plan.name, plan.role, frame)  # the forward pass, run again
        kind = type(node).__name__
        if hasattr(node, "_forward_cls") or not forward:  # a custom function, or a leaf
            prefix = "accumulate" if kind == "AccumulateGrad" else kind.partition("Backward")[0]
        else:
            prefix = forward.op.rstrip("_")
        op = f"{prefix}_backward" if "backward" in plan.name else f"{prefix}_backward.{plan.name}"
        if any(level.user for level in stack):  # the user wrote this backward, or this hook
            stack, identity = self.context.stack + stack, call
        else:
            stack = forward.stack if forward else self.context.stack
            identity = (forward.name if forward else "", self._ordinal, plan.name, call)
        scope = forward.scope if forward else ""
        return run.sites.op(op, plan.role, stack, identity, scope, Phase.BACKWARD)


def _calls_linear(frame: FrameType) -> bool:
    """`linear` is decomposed before a mode sees it, so look at what the frame calls."""
    code = frame.f_code
    if "linear" not in code.co_names:
        return False
    calls = [i for i in dis.get_instructions(code) if i.argval == "linear" and i.positions]
    line, _, column, _ = list(code.co_positions())[frame.f_lasti // 2]
    return any((i.positions.lineno, i.positions.col_offset) == (line, column) for i in calls)  # type: ignore[union-attr]
