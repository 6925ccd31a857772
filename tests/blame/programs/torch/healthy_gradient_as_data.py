import torch

torch.manual_seed(0)
m = torch.nn.Linear(3, 3)
o = torch.optim.SGD(m.parameters(), 0.1)
for _ in range(3):
    x = torch.randn(2, 3, requires_grad=True)
    score = m(x).masked_fill(torch.eye(3)[0].bool(), -torch.inf).sum()
    (sal,) = torch.autograd.grad(score, x)
    o.zero_grad()
    m(x.detach() + 0.1 * sal.sign()).square().mean().backward()
    o.step()
print(m.bias)
