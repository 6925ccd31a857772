import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
model = nn.ModuleDict(
    {
        "emb": nn.Embedding(20, 16),
        "body": nn.TransformerEncoder(layer, 2),
        "head": nn.Linear(16, 20),
    }
)
opt = torch.optim.Adam(model.parameters())


def logits_of(tokens):
    mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
    return model["head"](model["body"](model["emb"](tokens), mask=mask))


for _ in range(3):
    tokens = torch.randint(20, (4, 7))
    loss = F.cross_entropy(logits_of(tokens[:, :-1]).mT, tokens[:, 1:])
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, norm_type=float("inf"))
    opt.step()
model.eval()
text, scores = torch.zeros(1, 1, dtype=torch.long), torch.empty(8)
with torch.inference_mode():
    for position in range(5):
        logits = logits_of(text)[:, -1]
        logits[logits < logits.topk(5).values[:, -1:]] = -float("inf")
        text = torch.cat([text, torch.multinomial(logits.softmax(-1), 1)], 1)
        scores[position] = logits.max()
print(text.tolist(), scores[:5].mean())
