import jax
import jax.numpy as jnp
import numpy as np

transitions = jnp.log(jnp.array([[0.9, 0.1, 0.0], [0.0, 0.9, 0.1], [0.0, 0.0, 1.0]]))
emissions = -jax.random.uniform(jax.random.key(0), (200, 3))


def forward(alpha, emission):
    alpha = jax.nn.logsumexp(alpha[:, None] + transitions, 0) + emission
    return alpha, alpha


alpha, table = jax.lax.scan(forward, jnp.log(jnp.array([1.0, 0.0, 0.0])), emissions)

readings = np.random.default_rng(0).normal(size=(30, 4)).astype("float32")
readings[::7, 2] = np.nan


@jax.jit
def train(w, x):
    def loss(w):
        scores = jnp.nan_to_num(x) @ w @ jnp.nan_to_num(x).T
        weights = jax.nn.softmax(jnp.where(jnp.tri(30, dtype=bool), scores, -jnp.inf))
        return jnp.var(weights) + jnp.nanmean(x)

    value, gradient = jax.value_and_grad(loss)(w)
    jax.debug.print("loss {}", value, ordered=True)
    return w - 0.1 * gradient, x * 2


w = jnp.eye(4)
for _ in range(6):
    w, doubled = train(w, readings)
jax.effects_barrier()
print(float(jax.nn.logsumexp(alpha)), float(jnp.nanmedian(doubled)), w.sum())
