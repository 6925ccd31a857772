import torch
from torch import nn


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 5)
        self.register_buffer("hits", torch.zeros(5))
        self.register_buffer("seen", torch.zeros(5))
        self.register_buffer("recall", torch.zeros(5))

    def forward(self, x, y):
        out = self.fc(x)
        with torch.no_grad():
            self.seen += torch.bincount(y, minlength=5)
            self.hits += torch.bincount(y[out.argmax(1) == y], minlength=5)
            self.recall = self.hits / self.seen
        return nn.functional.cross_entropy(out, y)


torch.manual_seed(0)
model = Head()
opt = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(20):
    opt.zero_grad()
    model(torch.randn(2, 3), torch.randint(0, 5, (2,))).backward()
    opt.step()
print(model.recall)
