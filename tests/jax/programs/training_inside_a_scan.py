import jax
import jax.numpy as jnp
import optax

optimizer = optax.sgd(0.25)


def loss(w):
    return jnp.sqrt(jnp.sum((w - 1) ** 2))  # culprit: backward, parameter


def train(carry, _):
    w, state = carry
    updates, state = optimizer.update(jax.grad(loss)(w), state)
    return (optax.apply_updates(w, updates), state), loss(w)


w = jnp.array([3.0])
(w, _), losses = jax.lax.scan(train, (w, optimizer.init(w)), length=500)
print("final loss", losses[-1])
