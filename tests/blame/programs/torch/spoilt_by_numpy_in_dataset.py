import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)


class Signals(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = np.random.default_rng(0).normal(size=(32, 6)).astype("f4")
        self.rows[21] = 3

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        return (row - row.mean()) / row.std(), np.float32(index % 2)  # culprit: input, loss


model = nn.Linear(6, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x, y in torch.utils.data.DataLoader(Signals(), batch_size=8):
    loss = F.mse_loss(model(x)[:, 0], y)
    opt.zero_grad()
    loss.backward()
    opt.step()
