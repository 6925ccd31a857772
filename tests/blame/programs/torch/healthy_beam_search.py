import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb, self.cell, self.out = nn.Embedding(10, 8), nn.GRUCell(8, 8), nn.Linear(8, 10)

    def forward(self, token, h):
        h = self.cell(self.emb(token), h)
        return self.out(h).log_softmax(-1), h


@torch.inference_mode()
def beam(model, k=4, eos=1):
    scores = torch.zeros(k)
    scores[1:] = -float("inf")
    seqs, h, done = torch.zeros(k, 1, dtype=torch.long), torch.zeros(k, 8), []
    for _ in range(8):
        logp, h = model(seqs[:, -1], h)
        logp[:, 0] = -float("inf")
        scores, index = (scores[:, None] + logp).flatten().topk(k)
        seqs = torch.cat([seqs[index // 10], (index % 10)[:, None]], 1)
        h = h[index // 10]
        for i in range(k):
            if seqs[i, -1] == eos or (_ == 5 and i == 3):
                done.append((scores[i].item(), seqs[i].tolist()))
                scores[i] = -float("inf")
    return max(done)


torch.manual_seed(0)
print(beam(Decoder().eval()))
