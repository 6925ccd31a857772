import torch
import torch.nn.functional as F

torch.manual_seed(0)
x = torch.randn(64, 6)
y = (x[:, 0] > 0).float()
model = torch.nn.Linear(6, 1)
opt = torch.optim.Adam(model.parameters(), lr=0.3)


def focal(logits, target, gamma=0.5):
    ce = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    p_true = torch.exp(-ce)
    miss = 1 - p_true
    weight = miss.pow(gamma)  # culprit: backward, parameter
    return (weight * ce).mean()


for step in range(80):
    loss = focal(model(x).squeeze(1), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 9:
        print("step", step, "loss", loss.item())
