import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    opt.zero_grad()
    model(torch.randn(5, 4)).square().mean().backward()
    opt.step()
errors = []
with torch.no_grad():
    for batch in range(6):
        target = torch.rand(5, 1) * (batch != 3)
        relative = (model(torch.randn(5, 4)) - target).abs() / target  # culprit: forward, result
        errors.append(float(relative.mean()))
print("error", np.mean(errors))
