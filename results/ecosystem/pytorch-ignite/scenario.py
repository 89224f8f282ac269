"""One engine fits a line, and another measures its error."""

import torch
from ignite.engine import create_supervised_evaluator, create_supervised_trainer
from ignite.metrics import MeanAbsoluteError

model = torch.nn.Linear(1, 1, bias=False)
batches = [(torch.ones(2, 1), torch.full((2, 1), 2.0))] * 16
create_supervised_trainer(model, torch.optim.SGD(model.parameters(), lr=0.25), torch.nn.MSELoss()).run(batches)
evaluator = create_supervised_evaluator(model, metrics={"error": MeanAbsoluteError()})
assert evaluator.run(batches).metrics["error"] < 0.01
