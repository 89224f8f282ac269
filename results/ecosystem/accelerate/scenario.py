"""An Accelerator fits a line, and saves and restores the state of training."""

import tempfile

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(1, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
batches = torch.utils.data.DataLoader(torch.ones(32, 1), batch_size=2)
model, optimizer, batches = accelerator.prepare(model, optimizer, batches)

for batch in batches:
    optimizer.zero_grad()
    accelerator.backward((model(batch) - 2 * batch).square().mean())
    optimizer.step()

with tempfile.TemporaryDirectory() as folder:
    accelerator.save_state(folder)
    torch.nn.init.zeros_(model.weight)
    accelerator.load_state(folder)
assert abs(model.weight.item() - 2) < 0.01
