"""Warps every patch of an image by a small learned shift. The last image is larger than the others.

Report: https://github.com/pytorch/pytorch/issues/88380
"""
import torch
import torch.nn.functional as F
from torch import nn


class Warp(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Linear(64, 2)
        steps = torch.linspace(-1, 1, 8)
        self.register_buffer("grid", torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1))

    def forward(self, image):
        patches = F.unfold(image, 8, stride=8).transpose(1, 2).reshape(-1, 1, 8, 8)
        grid = self.grid + 0.1 * self.shift(patches.flatten(1)).tanh()[:, None, None]
        return F.grid_sample(patches, grid, align_corners=True)


torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 1, 1), Warp()).cuda()
for side in (512, 1024, 2304):
    model(torch.rand(1, 3, side, side, device="cuda")).square().mean().backward()
torch.cuda.synchronize()
