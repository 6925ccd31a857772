from functools import partial

import jax
import jax.numpy as jnp

jax.config.update("jax_num_cpu_devices", 2)


def loss(w, xs):
    def cell(h, x):
        gate = jnp.log1p(x * w)  # culprit: forward, loss
        return jnp.tanh(h + gate), None

    return jax.lax.scan(cell, jnp.zeros(3), xs)[0].sum()


@partial(jax.pmap, axis_name="d")
def step(w, xs):
    value, g = jax.value_and_grad(loss)(w, xs)
    return w - 0.01 * jax.lax.pmean(g, "d"), value


w = jnp.ones((2, 3))
for i in range(5):
    w, value = step(w, jnp.ones((2, 6, 3)).at[1, 4, 0].set(-3.0 if i == 2 else 1.0))
    print(value)
