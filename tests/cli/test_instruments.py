"""The watched run and its snippet, on real torch and the CPU. The faults are planted."""

import pytest

from standins.command import Command

UNSCALED_SAMPLE = """\
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 5))
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
samples = torch.rand(8, 4, 8)
samples[5, 2, 0] = 130000
for batch in samples:
    with torch.autocast("cpu", torch.float16):
        loss = nn.functional.cross_entropy(model(batch), torch.zeros(4, dtype=torch.long))
    assert loss.isfinite()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() < 2.0**24, "the first steps must overflow, and be discarded"
"""

ROOT_OF_ZERO = """\
import torch

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(5):
    scores = model(torch.randn(3, 4))
    scores = scores + (scores * (step != 2)).abs().sqrt()
    loss = torch.nn.functional.binary_cross_entropy(scores.sigmoid(), torch.ones(3, 4))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def search(script, torch, store, folder):
    (folder / "train.py").write_text(script)
    bisect = Command({"BISECT_CACHE": str(store)}, folder)
    return bisect("run", "train.py", "--source", "conda", "--torch", torch, "--device", "cpu", "--json").json


@pytest.mark.real
def test_an_overflow_is_not_confused_with_those_that_the_scaler_discards(store, tmp_path):
    answer = search(UNSCALED_SAMPLE, "2.5.1", store, tmp_path)
    assert answer["fault"] == {"kind": "overflow", "file": "train.py", "line": 12}
    call = answer["code"]["call"]
    assert (answer["code"]["operator"], call["module"], call["step"]) == ("aten::linear", "0", 5)
    assert (call["inputs"][0]["shape"], call["inputs"][0]["range"][1]) == ([4, 8], 130000)
    assert "torch.nn.functional.linear" in (tmp_path / answer["code"]["reproducer"]).read_text()


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("torch", ["1.10.2", "2.5.1"])
def test_a_nan_is_traced_from_its_victim_back_to_a_gradient_of_the_step_before(torch, store, tmp_path):
    answer = search(ROOT_OF_ZERO, torch, store, tmp_path)
    assert answer["fault"] == {"kind": "script", "file": "train.py", "line": 7}
    not_finite = answer["code"]["not_finite"]
    assert (not_finite["function"], not_finite["backward"], not_finite["step"]) == ("torch.Tensor.sqrt", True, 2)
