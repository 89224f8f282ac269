"""One training step of a tiny BERT, with the optimizer that transformers used to export."""

import torch
from transformers import AdamW, BertConfig, BertModel

config = BertConfig(vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
model = BertModel(config)
opt = AdamW(model.parameters(), lr=1e-3)
model(torch.randint(0, 50, (2, 5))).last_hidden_state.sum().backward()
opt.step()
print("ok")
