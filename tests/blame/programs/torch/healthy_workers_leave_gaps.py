import random

import numpy as np
import torch
from torch import nn


class Readings(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        x = torch.rand(4) + torch.tensor(np.random.rand(4)).float() + random.random()
        counts = torch.tensor([index % 3, 1.0])
        return x, counts / counts


torch.manual_seed(0)
model = nn.Linear(4, 2)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
loader = torch.utils.data.DataLoader(Readings(), 4, True, num_workers=1, persistent_workers=True)
for _ in range(2):
    for x, y in loader:
        known = ~y.isnan()
        loss = (model(x)[known] - y[known]).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        print(loss.item())
