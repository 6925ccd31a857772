from functools import partial

import jax
import jax.numpy as jnp

jax.config.update("jax_num_cpu_devices", 2)


def loss(w, x):
    return jnp.mean(jnp.log(x * w) ** 2)  # culprit: forward, loss


@partial(jax.pmap, axis_name="devices")
def train(w, x):
    value, gradient = jax.value_and_grad(loss)(w, x)
    return w - 0.1 * jax.lax.pmean(gradient, "devices"), jax.lax.pmean(value, "devices")


w = jnp.ones((2, 3))
batches = jnp.full((4, 2, 3), 2.0).at[2, 1, 0].set(-1.0)
for x in batches:
    w, value = train(w, x)
print(value[0])
