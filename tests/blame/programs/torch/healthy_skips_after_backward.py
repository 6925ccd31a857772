import math

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=1e-2)
total = 0.0
for step in range(10):
    x = torch.randn(8, 4)
    keep = torch.arange(8) < (0 if step in (3, 7) else 5)
    loss = model(x)[keep].square().mean()
    loss.backward()
    if math.isfinite(loss.item()):
        opt.step()
        total += loss.item()
    opt.zero_grad(set_to_none=False)
print("total", total)
