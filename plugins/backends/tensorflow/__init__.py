"""The TensorFlow backend: eager code, tf.function, Keras and sessions."""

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
    return [Backend("tensorflow", "tensorflow", _attach, custodian=_custodian)]


def _attach(run: Run) -> Tracer:
    from tensorstep.plugins.backends.tensorflow.tracer import TensorFlowTracer

    return TensorFlowTracer(run)


def _custodian(post: Post) -> Custodian:
    from tensorstep.plugins.backends.tensorflow.custodian import TensorFlowCustodian

    return TensorFlowCustodian()
