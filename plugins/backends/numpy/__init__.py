"""The NumPy backend. NumPy has no hook for its ops, so it instruments the user's own code."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorstep.core.extensions import Backend
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.capture.custody import Custodian
    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.sentry import Post
    from tensorstep.core.capture.tracer import Tracer


@hookimpl
def tensorstep_backends() -> list[Backend]:
    return [Backend("numpy", "numpy", _attach, custodian=_custodian)]


def _attach(run: Run) -> Tracer:
    from tensorstep.plugins.backends.numpy.tracer import NumpyTracer

    return NumpyTracer(run)


def _custodian(post: Post) -> Custodian:
    from tensorstep.plugins.backends.numpy.custodian import NumpyCustodian

    return NumpyCustodian()
