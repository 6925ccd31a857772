"""The models of diff_models.py as one would port them to JAX: channels last, nothing fused."""

import jax
import jax.numpy as jnp
import numpy as np
from diff_models import HEADS, WIDTH


def convert(weights):
    """PyTorch's state dict in JAX's layouts, with q, k and v apart."""
    found = {}
    for key, tensor in weights.items():
        value = tensor.numpy()
        if ".qkv." in key:
            for letter, part in zip("qkv", np.split(value, 3), strict=True):
                found[key.replace("qkv", letter)] = part.T
        elif value.ndim == 4:
            found[key] = value.transpose(2, 3, 1, 0)
        elif value.ndim:
            found[key] = value if key in ("embed.weight", "positions") else value.T
    return jax.tree.map(jnp.asarray, found)


def dense(p, name, x):
    return x @ p[f"{name}.weight"] + p[f"{name}.bias"]


def layer_norm(p, name, x, epsilon=1e-5):
    mean = x.mean(-1, keepdims=True)
    variance = jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean)
    return (x - mean) * (jax.lax.rsqrt(variance + epsilon) * p[f"{name}.weight"]) + p[
        f"{name}.bias"
    ]


def batch_norm(p, name, x, epsilon=1e-5):
    scale = p[f"{name}.weight"] / jnp.sqrt(p[f"{name}.running_var"] + epsilon)
    return (x - p[f"{name}.running_mean"]) * scale + p[f"{name}.bias"]


def conv(p, name, x, mode="constant"):
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], mode)
    axes = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, p[f"{name}.weight"], (1, 1), "VALID", None, None, axes)
    return y + p[f"{name}.bias"]


def dropout(x, on):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.8, x.shape), x / 0.8, 0) if on else x


def cnn(p, x, fault):
    x = batch_norm(p, "bn1", conv(p, "conv1", x), 1e-3 if fault == "batch norm epsilon" else 1e-5)
    x = jax.nn.leaky_relu(x, 0.1) if fault == "leaky relu" else jax.nn.relu(x)
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    y = conv(p, "conv2", x, "reflect" if fault == "reflected padding" else "constant")
    x = jax.nn.silu(batch_norm(p, "bn2", y) + x)
    return dense(p, "head", dropout(x.mean((1, 2)), fault == "dropout left on"))


def block(p, name, x, fault):
    h = layer_norm(p, f"{name}.norm1", x)
    q, k, v = (dense(p, f"{name}.{part}", h).reshape(*x.shape[:2], HEADS, -1) for part in "qkv")
    scores = jnp.einsum("bqhd,bkhd->bhqk", q / (WIDTH // HEADS) ** 0.5, k)
    if fault != "no causal mask":
        scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -1e9)
    merged = "bqdh" if fault == "heads interleaved" else "bqhd"
    heads = jnp.einsum(f"bhqk,bkhd->{merged}", jax.nn.softmax(scores), v)
    x = x + dense(p, f"{name}.out", heads.reshape(x.shape))
    h = layer_norm(p, f"{name}.norm2", x, 1e-3 if fault == "layer norm epsilon" else 1e-5)
    h = jax.nn.gelu(dense(p, f"{name}.up", h), approximate=fault == "tanh gelu")
    return x + dense(p, f"{name}.down", h)


def transformer(p, tokens, fault):
    x = p["embed.weight"][tokens] + p["positions"]
    for name in ("first", "second", "third"):
        x = block(p, name, x, fault if name == "second" else None)
    return dense(p, "head", layer_norm(p, "norm", x))


def recurrent(p, x, fault):
    def lstm(carry, item):
        h, c = carry
        bias = p["lstm.bias_ih_l0"] + p["lstm.bias_hh_l0"]
        i, f, g, o = jnp.split(
            item @ p["lstm.weight_ih_l0"] + h @ p["lstm.weight_hh_l0"] + bias, 4, -1
        )
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    def cell(state, item):
        act = jax.nn.relu if fault == "relu for tanh" else jnp.tanh
        new = act(dense(p, "feed", item) + dense(p, "recur", state))
        z = jax.nn.sigmoid(dense(p, "gate", new))
        return new + z * (state - new), None

    zeros = jnp.zeros((len(x), WIDTH))
    sequence = jax.lax.scan(lstm, (zeros, zeros), dense(p, "project", x).swapaxes(0, 1))[1]
    sequence = dropout(sequence, fault == "dropout left on")
    state = jax.lax.scan(cell, sequence[-1], sequence)[0]
    epsilon = 1e-3 if fault == "layer norm epsilon" else 1e-5
    return dense(p, "head", layer_norm(p, "norm", state, epsilon))


PORTS = {"cnn": cnn, "transformer": transformer, "recurrent": recurrent}
