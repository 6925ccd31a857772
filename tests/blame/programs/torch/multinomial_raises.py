import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 10)
with torch.no_grad():
    for temperature in (1.0, 0.1, 0.001):
        logits = model(torch.randn(1, 4)) / temperature
        weights = logits.exp()  # culprit: forward, error
        print(torch.multinomial(weights / weights.sum(), 1))
