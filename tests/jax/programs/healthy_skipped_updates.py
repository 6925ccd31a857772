import jax
import jax.numpy as jnp
import optax

optimizer = optax.apply_if_finite(optax.adam(0.1), 5)
batches = jnp.ones((8, 3)).at[jnp.array([2, 7]), 0].set(-1.0)


def loss(w, x):
    return jnp.sum(jnp.log(x * w) ** 2)


@jax.jit
def guarded(w, state, x):
    value, gradient = jax.value_and_grad(loss)(w, x)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(w, updates), state, value


@jax.jit
def plain(w, x):
    value, gradient = jax.value_and_grad(loss)(w, x)
    return w - 0.1 * gradient, value


w = jnp.full(3, 2.0)
state = optimizer.init(w)
for x in batches:
    w, state, value = guarded(w, state, x)
for x in batches:
    proposed, value = plain(w, x)
    if jnp.isfinite(value):
        w = proposed
print(w)
