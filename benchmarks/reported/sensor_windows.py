"""Next-reading forecaster for the pump sensors. Windows with a dropout are left out."""
import math

import torch
from torch import nn

SEED = 11
CHANNELS = 3
LENGTH = 480
WINDOW = 12
STRIDE = 4
DROPOUTS = [(57, 0), (203, 2), (204, 2), (391, 1)]
EPOCHS = 6
BATCH = 32
LR = 0.05


def record():
    t = torch.arange(LENGTH, dtype=torch.float32)
    waves = [torch.sin(2 * math.pi * t / (20 + 7 * c)) for c in range(CHANNELS)]
    signal = torch.stack(waves, dim=1) + 0.05 * torch.randn(LENGTH, CHANNELS)
    for step, channel in DROPOUTS:
        signal[step, channel] = float("nan")
    return signal


def is_complete(chunk):
    return torch.equal(chunk, chunk)


def cut(signal):
    inputs, targets, skipped = [], [], 0
    for start in range(0, LENGTH - WINDOW - 1, STRIDE):
        chunk = signal[start:start + WINDOW + 1]
        if not is_complete(chunk):
            skipped += 1
            continue
        inputs.append(chunk[:-1])
        targets.append(chunk[-1])
    return torch.stack(inputs), torch.stack(targets), skipped


class Forecaster(nn.Module):
    def __init__(self, hidden=24):
        super().__init__()
        self.body = nn.Linear(WINDOW * CHANNELS, hidden)
        self.head = nn.Linear(hidden, CHANNELS)

    def forward(self, x):
        return self.head(torch.tanh(self.body(x.flatten(1))))


def run_epoch(model, x, y):
    order = torch.randperm(len(x))
    total = 0.0
    for rows in order.split(BATCH):
        loss = nn.functional.mse_loss(model(x[rows]), y[rows])
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for p in model.parameters():
                p -= LR * p.grad
        total += loss.item() * len(rows)
    return total / len(x)


def main():
    torch.manual_seed(SEED)
    x, y, skipped = cut(record())
    print(f"{len(x)} windows kept, {skipped} skipped")
    model = Forecaster()
    history = []
    for epoch in range(EPOCHS):
        history.append(run_epoch(model, x, y))
        print(f"epoch {epoch}: mse {history[-1]:.4f}")
    if not math.isfinite(history[-1]):
        raise RuntimeError("training diverged: the loss is not finite")
    print("improved by", round(history[0] - history[-1], 4))


if __name__ == "__main__":
    main()
