"""The backend through the suite that a third party's gets."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from tensorstep.testing import BackendSuite


class TestFunctionsOfJaxNumpy(BackendSuite):
    backend = "jax"

    def tensor(self, array):
        return jnp.asarray(array)

    def array(self, tensor):
        return np.asarray(tensor)

    def log(self, x):
        return jnp.log(x)

    def add(self, x, y):
        return x + y


class TestPrimitives(TestFunctionsOfJaxNumpy):
    def log(self, x):
        return lax.log(x)

    def add(self, x, y):
        return lax.add(x, y)
