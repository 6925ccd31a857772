import jax
import jax.numpy as jnp

pos = jax.random.normal(jax.random.PRNGKey(0), (6, 2))
rest = 1.0 - jnp.eye(6)


def energy(p):
    delta = p[:, None] - p[None, :]
    length = jnp.linalg.norm(delta, axis=-1)  # culprit: backward, parameter
    stretch = length - rest
    return jnp.sum(stretch**2)


@jax.jit
def relax(p):
    value, grad = jax.value_and_grad(energy)(p)
    return p - 0.02 * grad, value


for step in range(4):
    pos, value = relax(pos)
    print("step", step, "energy", float(value))
