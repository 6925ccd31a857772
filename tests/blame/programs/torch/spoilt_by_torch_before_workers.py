import torch
from torch import nn

x = torch.randn(32, 4)
x[:, 2] = 1
x = (x - x.mean(0)) / x.std(0)  # culprit: input, loss
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for (batch,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), 8, num_workers=1):
    model(batch).square().mean().backward()
    opt.step()
