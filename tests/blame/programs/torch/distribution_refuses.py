import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Linear(4, 3)
for step in range(4):
    state = torch.randn(4) * (step != 2)
    state = state / state.norm()  # culprit: forward, error
    action = torch.distributions.Categorical(logits=policy(state)).sample()
    print(action.item())
