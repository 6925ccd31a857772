import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(model.parameters(), fused=True)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18, growth_interval=2)
x = torch.randn(16, 8)
for step in range(13):
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.mse_loss(model(x), 5 * x[:, :1])
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(opt)
    scaler.update()
    print(step, loss.item(), norm.item())
