import torch
import torch.nn.functional as F

torch.manual_seed(0)
x = torch.randn(32, 5)
y = x @ torch.randn(5, 3)
y[torch.rand(32, 3) < 0.2] = float("nan")
known = ~y.isnan()
model = torch.nn.Linear(5, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    pred = model(x)
    err = F.mse_loss(pred, y, reduction="none")  # culprit: backward, parameter
    err = torch.where(known, err, 0.0)
    loss = err.sum() / known.sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print("step", step, "loss", loss.item())
