import flax.linen as nn
import jax
import jax.numpy as jnp
import optax


class Normalise(nn.Module):
    def __call__(self, x):
        variance = jnp.mean(x * x, 0) - jnp.mean(x, 0) ** 2 - 1e-3
        return (x - x.mean(0)) / jnp.sqrt(variance)  # culprit: forward, loss


class Model(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.relu(Normalise()(nn.Dense(8)(x))))


model, optimizer = Model(), optax.adam(1e-2)
batches = jax.random.normal(jax.random.key(0), (6, 16, 4)).at[3].set(1.0)
params = model.init(jax.random.key(1), batches[0])
state = optimizer.init(params)


@jax.jit(donate_argnums=(0, 1))
def train(params, state, x):
    loss, grads = jax.value_and_grad(lambda p: jnp.mean(model.apply(p, x) ** 2))(params)
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(params, updates), state, loss


for x in batches:
    params, state, loss = train(params, state, x)
    print(f"loss {loss:.3f}")
