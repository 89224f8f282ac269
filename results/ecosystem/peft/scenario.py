"""A LoRA adapter takes a training step, and is merged into its frozen layer."""

import torch
from peft import LoraConfig, get_peft_model

torch.manual_seed(0)
model = get_peft_model(torch.nn.Sequential(torch.nn.Linear(8, 8)), LoraConfig(r=2, target_modules=["0"]))
batch = torch.rand(4, 8)

before = model(batch).square().mean()
before.backward()
trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
assert len(trainable) == 2
for parameter in trainable:
    parameter.data -= 0.01 * parameter.grad

adapted = model(batch)
assert adapted.square().mean() < before
assert torch.allclose(model.merge_and_unload()(batch), adapted, atol=1e-5)
