"""Names for ops: `scope/op[_n]`, the same from run to run."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FrameType
from typing import Any

from tensorstep.core.capture.record import LiveSite
from tensorstep.core.model import Frame, Phase, Role
from tensorstep.core.source import Sources, is_ours

# The layers, losses and optimizers of Keras are worth a frame; the rest is plumbing.
_PLUMBING = ("keras/", "tf_keras/", "absl/", "wrapt/", "contextlib.py")
_MODELLING = tuple(
    f"keras/src/{part}/" for part in ("layers", "losses", "metrics", "optimizers", "regularizers")
)


class Sites:
    """Backends cache sites by `stack_key`, and come here only for a stack that is new."""

    def __init__(self, sources: Sources, configure: Callable[[LiveSite], None]) -> None:
        self.outermost: FrameType | None = None  # stacks stop short of this frame
        self._sources = sources
        self._configure = configure
        self._sites: dict[Hashable, LiveSite] = {}
        self._names: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()
        self._executions: dict[str, list[int]] = {}
        # Holding each code object keeps its id, which stack keys are made of, from being reused.
        self._positions: dict[int, tuple[CodeType, list[Any]]] = {}

    def __iter__(self) -> Iterator[LiveSite]:
        return iter(self._sites.values())

    def op(
        self,
        op: str,
        role: Role,
        stack: tuple[Frame, ...],
        call: Hashable,
        scope: str = "",
        phase: Phase = Phase.FORWARD,
    ) -> LiveSite:
        """The site of an op. Within a scope, each distinct `call` gets a name of its own."""
        stem = f"{scope}/{op}" if scope else op
        if (stem, call) not in self._names:
            uses = self._uses[stem]
            self._uses[stem] += 1
            self._names[stem, call] = f"{stem}_{uses}" if uses else stem
        return self.intern(LiveSite(self._names[stem, call], op, scope, phase, role, stack))

    def variable(
        self, path: str, op: str, scope: str, phase: Phase, stack: tuple[Frame, ...] = ()
    ) -> LiveSite:
        """The site of a parameter, gradient, buffer or optimizer state."""
        return self.intern(LiveSite(path, op, scope, phase, Role.VARIABLE, stack))

    def executions(self, tensor: str) -> int:
        """How often a tensor of this name has been made."""
        counter = self._executions.get(tensor) or self._executions.get(tensor.rpartition(":")[0])
        return counter[0] if counter else 0

    def in_role(self, site: LiveSite, role: Role) -> LiveSite:
        """The same op, where its operands give it another role."""
        return self.intern(LiveSite(site.name, site.op, site.scope, site.phase, role, site.stack))

    def walk(
        self, frame: FrameType | None, stop: FrameType | None
    ) -> tuple[tuple[Frame, ...], tuple[Any, ...]]:
        """The stack from just inside `stop` to `frame`, and what identifies this call."""
        stack, call = [], []
        while frame is not None and frame is not stop and frame is not self.outermost:
            code = frame.f_code
            if id(code) not in self._positions:
                self._positions[id(code)] = code, list(code.co_positions())
            if not is_ours(code.co_filename) and not code.co_filename.startswith("<frozen "):
                stack.append(self._sources.frame(code, frame.f_lineno or 0))
                call.append((code.co_filename, self._positions[id(code)][1][frame.f_lasti // 2]))
            frame = frame.f_back
        return tuple(reversed(stack)), tuple(call)

    def intern(self, site: LiveSite) -> LiveSite:
        """The run's one site like this. Graphs, whose nodes have names, make their own."""
        known = self._sites.setdefault((site.name, site.stack, site.phase, site.role), site)
        if known is site:
            site.executions = self._executions.setdefault(site.name, site.executions)
            self._configure(site)
        return known


def stack_key(frame: FrameType | None, stop: FrameType | None, seed: Hashable) -> Hashable:
    """A cheap key for a stack. Bytecode lies inside its code object, so each sum is unique."""
    key = [seed]
    while frame is not stop and frame is not None:
        key.append(id(frame.f_code) + frame.f_lasti)
        frame = frame.f_back
    return tuple(key)


def backward_name(forward: str, op: str) -> str:
    """As blame and the verdict know an op within another's gradient."""
    return f"{forward.rpartition('.')[2]}_backward.{op}"


def without_plumbing(stack: tuple[Frame, ...], framework: tuple[str, ...]) -> tuple[Frame, ...]:
    """A stack without the frames of Keras's plumbing, nor those in files that begin like these."""
    return tuple(
        frame
        for frame in stack
        if frame.user
        or not frame.file.startswith(_PLUMBING + framework)
        or (frame.file.startswith(_MODELLING) and frame.function != "__call__")
    )
