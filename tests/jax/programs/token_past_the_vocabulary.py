import jax
import jax.numpy as jnp

k1, k2 = jax.random.split(jax.random.PRNGKey(0))
table = 0.3 * jax.random.normal(k1, (16, 8))
batches = jax.random.randint(k2, (8, 6), 0, 16).at[5, 3].set(16)
bias = jnp.where(jnp.tri(6, dtype=bool), 0.0, -jnp.inf)


def loss_fn(t, ids):
    h = jnp.take(t, ids, axis=0)  # culprit: forward, loss
    scores = h @ h.T + bias
    attn = jax.nn.softmax(scores)
    logp = jax.nn.log_softmax(attn @ h @ t.T)
    return -jnp.mean(jnp.sum(logp[:-1] * jax.nn.one_hot(ids[1:], 16), -1))


@jax.jit
def train(t, ids):
    loss, g = jax.value_and_grad(loss_fn)(t, ids)
    return t - 0.1 * g, loss


for step, ids in enumerate(batches):
    table, loss = train(table, ids)
    print("step", step, "loss", float(loss))
