"""A video model attends over time at each pixel, with the pixels where attention has its heads. The last clip is larger.

Report: https://github.com/pytorch/pytorch/issues/142228
"""
import torch
import torch.nn.functional as F
from torch import nn


class TemporalAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)

    def forward(self, video):
        q, k, v = self.qkv(video.flatten(3).permute(0, 3, 2, 1)).chunk(3, -1)
        return F.scaled_dot_product_attention(q, k, v)


torch.manual_seed(0)
model = nn.Sequential(nn.Conv3d(3, 16, 1), TemporalAttention(16)).cuda()
with torch.no_grad():
    for height, width in [(64, 64), (128, 192), (240, 320)]:
        print(model(torch.rand(1, 3, 8, height, width, device="cuda")).mean().item())
