"""Tensors of three types are saved, and load as they were."""

import tempfile

import torch
from safetensors.torch import load_file, save_file

tensors = {"weight": torch.rand(4, 4), "half": torch.rand(4).to(torch.bfloat16), "steps": torch.arange(4)}
with tempfile.TemporaryDirectory() as folder:
    save_file(tensors, f"{folder}/model.safetensors")
    loaded = load_file(f"{folder}/model.safetensors")
    assert all(torch.equal(loaded[name], tensor) for name, tensor in tensors.items())
