import jax
import jax.numpy as jnp
import numpy as np

data = np.random.default_rng(0).normal(size=(64, 3))
data[:, 1] = 2.0
data = (data - data.mean(0)) / data.std(0)  # culprit: input, loss


@jax.jit
def train(w, x):
    loss, gradient = jax.value_and_grad(lambda w: jnp.mean((x @ w - 1) ** 2))(w)
    return w - 0.1 * gradient, loss


w = jnp.zeros(3)
for start in range(0, 64, 16):
    w, loss = train(w, data[start : start + 16])
print("loss", float(loss))
