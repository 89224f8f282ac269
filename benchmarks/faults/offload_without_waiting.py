"""Collects a model's predictions on the CPU without blocking, and checks them against a second evaluation.

Report: https://github.com/pytorch/pytorch/issues/86264
"""
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(8)), nn.Linear(4096, 10)).cuda().eval()
batches = [torch.randn(8192, 4096, device="cuda") for _ in range(4)]


def predict(non_blocking):
    predictions = []
    for batch in batches:
        scores = model(batch).to("cpu", non_blocking=non_blocking)
        predictions.append(scores.argmax(1))
    return torch.cat(predictions)


with torch.no_grad():
    expected = predict(non_blocking=False)
    agreement = (predict(non_blocking=True) == expected).float().mean().item()
assert agreement > 0.99, f"only {agreement:.0%} of the predictions agree"
