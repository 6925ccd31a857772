"""The training steps that overhead is measured on."""

import torch
from torch import nn
from torch.nn import functional as F


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(32), nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(self.norm(x))))


class Layer(nn.Module):
    def __init__(self, width=256, heads=4, length=128):
        super().__init__()
        self.heads = heads
        self.before, self.between = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.register_buffer("future", torch.ones(length, length, dtype=torch.bool).triu(1))

    def forward(self, x):
        parts = self.qkv(self.before(x)).unflatten(-1, (3, self.heads, -1))
        q, k, v = parts.permute(2, 0, 3, 1, 4)
        scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(self.future, -torch.inf)
        x = x + self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.between(x))))


class Convolutional(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, 1, 1, bias=False),
            nn.BatchNorm2d(after),
        )
        self.skip = nn.Identity() if stride == 1 else nn.Conv2d(before, after, 1, stride)

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def mlp():
    """12 residual blocks of width 32, batch 8: many tiny ops."""
    model = nn.Sequential(*(Residual() for _ in range(12)))
    return model, torch.randn(8, 32), torch.randint(32, (8,))


def gpt():
    """4 layers, width 256, 4 heads, sequence 128, vocabulary 1,024, batch 8, with a -Inf mask."""
    layers = (Layer() for _ in range(4))
    head = (nn.LayerNorm(256), nn.Linear(256, 1024), nn.Flatten(0, 1))
    model = nn.Sequential(nn.Embedding(1024, 256), *layers, *head)
    return model, torch.randint(1024, (8, 128)), torch.randint(1024, (8 * 128,))


def gpt2():
    """GPT-2's size: 12 layers, width 768, sequence 1,024, vocabulary 50,257, batch 4. For a GPU."""
    layers = (Layer(768, 12, 1024) for _ in range(12))
    head = (nn.LayerNorm(768), nn.Linear(768, 50257), nn.Flatten(0, 1))
    model = nn.Sequential(nn.Embedding(50257, 768), *layers, *head)
    return model, torch.randint(50257, (4, 1024)), torch.randint(50257, (4 * 1024,))


def conv():
    """6 residual blocks of 16, 32 and 64 channels with batch norm, 32x32, batch 32."""
    widths = (16, 16, 16, 32, 32, 64, 64)
    blocks = map(Convolutional, widths, widths[1:])
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), *blocks, *head)
    return model, torch.randn(32, 3, 32, 32), torch.randint(10, (32,))


MODELS = {"mlp": mlp, "gpt": gpt, "conv": conv}
LARGE = {"gpt2": gpt2}


def training_step(name, device="cpu"):
    """Forward, backward and AdamW, as a function."""
    torch.manual_seed(0)
    model, inputs, targets = (part.to(device) for part in (MODELS | LARGE)[name]())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step():
        loss = F.cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step
