import jax
import jax.numpy as jnp

counts = jnp.array([[3.0, 1.0], [0.0, 0.0], [1.0, 4.0]])


@jax.jit
def accuracy(counts, labels):
    shares = counts / counts.sum(1, keepdims=True)  # culprit: forward, result
    return jnp.mean(jnp.argmax(shares, 1) == labels)


print("accuracy", float(accuracy(counts, jnp.array([0, 1, 1]))))
