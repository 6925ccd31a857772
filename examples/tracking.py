"""A hidden Markov filter in JAX, whose belief turns NaN inside a compiled scan."""

import jax
import jax.numpy as jnp

transition = jnp.array([[0.9, 0.1], [0.2, 0.8]])
levels = jnp.array([0.0, 1.0])
readings = jnp.linspace(0, 1, 50).at[31].set(25.0)  # a spike, as real sensors give


def update(belief, reading):
    likelihood = jnp.exp(-2 * (reading - levels) ** 2)
    joint = (belief @ transition) * likelihood
    belief = joint / joint.sum()
    return belief, belief[1]


@jax.jit
def track(readings):
    return jax.lax.scan(update, jnp.array([0.5, 0.5]), readings)[0]


print("belief", track(readings))
