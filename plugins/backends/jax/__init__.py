"""The JAX backend: eager ops, compiled functions, Flax, Optax and Keras."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Backend
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.capture.custody import Custodian
    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.sentry import Post
    from tensorstep.core.capture.tracer import Tracer

_RELEASE = "0.10"  # JAX's tracing interfaces change with each


@hookimpl
def tensorstep_backends() -> list[Backend]:
    return [Backend("jax", "jax", _attach, custodian=_custodian)]


def _attach(run: Run) -> Tracer:
    if not (version := sys.modules["jax"].__version__).startswith(f"{_RELEASE}."):
        raise TensorstepError(f"it needs JAX {_RELEASE}, and this is {version}")
    from tensorstep.plugins.backends.jax.tracer import JaxTracer

    return JaxTracer(run)


def _custodian(post: Post) -> Custodian:
    from tensorstep.plugins.backends.jax.custodian import JaxCustodian

    return JaxCustodian()
