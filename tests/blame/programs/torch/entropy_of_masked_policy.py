import torch
from torch import nn


class Agent:
    def __init__(self):
        self.actor = nn.Linear(4, 5)
        self.opt = torch.optim.Adam(self.actor.parameters(), 1e-2)

    def update(self, obs, legal):
        logits = self.actor(obs).masked_fill(~legal, float("-inf"))
        logp = logits.log_softmax(-1)
        entropy = -(logp.exp() * logp).sum(-1).mean()  # culprit: forward, loss
        loss = -logp[:, 0].mean() - 0.01 * entropy
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()
        return loss.item()


torch.manual_seed(0)
agent = Agent()
for _ in range(4):
    legal = torch.rand(16, 5) > 0.4
    legal[:, 0] = True
    print(agent.update(torch.randn(16, 4), legal))
