import jax
import jax.numpy as jnp


@jax.jit
def advance(u):
    flux = jnp.exp(u)  # culprit: forward, state
    return u + 0.3 * (flux - jnp.roll(flux, 1))


u = jnp.linspace(0.0, 2.0, 8)
for _ in range(40):
    u = advance(u)
print("finished")
