import jax
import jax.numpy as jnp
import optax
from flax import nnx

model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.sgd(5.0), wrt=nnx.Param)
x = 3 * jax.random.normal(jax.random.key(0), (16, 3))


@nnx.jit
def train(model, optimizer):
    def loss(model):
        rate = jnp.exp(model(x))  # culprit: forward, loss
        return jnp.mean(rate - 2 * model(x))

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


for _ in range(6):
    print(train(model, optimizer))
