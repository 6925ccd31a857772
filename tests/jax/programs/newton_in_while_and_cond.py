import jax
import jax.numpy as jnp
from jax import lax


def improve(state):
    x, count = state
    error = lax.cond(
        x > 50,
        lambda: x / 50,
        lambda: jnp.log(x) - 1,  # culprit: forward, result
    )
    return x - error * x, count + 1


@jax.jit
@jax.vmap
def solve(start):
    return lax.while_loop(lambda s: (s[1] < 20) & (s[0] != jnp.e), improve, (start, 0))[0]


print("mean root", solve(jnp.array([2.0, 3.0, 9.0])).mean().item())
