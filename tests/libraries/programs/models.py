"""One update of each of several pretrained models, and what two of them generate."""

import torch
import transformers as hf

torch.manual_seed(0)
tokens = torch.randint(1000, 2000, (2, 6))
mask = torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
text = {"input_ids": tokens, "attention_mask": mask}
classes = torch.tensor([0, 1])
tasks = [
    (
        hf.AutoModelForSeq2SeqLM,
        "google-t5/t5-small",
        {"num_layers": 1, "num_decoder_layers": 1},
        text | {"labels": tokens.masked_fill(mask == 0, -100)},
    ),
    (
        hf.AutoModelForSequenceClassification,
        "distilbert/distilbert-base-uncased",
        {"n_layers": 1},
        text | {"labels": classes},
    ),
    (
        hf.AutoModelForSpeechSeq2Seq,
        "openai/whisper-tiny",
        {"encoder_layers": 1, "decoder_layers": 1},
        {"input_features": torch.randn(1, 80, 3000), "labels": tokens[:1]},
    ),
    (
        hf.AutoModelForImageClassification,
        "facebook/dinov2-small",
        {"num_hidden_layers": 1},
        {"pixel_values": torch.randn(2, 3, 56, 56), "labels": classes},
    ),
]
losses = []
for kind, name, smaller, batch in tasks:
    model = kind.from_pretrained(name, **smaller).train()
    loss = model(**batch).loss
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()
    losses.append(loss.item())
    if model.can_generate():
        del batch["labels"]
        losses.append(model.eval().generate(**batch, max_new_tokens=3).tolist())
print("losses", losses)
