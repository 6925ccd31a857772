"""The model of train.py, with a normalisation of its own."""

from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        centred = x - x.mean(dim=1, keepdim=True)
        scale = centred.square().mean(dim=1, keepdim=True).sqrt()
        return centred / scale


class Encoder(nn.Module):
    def __init__(self, features, width):
        super().__init__()
        self.embed = nn.Linear(features, width, bias=False)
        self.norm = Norm()

    def forward(self, x):
        return self.norm(self.embed(x)).tanh()


class Classifier(nn.Module):
    def __init__(self, features=16, width=32, classes=4):
        super().__init__()
        self.encoder = Encoder(features, width)
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.encoder(x))
