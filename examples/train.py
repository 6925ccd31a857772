"""A PyTorch classifier whose loss turns NaN at step 3."""

import argparse

import torch
from model import Classifier

torch.manual_seed(0)
features = torch.randn(48, 16)
labels = features[:, :4].argmax(dim=1)
features[29] = 0  # a blank record, as real data has
batches = list(zip(features.split(8), labels.split(8), strict=True))


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, (x, y) in enumerate(batches):
        loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=1)
    train(Classifier(), batches * parser.parse_args().epochs)
