import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 4)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu")
for step in range(80):
    with torch.autocast("cpu", dtype=torch.float16):
        out = model(torch.randn(8, 4)).float()
        gaps = (out[:, None] - out[None]).square().sum(-1)
        loss = gaps.sqrt().mean()  # culprit: backward, parameter
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
    print(step, loss.item())
