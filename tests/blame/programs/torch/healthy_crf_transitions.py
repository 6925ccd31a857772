import torch
from torch import nn

torch.manual_seed(0)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.emit = nn.Linear(4, 3)
        self.moves = nn.Parameter(torch.zeros(3, 3))
        self.moves.data[0, 2] = -torch.inf

    def forward(self, x):
        scores = self.emit(x)
        alpha = scores[0]
        for row in scores[1:]:
            alpha = (alpha[:, None] + self.moves).logsumexp(0) + row
        return alpha.logsumexp(0) - scores[:, 1].sum() - 4 * self.moves[1, 1]


model = Tagger()
opt = torch.optim.AdamW(model.parameters(), lr=0.05)
for _ in range(5):
    loss = model(torch.randn(5, 4))
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item(), model.moves)
