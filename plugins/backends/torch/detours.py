"""While any dispatch mode is on, PyTorch takes a detour to a few results, which rounds differently.

So these run out of the mode's sight, and each is reported as one op.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tensorstep.core.capture.reporter import give_up_on
from tensorstep.core.capture.run import Run
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.ops import Ops
from tensorstep.plugins.backends.torch.places import Places
from tensorstep.plugins.backends.torch.plans import Plan, plan_for
from tensorstep.plugins.backends.torch.records import Records
from tensorstep.plugins.backends.torch.values import dense

Gradients = Sequence[Tensor | None]

_aten = torch.ops.aten
# Under a mode, these also compute vectors that nobody asked for.
_FORWARD = [
    _aten.linalg_svdvals.default,
    _aten.linalg_eigvalsh.default,
    _aten.linalg_eigvals.default,
]
_WITH_SUCH_A_GRADIENT = [
    *(_aten.prod.default, _aten.prod.dim_int, _aten.cumprod.default, _aten.cumprod_.default),
    *(_aten.masked_fill.Tensor, _aten.masked_fill_.Tensor, _aten.linalg_eig.default),
    *private.DECOMPOSITIONS,
]
_NODES = {"ProdBackward0", "ProdBackward1", "CumprodBackward0", "MaskedFillBackward1"}
_NODES |= {"LinalgEigBackward0"}
_COMPLEX_NODES = {"LinalgEighBackward0", "LinalgSvdBackward0"}


class Detours:
    forward_is_patched = False  # by an outer run

    def __init__(self, run: Run, places: Places, records: Records, mode: Ops) -> None:
        self._run = run
        self._places = places
        self._records = records
        self._mode = mode

    def avoid_in_forward(self, undo: ExitStack) -> None:
        if not Detours.forward_is_patched:
            undo.callback(private.deliver_whole(_FORWARD))
            undo.callback(setattr, Detours, "forward_is_patched", False)
            Detours.forward_is_patched = True

    def avoid_in_backward(self, roots: Sequence[Any], undo: ExitStack) -> None:
        if not any(map(self._mode.has_met, _WITH_SUCH_A_GRADIENT)):
            return
        for node in _nodes_under(roots):
            if (kind := type(node).__name__) in _NODES or kind in _COMPLEX_NODES:
                modes: list[Any] = []
                undo.enter_context(node.register_prehook(partial(self._leave, kind, modes)))
                undo.enter_context(node.register_hook(partial(self._return, modes)))

    def _leave(self, kind: str, modes: list[Any], given: Gradients) -> None:
        """If the node raises, the engine itself puts the mode back."""
        if kind in _NODES or any(x is not None and x.is_complex() for x in given):
            modes += private.take_modes_off()

    def _return(self, modes: list[Any], made: Gradients, given: Gradients) -> None:
        try:
            if modes and not self._run.busy:
                self._report(made, given)
        except Exception as error:
            give_up_on(self._run, "a gradient", error)
        finally:
            private.put_modes_back(modes)

    def _report(self, made: Gradients, given: Gradients) -> None:
        records = self._records
        read = [records.value(x, None) for x in given if x is not None]
        fresh = [dense(x) for x in made if x is not None and not records.known(x)]
        if outputs := [x for x in fresh if x is not None]:
            site = self._places.site(_whole_node(), None)
            records.report(site, [value for value in read if value], outputs)


@cache
def _whole_node() -> Plan:
    return replace(plan_for(_aten.prod.default), name="backward")


def _nodes_under(roots: Sequence[Any]) -> Iterator[Any]:
    waiting: list[Any] = [root.grad_fn if isinstance(root, Tensor) else root.node for root in roots]
    seen: set[Any] = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += [earlier for earlier, _ in node.next_functions]
