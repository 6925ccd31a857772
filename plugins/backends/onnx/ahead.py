"""Computes a model's nodes on a second thread, while the program's own call is running."""

from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from tensorstep.core.statistics import statistics
from tensorstep.plugins.backends.onnx.kernels import Kernel
from tensorstep.plugins.backends.onnx.op_types import REARRANGING
from tensorstep.plugins.backends.onnx.values import Scope

_LARGE = 1 << 14  # bytes; the recorder summarises smaller arrays faster, in batches


class Ahead:
    """Goes through these stretches until their outputs fill the `room`, in bytes.

    With `summarise`, it takes their statistics too until its first result is taken.
    """

    def __init__(
        self, stretches: Sequence[Kernel], scope: Scope, room: int, *, summarise: bool
    ) -> None:
        self._summarise = summarise
        self._stopped = False
        self._made: SimpleQueue[Scope | None] = SimpleQueue()
        self._thread = Thread(None, self._work, "tensorstep-onnx", (stretches, scope, room))
        self._thread.start()

    def take(self) -> Scope | None:
        """The outputs of the next stretch, or None from where it has stopped."""
        self._summarise = False
        made = None if self._stopped else self._made.get()
        self._stopped = made is None
        return made

    def stop(self) -> None:
        self._stopped = True
        self._thread.join()

    def _work(self, stretches: Sequence[Kernel], scope: Scope, room: int) -> None:
        with suppress(Exception):  # the interpreter goes on from here, and meets the error itself
            for stretch in stretches:
                if self._stopped or room <= 0:
                    break
                scope |= (made := stretch.run(scope))
                for node in stretch.nodes:
                    for name in filter(None, node.outputs):
                        room -= (size := getattr((datum := made[name]).item, "nbytes", 0))
                        if size > _LARGE and self._summarise:
                            known = node.op in REARRANGING and scope[node.reads[0]].summary
                            datum.summary = known or statistics(datum.item)
                    for name in node.last_reads:
                        del scope[name]
                self._made.put(made)
        self._made.put(None)
