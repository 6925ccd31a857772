import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(16, 3)
features = torch.zeros(16, 3)
features[:, 0] = x[:, 0].log()
features[:, 1] = x[:, 1].sqrt()  # culprit: forward, loss
features[:, 2] = (x[:, 2] * 3).asin()
used = torch.cat([features, x], 1)[:, [1, 4]]
model = nn.Linear(2, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
model(used).sum().backward()
opt.step()
