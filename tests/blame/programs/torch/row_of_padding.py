import torch
from torch import nn

torch.manual_seed(0)
T, D = 8, 16
emb, qkv, head = nn.Embedding(20, D), nn.Linear(D, 3 * D), nn.Linear(D, 20)
opt = torch.optim.Adam(nn.ModuleList([emb, qkv, head]).parameters(), lr=1e-2)
future = torch.ones(T, T, dtype=torch.bool).triu(1)
lengths = torch.randint(2, T + 1, (10, 4))
lengths[6, 2] = 0
for step, lens in enumerate(lengths):
    tokens = torch.randint(1, 20, (4, T))
    pad = torch.arange(T) >= lens[:, None]
    q, k, v = qkv(emb(tokens)).chunk(3, -1)
    scores = q @ k.transpose(1, 2) / D**0.5
    scores = scores.masked_fill(future, float("-inf"))
    scores = scores.masked_fill(pad[:, None, :], float("-inf"))
    attn = scores.softmax(-1)  # culprit: forward, parameter
    logits = head(attn @ v)
    loss = nn.functional.cross_entropy(logits[~pad], tokens[~pad])
    opt.zero_grad()
    loss.backward()
    opt.step()
    print("step", step, "loss", loss.item())
