import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
raw = np.random.default_rng(0).poisson(3.0, size=(64, 4))
features = np.log(raw)  # culprit: input, loss
dataset = torch.utils.data.TensorDataset(torch.tensor(features, dtype=torch.float32))
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for (x,) in torch.utils.data.DataLoader(dataset, batch_size=16, num_workers=1):
    loss = model(x).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
