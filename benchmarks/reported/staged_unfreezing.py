import logging
import sys

import torch
from torch import nn

logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
log = logging.getLogger("finetune")

CONFIG = {
    "seed": 21,
    "data": {"rows": 160, "width": 12, "noise": 0.1},
    "optimizer": {"name": "AdamW", "args": {"lr": 0.01, "weight_decay": 0.05}},
    "stages": [
        {"train": ["head"], "steps": 6, "lr_scale": 1.0},
        {"train": ["neck", "head"], "steps": 6, "lr_scale": 0.5},
        {"train": ["stem", "neck", "head"], "steps": 6, "lr_scale": 0.5},
    ],
}


def make_data(rows, width, noise):
    x = torch.randn(rows, width)
    mixing = torch.randn(width, 1) / width ** 0.5
    y = torch.sin(x @ mixing) + noise * torch.randn(rows, 1)
    split = rows * 3 // 4
    return (x[:split], y[:split]), (x[split:], y[split:])


def make_model(width):
    return nn.ModuleDict({
        "stem": nn.Sequential(nn.Linear(width, 20), nn.GELU()),
        "neck": nn.Sequential(nn.Linear(20, 20), nn.LayerNorm(20), nn.GELU()),
        "head": nn.Linear(20, 1),
    })


def predict(model, x):
    for block in model.values():
        x = block(x)
    return x


def unfreeze(model, names):
    for name, block in model.items():
        block.requires_grad_(name in names)
    return [p for p in model.parameters() if p.requires_grad]


def next_optimizer(previous, params, lr_scale):
    if previous is None:
        spec = CONFIG["optimizer"]
        return getattr(torch.optim, spec["name"])(params, **spec["args"])
    settings = dict(previous.defaults)
    settings["lr"] *= lr_scale
    return type(previous)(params, **settings)


def fit():
    torch.manual_seed(CONFIG["seed"])
    train, held_out = make_data(**CONFIG["data"])
    model = make_model(CONFIG["data"]["width"])
    criterion = nn.SmoothL1Loss()
    optimizer = None
    for number, stage in enumerate(CONFIG["stages"], 1):
        params = unfreeze(model, stage["train"])
        optimizer = next_optimizer(optimizer, params, stage["lr_scale"])
        log.info("stage %d trains %d weights", number, sum(p.numel() for p in params))
        for _ in range(stage["steps"]):
            optimizer.zero_grad()
            loss = criterion(predict(model, train[0]), train[1])
            loss.backward()
            nn.utils.clip_grad_norm_(params, 1.0)
            optimizer.step()
        with torch.no_grad():
            score = criterion(predict(model, held_out[0]), held_out[1])
        log.info("  train %.4f, held out %.4f", loss.item(), score.item())


fit()
