"""Each column of a table attends from all its rows to a few summaries, with FlashAttention. The last table is long.

Report: https://github.com/PriorLabs/TabPFN/pull/1184
"""
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

COLUMNS, HEADS, WIDTH = 400, 4, 128
torch.manual_seed(0)
summaries = torch.randn(COLUMNS, HEADS, 128, WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
for rows in (500, 2000, 11000):
    cells = torch.randn(COLUMNS, HEADS, rows, WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        mixed = F.scaled_dot_product_attention(cells, summaries, summaries)
    mixed.mean().backward()
    print(rows, summaries.grad.norm().item())
