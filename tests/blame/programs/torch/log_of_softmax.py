import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
model = nn.Linear(4, 3)
opt = torch.optim.SGD(model.parameters(), lr=2.0)
x = torch.randn(32, 4) * 10
y = F.one_hot(x[:, :3].argmax(1), 3)
for _ in range(30):
    p = model(x).softmax(-1)
    log_p = p.log()  # culprit: forward, loss
    loss = -(y * log_p).sum(-1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
