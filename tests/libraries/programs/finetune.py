"""Fine-tunes distilgpt2 with the Trainer. Its argument is JSON: a fault, and training arguments."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

options = json.loads(sys.argv[1]) if sys.argv[1:] else {}
fault = options.pop("fault", None)

set_seed(0)
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", n_layer=2)
model.transformer.wte.requires_grad_(False)

examples = []
for number in range(8):
    text = "The kettle is on" + " and on" * (number % 3)
    example = dict(tokenizer(text, padding="max_length", max_length=8))
    pairs = zip(example["input_ids"], example["attention_mask"], strict=True)
    example["labels"] = [token if real and fault != "labels" else -100 for token, real in pairs]
    examples.append(example)


class Penalised(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)  # model
        if fault == "loss" and self.state.global_step == 1:
            loss = loss + outputs.logits.mean().log()  # loss
        if fault == "gradient":
            bias = model.transformer.ln_f.bias
            loss = loss + (bias - bias.detach()).square().sum().sqrt()  # gradient
        return (loss, outputs) if return_outputs else loss


if fault == "norm":
    torch.nn.init.constant_(model.transformer.h[1].ln_2.weight, 3e38)

arguments = TrainingArguments(
    "checkpoints",
    **{"max_steps": 3, "save_strategy": "no", "logging_steps": 1} | options,
    per_device_train_batch_size=2,
    dataloader_pin_memory=False,
    disable_tqdm=True,
    use_cpu=True,
)
trainer = Penalised(model, arguments, train_dataset=examples, eval_dataset=examples[:2])
trainer.train()
logs = trainer.state.log_history
print("losses", [log[key] for log in logs for key in ("loss", "eval_loss") if key in log])
