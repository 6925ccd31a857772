import torch

torch.manual_seed(0)
x, y = torch.randn(32, 4) * 30, torch.randn(32)
w = torch.zeros(4, requires_grad=True)
for step in range(60):
    residual = x @ w - y
    loss = residual.square().mean()  # culprit: forward, loss
    loss.backward()
    w.data -= 0.1 * w.grad
    w.grad = None
    print(step, loss.item())
