# Warm up once, try several learning rates from that point, then replay the winner.
import copy
from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass
class Settings:
    seed: int = 3
    features: int = 10
    classes: int = 4
    samples: int = 192
    warmup_steps: int = 5
    branch_steps: int = 10
    base_lr: float = 1e-2
    candidates: tuple = (3e-3, 1e-2, 3e-2)


class Experiment:
    def __init__(self, cfg):
        self.cfg = cfg
        torch.manual_seed(cfg.seed)
        centres = torch.randn(cfg.classes, cfg.features)
        self.y = torch.randint(cfg.classes, (cfg.samples,))
        self.x = centres[self.y] + 1.2 * torch.randn(cfg.samples, cfg.features)
        self.net = nn.Sequential(
            nn.Linear(cfg.features, 16),
            nn.ReLU(),
            nn.Linear(16, cfg.classes),
        )
        self.opt = torch.optim.Adam(self.net.parameters(), lr=cfg.base_lr)

    def train(self, steps):
        for _ in range(steps):
            self.opt.zero_grad()
            F.cross_entropy(self.net(self.x), self.y).backward()
            self.opt.step()

    @torch.no_grad()
    def evaluate(self):
        logits = self.net(self.x)
        accuracy = (logits.argmax(1) == self.y).float().mean().item()
        return F.cross_entropy(logits, self.y).item(), accuracy

    def snapshot(self):
        return copy.deepcopy({"net": self.net.state_dict(), "opt": self.opt.state_dict()})

    def restore(self, saved):
        self.net.load_state_dict(saved["net"])
        self.opt.load_state_dict(saved["opt"])

    def branch(self, saved, lr):
        self.restore(saved)
        for group in self.opt.param_groups:
            group["lr"] = lr
        self.train(self.cfg.branch_steps)
        return self.evaluate()


settings = Settings()
experiment = Experiment(settings)
experiment.train(settings.warmup_steps)
print("after warm-up: loss %.4f, accuracy %.3f" % experiment.evaluate())
start = experiment.snapshot()

losses = {}
for rate in settings.candidates:
    loss, acc = experiment.branch(start, rate)
    losses[rate] = loss
    print("lr %-6g loss %.6f accuracy %.3f" % (rate, loss, acc))

best = min(losses, key=losses.get)
replayed, _ = experiment.branch(start, best)
print("best lr %g, replayed loss %.6f" % (best, replayed))
assert abs(replayed - losses[best]) < 1e-5, "the replay does not match the sweep"
