"""Generates text in each of the common ways. With an argument, the temperature is lost."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed


def cool(tokens, scores):
    return scores / torch.tensor(0.0)  # temperature


set_seed(0)
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
prompts = tokenizer(["The kettle is on the", "Once"], padding=True, return_tensors="pt")
ways = [
    {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 0.7},
    {"min_new_tokens": 3, "repetition_penalty": 1.2},
    {"num_beams": 2, "no_repeat_ngram_size": 2, "min_new_tokens": 2},
    {"num_beams": 2, "do_sample": True, "top_k": 5},
]
for way in ways:
    processors = [cool] if sys.argv[1:] else []
    tokens = model.generate(**prompts, **way, max_new_tokens=3, logits_processor=processors)
    print(tokens.tolist(), tokenizer.batch_decode(tokens))
