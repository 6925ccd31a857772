import jax
import jax.numpy as jnp


@jax.custom_vjp
def magnitude(x):
    return jnp.abs(x)


def backward(x, cotangent):
    return (cotangent * x / jnp.abs(x),)  # culprit: backward, parameter


magnitude.defvjp(lambda x: (jnp.abs(x), x), backward)


@jax.checkpoint
def penalty(w):
    return magnitude(w).sum()


@jax.jit
def train(w):
    return w - 0.5 * jax.grad(lambda w: penalty(w) + 0.0 * w.sum())(w)


w = jnp.array([1.0, 3.0])
for _ in range(5):
    w = train(w)
print(w)
