import torch
from torch import nn

torch.use_deterministic_algorithms(True)


class Bank(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 4)
        self.n = 0
        self.register_buffer("queue", torch.empty(64, 4))

    def forward(self, x):
        z = self.fc(x)
        self.queue[self.n : self.n + 2] = z.detach()
        self.n += 2
        return (z @ self.queue[: self.n].clone().T).logsumexp(1).mean()


torch.manual_seed(0)
model = Bank()
opt = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(5):
    opt.zero_grad()
    loss = model(torch.randn(2, 3))
    loss.backward()
    opt.step()
print(loss.item())
