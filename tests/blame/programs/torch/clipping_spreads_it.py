import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
opt = torch.optim.AdamW(net.parameters(), foreach=True)
for _ in range(3):
    out = F.normalize(net(torch.randn(8, 4)), dim=-1)
    angle = (out @ out.T).clamp(-1, 1).acos()  # culprit: backward, parameter
    opt.zero_grad()
    angle.mean().backward()
    nn.utils.clip_grad_norm_(net.parameters(), 1.0, foreach=True)
    opt.step()
