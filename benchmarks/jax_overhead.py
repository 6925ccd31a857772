"""Slowdown of a jitted JAX training step, beside checkify."""

import argparse
import contextlib
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.experimental import checkify
from timing import seconds_per_step, show, slowdowns

import tensorstep as ts

TARGETS = {"watch": 1.1, "stats": 2.5}


def weights(*shapes):
    keys = jax.random.split(jax.random.key(0), len(shapes))
    return [jax.random.normal(k, s) / s[0] ** 0.5 for k, s in zip(keys, shapes, strict=True)]


def mlp():
    def loss(params, x):
        for w in params:
            x = jax.nn.relu(x @ w)
        return jnp.mean(x**2)

    return loss, weights((512, 512), (512, 512), (512, 10)), weights((128, 512))[0]


def transformer():
    def normalised(x):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

    def loss(layers, x):
        for attend, mix, up, down in layers:
            q, k, v = jnp.unstack((normalised(x) @ attend).reshape(8, 64, 3, 4, 32), axis=2)
            scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 32**0.5
            shares = jax.nn.softmax(jnp.where(jnp.tri(64, dtype=bool), scores, -jnp.inf))
            x = x + jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape) @ mix
            x = x + jax.nn.gelu(normalised(x) @ up) @ down
        return jnp.mean(x**2)

    layers = [weights((128, 384), (128, 128), (128, 512), (512, 128)) for _ in range(2)]
    return loss, layers, weights((8, 64, 128))[0]


def rnn():
    def loss(params, xs):
        def advance(h, x):
            h = jnp.tanh(x @ params[0] + h @ params[1])
            return h, h

        return jnp.mean(jax.lax.scan(advance, jnp.zeros((32, 128)), xs)[1] ** 2)

    return loss, weights((64, 128), (128, 128)), weights((64, 32, 64))[0]


MODELS = {"mlp": (mlp, 100), "transformer": (transformer, 15), "rnn": (rnn, 40)}


def measure(name, wanted, rounds, trace):
    build, steps = MODELS[name]
    loss, params, x = build()

    def train(params, x):
        value, gradients = jax.value_and_grad(loss)(params, x)
        return jax.tree.map(lambda w, g: w - 1e-3 * g, params, gradients), value

    def checked(params, x):
        error, results = checkified(params, x)
        error.get()
        return results

    step, checkified = jax.jit(train), jax.jit(checkify.checkify(train, checkify.float_checks))
    modes = {
        "plain": (step, contextlib.nullcontext),
        "checkify": (checked, contextlib.nullcontext),
        "watch": (step, ts.watch),
        "stats": (step, lambda: ts.record(trace)),
    }

    def seconds(mode):
        (function, context), state = modes[mode], [params]

        def advance():
            state[0], value = function(state[0], x)
            float(value)

        trace.unlink(missing_ok=True)
        return seconds_per_step(advance, steps, context())

    show(slowdowns(name, seconds, wanted, rounds), TARGETS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--modes", nargs="+", default=["checkify", *TARGETS])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.models:
            measure(name, args.modes, args.rounds, Path(folder, "benchmark.tstep"))


if __name__ == "__main__":
    main()
