"""A tiny Llama computes a loss and its gradients, generates text, and is saved and loaded."""

import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(config).eval()
tokens = torch.randint(3, 64, (1, 6))

output = model(tokens, labels=tokens)
output.loss.backward()
assert model.lm_head.weight.grad.abs().sum() > 0

text = model.generate(tokens, attention_mask=torch.ones_like(tokens), min_new_tokens=4, max_new_tokens=4)
assert text.shape == (1, 10)

with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    loaded = LlamaForCausalLM.from_pretrained(folder)
    assert torch.allclose(loaded(tokens).logits, output.logits, atol=1e-5)
