"""Where an op stands: its stack, its scope, its phase, and for a backward op its forward op."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any

from tensorstep.core.capture.record import LiveSite
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.sites import backward_name, without_plumbing
from tensorstep.core.model import Frame, Phase, Role
from tensorstep.core.source import is_ours
from tensorstep.plugins.backends.jax import private

_PLUMBING = ("flax/core/", "flax/linen/module.py", "flax/nnx/transforms/", "flax/nnx/graph")
_OPTIMIZERS = re.compile(r"keras/src/optimizers/|optax/(?!losses/|_src/numerics)")
_SCOPE = re.compile(r"(?!(checkpoint|rematted_computation|shard_map)$)[\w.]+")

Frames = tuple[tuple[Frame, ...], tuple[Hashable, ...]]  # a stack, and what identifies the call


@dataclass(frozen=True, slots=True)
class Context:
    """What an equation is in the middle of."""

    stack: tuple[Frame, ...] = ()
    call: tuple[Hashable, ...] = ()
    scope: tuple[str, ...] = ()
    function: str = ""  # the outermost function of JAX's own that is running, such as `norm`
    differentiated: bool = False  # it is part of a function whose derivative is taken
    transposed: bool = False  # it is part of a backward pass
    batch_axes: int = 0  # that vmap and shard_map put in front of what the program sees

    def within(self, *names: str) -> "Context":
        axes = self.batch_axes + ("shard_map" in names)
        return replace(self, scope=(*self.scope, *names), batch_axes=axes)


class Places:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._frames: dict[Any, Frames] = {}
        self._forward: dict[Hashable, str] = {}  # the last forward op of each call
        self._outside = 0  # the frames that stacks stop short of
        frame = run.sites.outermost
        while frame:
            self._outside, frame = self._outside + 1, frame.f_back

    def inner(self, outer: Context, source: Any, *, eager: bool = False) -> Context:
        """The context of an equation with this source information."""
        stack, call = self.frames(source.traceback, eager=eager)
        scopes, transforms = private.scopes_and_transforms(source.name_stack)
        return Context(
            outer.stack + stack,
            outer.call + call,
            (*outer.scope, *filter(_SCOPE.fullmatch, scopes)),
            outer.function,
            outer.differentiated or "jvp" in transforms,
            outer.transposed or "transpose" in transforms,
            outer.batch_axes + transforms.count("vmap"),
        )

    def frames(self, traceback: Any, *, eager: bool = False) -> Frames:
        """Those that are not JAX's own."""
        if traceback not in self._frames:
            frames = list(private.frames_of(traceback))
            outermost = self._run.sites.outermost
            if eager and outermost and len(frames) >= self._outside:
                is_whole = frames[self._outside - 1][0] is outermost.f_code
                frames = frames[self._outside :] if is_whole else frames
            kept = [frame for frame in frames if not _is_hidden(frame[0].co_filename)]
            self._frames[traceback] = (
                tuple(self._run.sources.frame(code, line) for code, _, line in kept),
                tuple((code.co_filename, line, offset) for code, offset, line in kept),
            )
        return self._frames[traceback]

    def is_library(self, jaxpr: Any) -> bool:
        """Whether JAX's own code made all of it."""
        return all(
            not self.frames(eqn.source_info.traceback)[0]
            and all(map(self.is_library, private.jaxprs_in(eqn.params)))
            for eqn in private.opened(jaxpr)[0].eqns
        )

    def site(
        self, op: str, role: Role, context: Context, which: Hashable, *, backward: bool = False
    ) -> LiveSite:
        """`which` tells ops of one type in one call apart."""
        stack = without_plumbing(tuple(dropwhile(lambda f: not f.user, context.stack)), _PLUMBING)
        phase, position = Phase.FORWARD, context.call[-1:]
        if role is Role.ENTER:
            phase = Phase.INPUT
        elif backward or context.transposed:
            phase, forward = Phase.BACKWARD, context.function or self._forward.get(position)
            op = backward_name(forward, op) if forward else op
        elif context.differentiated:
            self._forward[position] = op
        elif any(not frame.user and _OPTIMIZERS.match(frame.file) for frame in stack):
            phase = Phase.OPTIMIZER
        scope = "/".join(context.scope)
        return self._run.sites.op(op, role, stack, (context.call, which), scope, phase)


def _is_hidden(filename: str) -> bool:
    return filename.startswith((private.HOME + "/", "<frozen ")) or is_ours(filename)
