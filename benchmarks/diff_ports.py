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


def conv(p, name, x, mode="constant", sides=(1, 1)):
    x = jnp.pad(x, [(0, 0), sides, sides, (0, 0)], mode)
    axes = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, p[f"{name}.weight"], (1, 1), "VALID", None, None, axes)
    return y + p[f"{name}.bias"]


def dropout(x, on):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.8, x.shape), x / 0.8, 0) if on else x


def cnn(p, x, fault):
    x = batch_norm(p, "bn1", conv(p, "conv1", x), 1e-3 if fault == "batch norm epsilon" else 1e-5)
    x = jax.nn.leaky_relu(x, 0.1) if fault == "leaky relu" else jax.nn.relu(x)
    window = (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
    if fault == "average pooling":
        x = jax.lax.reduce_window(x, 0.0, jax.lax.add, *window) / 4
    else:
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *window)
    mode = "reflect" if fault == "reflected padding" else "constant"
    y = conv(p, "conv2", x, mode, (0, 2) if fault == "padding on one side" else (1, 1))
    if fault == "batch statistics":
        p = p | {"bn2.running_mean": y.mean((0, 1, 2)), "bn2.running_var": y.var((0, 1, 2))}
    y = batch_norm(p, "bn2", y)
    x = y - x if fault == "skip subtracted" else y + x
    x = jax.nn.gelu(x, approximate=False) if fault == "gelu for silu" else jax.nn.silu(x)
    return dense(p, "head", dropout(x.mean((1, 2)), fault == "dropout left on"))


def block(p, name, x, fault):
    h = layer_norm(p, f"{name}.norm1", x, 0.1 if fault == "large epsilon" else 1e-5)
    q, k, v = (dense(p, f"{name}.{part}", h).reshape(*x.shape[:2], HEADS, -1) for part in "qkv")
    depth = WIDTH if fault == "scaled by the width" else WIDTH // HEADS
    scores = jnp.einsum("bqhd,bkhd->bhqk", q / depth**0.5, k)
    if fault != "no causal mask":
        seen = jnp.tri(x.shape[1], k=int(fault == "mask off by one"), dtype=bool)
        scores = jnp.where(seen, scores, -1e9)
    merged = "bqdh" if fault == "heads interleaved" else "bqhd"
    heads = jnp.einsum(f"bhqk,bkhd->{merged}", jax.nn.softmax(scores), v)
    heads = heads[:, :, ::-1] if fault == "heads reversed" else heads
    x = x + dense(p, f"{name}.out", heads.reshape(x.shape))
    h = layer_norm(p, f"{name}.norm2", x, 1e-3 if fault == "layer norm epsilon" else 1e-5)
    h = dense(p, f"{name}.up", h)
    h = jax.nn.relu(h) if fault == "relu for gelu" else jax.nn.gelu(h, fault == "tanh gelu")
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
        squash = jax.nn.hard_sigmoid if fault == "hard sigmoid" else jax.nn.sigmoid
        z = squash(dense(p, "gate", new))
        old, new = (new, state) if fault == "gate inverted" else (state, new)
        return new + z * (old - new), None

    zeros = jnp.zeros((len(x), WIDTH))
    sequence = jax.lax.scan(lstm, (zeros, zeros), dense(p, "project", x).swapaxes(0, 1))[1]
    sequence = dropout(sequence, fault == "dropout left on")
    state = jax.lax.scan(cell, sequence[0 if fault == "wrong first state" else -1], sequence)[0]
    epsilon = 1e-3 if fault == "layer norm epsilon" else 1e-5
    return dense(p, "head", layer_norm(p, "norm", state, epsilon))


PORTS = {"cnn": cnn, "transformer": transformer, "recurrent": recurrent}
