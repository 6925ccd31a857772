import math

import torch


def trial(lr):
    torch.manual_seed(0)
    x = torch.randn(32, 4)
    y = x.sum(1, keepdim=True)
    model = torch.nn.Linear(4, 1)
    opt = torch.optim.SGD(model.parameters(), lr=lr)
    for _ in range(60):
        loss = torch.nn.functional.mse_loss(model(x), y)
        if not torch.isfinite(loss):
            return math.inf
        opt.zero_grad()
        loss.backward()
        opt.step()
    return loss.item()


scores = {lr: trial(lr) for lr in (0.01, 0.1, 100.0)}
print(scores)
print("best", min(scores, key=scores.get))
