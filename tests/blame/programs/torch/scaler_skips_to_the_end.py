import torch

torch.manual_seed(0)
model = torch.nn.Linear(3, 3)
opt = torch.optim.SGD(model.parameters(), 0.1)
scaler = torch.amp.GradScaler("cpu")
for _ in range(20):
    z = model(torch.randn(4, 3))
    loss = (z[:, None] - z).square().sum(-1).sqrt().mean()  # culprit: backward, parameter
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
print("loss", loss.item())
