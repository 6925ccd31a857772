import jax
import jax.numpy as jnp

means = jnp.array([-1.0, 0.0, 1.0])
trans = 0.8 * jnp.eye(3) + 0.2 * jnp.roll(jnp.eye(3), 1, axis=1)
obs = 0.5 * jax.random.normal(jax.random.PRNGKey(0), (50,))
obs = obs.at[31].set(9.0)


def advance(belief, y):
    like = jnp.exp(-0.5 * ((y - means) / 0.3) ** 2)
    joint = (belief @ trans) * like
    total = joint.sum()
    belief = joint / total  # culprit: forward, result
    return belief, belief @ means


@jax.jit
def track(ys):
    _, estimate = jax.lax.scan(advance, jnp.ones(3) / 3, ys)
    return jnp.mean((estimate - ys) ** 2)


print("tracking error", float(track(obs)))
