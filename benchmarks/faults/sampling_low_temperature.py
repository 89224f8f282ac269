"""Samples characters from a GRU while the temperature is lowered.

Report: https://github.com/pytorch/pytorch/issues/7014
"""
import torch
from torch import nn

torch.manual_seed(0)
embed, gru, head = nn.Embedding(96, 64).cuda(), nn.GRU(64, 128).cuda(), nn.Linear(128, 96).cuda()


def sample(temperature, length=8):
    token, state, text = torch.zeros(1, 1, dtype=torch.long, device="cuda"), None, []
    for _ in range(length):
        output, state = gru(embed(token), state)
        weights = torch.exp(head(output[0]) * 20 / temperature)
        token = torch.multinomial(weights, 1)
        text.append(token)
    return torch.cat(text).flatten().tolist()


with torch.no_grad():
    for temperature in (1.0, 0.5, 0.2, 0.02):
        print(temperature, sample(temperature))
