import torch
from torch import nn

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)


class Pool(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.proj = nn.Parameter(torch.empty(dim, dim))
        self.query = nn.Parameter(torch.empty(dim))  # culprit: forward, loss
        self.head = nn.Linear(dim, 2)
        nn.init.xavier_uniform_(self.proj)

    def forward(self, x):
        h = torch.tanh(x @ self.proj)
        scores = h @ self.query
        weights = scores.softmax(1)
        return self.head((weights[..., None] * x).sum(1))


model = Pool(8)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = torch.randn(16, 5, 8), torch.randint(0, 2, (16,))
for step in range(3):
    loss = nn.functional.cross_entropy(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    print("step", step, "loss", loss.item())
