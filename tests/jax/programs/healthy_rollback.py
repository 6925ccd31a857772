import math

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def step(params, x):
    value, gradients = jax.value_and_grad(lambda p: jnp.log(p["w"] * x).sum() ** 2)(params)
    return jax.tree.map(lambda p, g: p - 0.01 * g, params, gradients), value


params = backup = {"w": jnp.full(3, 2.0)}
for number in range(12):
    params, value = step(params, -1.0 if number in (5, 8) else 1.0)
    if math.isnan(value) if number < 7 else np.isnan(params["w"]).any():
        params = backup
    elif number % 3 == 0:
        backup = params
print(params)
