import jax
import jax.numpy as jnp

x = jnp.array([0.5, -1.0, 2.0, 1.5])


def loss(w):
    z = w * x
    logs = jnp.sqrt(z)  # culprit: backward, parameter
    return jnp.sum((jnp.where(z > 0, logs, 0.0) - 1) ** 2)


w = jnp.ones(4)
for _ in range(3):
    w = w - 0.1 * jax.grad(loss)(w)
print(w)
