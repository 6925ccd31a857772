"""The encoder of model.py, and with --numpy a port of it that has a mistake."""

import sys

import numpy as np

rng = np.random.default_rng(0)
x = rng.normal(size=(8, 16)).astype("float32")
weight = rng.normal(size=(32, 16)).astype("float32")


def original():
    import torch
    from model import Encoder

    encoder = Encoder(16, 32)
    encoder.load_state_dict({"embed.weight": torch.from_numpy(weight)})
    return encoder(torch.from_numpy(x))


def port():
    hidden = x @ weight.T
    centred = hidden - hidden.mean(axis=1, keepdims=True)
    scale = hidden.std(axis=1, keepdims=True, ddof=1)
    return np.tanh(centred / scale)


print((port() if "--numpy" in sys.argv else original())[0, :4])
