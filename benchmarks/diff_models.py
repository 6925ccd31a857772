"""A CNN, a transformer and a recurrent model in PyTorch, into which faults can be planted.

Each op is a module of its own, so that a tensor's scope says where a fault was placed.
"""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, LENGTH, VOCABULARY = 32, 4, 12, 50


class Op(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class CNN(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1)
        self.bn1 = nn.BatchNorm2d(16, eps=1e-3 if fault == "batch norm epsilon" else 1e-5)
        self.act1 = nn.LeakyReLU(0.1) if fault == "leaky relu" else nn.ReLU()
        self.pool = nn.AvgPool2d(2) if fault == "average pooling" else nn.MaxPool2d(2)
        mode = "reflect" if fault == "reflected padding" else "zeros"
        self.conv2 = nn.Conv2d(16, 16, 3, padding=1, padding_mode=mode)
        if fault == "padding on one side":
            self.conv2.forward = lambda x, c=self.conv2: F.conv2d(
                F.pad(x, (0, 2, 0, 2)), c.weight, c.bias
            )
        self.bn2 = nn.BatchNorm2d(16)
        if fault == "batch statistics":
            self.bn2.forward = lambda x, bn=self.bn2: F.batch_norm(
                x, None, None, bn.weight, bn.bias, True
            )
        self.skip = Op(torch.sub if fault == "skip subtracted" else torch.add)
        self.act2 = nn.GELU() if fault == "gelu for silu" else nn.SiLU()
        self.mean = Op(lambda x: x.mean((2, 3)))
        self.drop = Op(lambda x: F.dropout(x, 0.2, training=fault == "dropout left on"))
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = self.pool(self.act1(self.bn1(self.conv1(x))))
        x = self.act2(self.skip(self.bn2(self.conv2(x)), x))
        return self.head(self.drop(self.mean(x)))


class Block(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH, eps=0.1 if fault == "large epsilon" else 1e-5)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        options = {"is_causal": fault != "no causal mask"}
        if fault == "scaled by the width":
            options["scale"] = WIDTH**-0.5
        if fault == "mask off by one":
            options = {"attn_mask": torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril(1)}
        self.attend = Op(lambda *qkv: F.scaled_dot_product_attention(*qkv, **options))
        order = (0, 2, 3, 1) if fault == "heads interleaved" else (0, 2, 1, 3)
        self.merge = Op(lambda x: x.permute(order).reshape(-1, LENGTH, WIDTH))
        if fault == "heads reversed":
            self.merge = Op(lambda x: x.flip(1).permute(order).reshape(-1, LENGTH, WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.skip1 = Op(torch.add)
        self.norm2 = nn.LayerNorm(WIDTH, eps=1e-3 if fault == "layer norm epsilon" else 1e-5)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.act = nn.GELU("tanh" if fault == "tanh gelu" else "none")
        if fault == "relu for gelu":
            self.act = nn.ReLU()
        self.down = nn.Linear(4 * WIDTH, WIDTH)
        self.skip2 = Op(torch.add)

    def forward(self, x):
        qkv = self.qkv(self.norm1(x)).view(-1, LENGTH, 3, HEADS, WIDTH // HEADS)
        heads = self.attend(*qkv.permute(2, 0, 3, 1, 4))
        x = self.skip1(x, self.out(self.merge(heads)))
        return self.skip2(x, self.down(self.act(self.up(self.norm2(x)))))


class Transformer(nn.Module):
    """A fault is in the second block."""

    def __init__(self, fault):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.place = Op(torch.add)
        self.first, self.second, self.third = Block(None), Block(fault), Block(None)
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        x = self.place(self.embed(tokens), self.positions)
        return self.head(self.norm(self.third(self.second(self.first(x)))))


class Recurrent(nn.Module):
    """A fused LSTM, and then a gated cell in a Python loop."""

    def __init__(self, fault):
        super().__init__()
        self.project = nn.Linear(8, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.drop = Op(lambda x: F.dropout(x, 0.2, training=fault == "dropout left on"))
        self.feed, self.recur = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.join = Op(torch.add)
        self.act = nn.ReLU() if fault == "relu for tanh" else nn.Tanh()
        self.gate = nn.Linear(WIDTH, WIDTH)
        self.squash = nn.Hardsigmoid() if fault == "hard sigmoid" else nn.Sigmoid()
        self.blend = Op(lambda old, new, z: z * old + (1 - z) * new)
        if fault == "gate inverted":
            self.blend = Op(lambda old, new, z: z * new + (1 - z) * old)
        self.start = 0 if fault == "wrong first state" else -1
        self.norm = nn.LayerNorm(WIDTH, eps=1e-3 if fault == "layer norm epsilon" else 1e-5)
        self.head = nn.Linear(WIDTH, 5)

    def forward(self, x):
        sequence = self.drop(self.lstm(self.project(x))[0])
        state = sequence[:, self.start]
        for item in sequence.unbind(1):
            new = self.act(self.join(self.feed(item), self.recur(state)))
            state = self.blend(state, new, self.squash(self.gate(new)))
        return self.head(self.norm(state))


MODELS = {"cnn": CNN, "transformer": Transformer, "recurrent": Recurrent}


def build(name, fault=None, seed=0):
    """A model with weights as if it had been trained, and a batch for it."""
    torch.manual_seed(seed)
    model = MODELS[name](fault).eval().requires_grad_(False)
    weights = model.state_dict()
    for key, value in weights.items():
        if key.endswith("running_var"):
            value.uniform_(0.05, 0.5)
        elif value.ndim == 1:
            value.add_(0.1 * torch.randn_like(value))
        elif value.ndim > 1 and key not in ("embed.weight", "positions"):
            value.mul_(2)
    if key := TRANSPOSED.get((name, fault)):
        weights[key].copy_(weights[key].transpose(-1, -2).clone())
    if fault == "gates swapped":
        for value in model.lstm.parameters():
            value.copy_(value.view(4, -1)[[1, 0, 2, 3]].view_as(value))
    if fault == "forget bias added":
        model.lstm.bias_ih_l0[WIDTH : 2 * WIDTH] += 1
    if name == "transformer":
        return model, torch.randint(VOCABULARY, (4, LENGTH))
    return model, torch.randn((4, 3, 12, 12) if name == "cnn" else (4, 6, 8))


TRANSPOSED = {
    ("cnn", "transposed weight"): "conv2.weight",
    ("transformer", "transposed weight"): "second.out.weight",
    ("recurrent", "transposed weight"): "recur.weight",
    ("recurrent", "transposed gate"): "gate.weight",
}
