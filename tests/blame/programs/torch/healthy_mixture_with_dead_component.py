import torch

torch.manual_seed(0)
x = torch.randn(64, 1)
means = torch.randn(3, requires_grad=True)
log_weights = torch.tensor([0.5, 0.5, 0.0]).log()
for _ in range(5):
    loss = -(log_weights - (x - means).square() / 2).logsumexp(1).mean()
    loss.backward()
    with torch.no_grad():
        means -= 0.1 * means.grad
        means.grad.zero_()
print("loss", loss.item())
print("log weights", log_weights)
