"""Metrics add up over batches, to values that can be worked out by hand."""

import torch
from torchmetrics import AUROC, Accuracy, MeanSquaredError, MetricCollection

metrics = MetricCollection({"accuracy": Accuracy(task="binary"), "area": AUROC(task="binary")})
metrics.update(torch.tensor([0.1, 0.4]), torch.tensor([0, 0]))
metrics.update(torch.tensor([0.35, 0.8]), torch.tensor([1, 1]))
assert {name: value.item() for name, value in metrics.compute().items()} == {"accuracy": 0.75, "area": 0.75}
assert MeanSquaredError()(torch.tensor([1.0, 3.0]), torch.tensor([1.0, 1.0])).item() == 2
