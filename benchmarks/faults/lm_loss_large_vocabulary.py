"""A language model's head over a large vocabulary, whose loss takes the logits with the classes on the second axis.

Report: https://github.com/pytorch/pytorch/issues/190139
"""
import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY, LENGTH = 32768, 2048
torch.manual_seed(0)
embed = nn.Embedding(VOCABULARY, 64).cuda().bfloat16()
head = nn.Linear(64, VOCABULARY).cuda().bfloat16()
for step, batch in enumerate([2, 4, 40]):
    tokens = torch.randint(0, VOCABULARY, (batch, LENGTH + 1), device="cuda")
    logits = head(embed(tokens[:, :-1]))
    loss = F.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])
    loss.backward()
    print(f"step {step} loss {loss.item():.3f}")
