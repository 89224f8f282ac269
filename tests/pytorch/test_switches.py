import re
import subprocess
import sys
from pathlib import Path

import pytest

from standins.torch_source import torch_files
from torchbisect.model.errors import InputError
from torchbisect.pytorch.switches import advice, applicable, applies, switch


def names(version, on_gpu):
    return [each.name for each in applicable(version, on_gpu)]


def test_a_switch_is_offered_only_where_it_has_an_effect():
    assert not applies("cudnn-attention-off", "2.2.2")
    assert applies("cudnn-attention-off", "2.3.0a0+git1")
    assert applies("tf32-off", "1.10.2")
    assert names("1.0.1.post2", True) == [
        *("benchmark-off", "benchmark", "deterministic"),
        *("cudnn-off", "launch-blocking", "no-gpu"),
    ]
    assert names("2.5.1", False) == ["onednn-off", "compile-aot-eager", "compile-eager", "compile-off"]


def test_what_gives_up_less_comes_first():
    order = names("2.11.0", True)
    assert max(map(order.index, ["cudnn-attention-off", "tf32-off", "deterministic"])) < order.index("cudnn-off")
    assert order[-1] == "no-gpu"


def test_advice_is_one_line_to_paste():
    assert advice("cudnn-off") == "torch.backends.cudnn.enabled = False"
    assert advice("benchmark-off") == "torch.backends.cudnn.benchmark = False"
    assert advice("launch-blocking") == "export CUDA_LAUNCH_BLOCKING=1"
    assert switch("no-gpu").variables == (("CUDA_VISIBLE_DEVICES", ""),)


def test_an_unknown_switch_names_the_nearest():
    with pytest.raises(InputError, match="Did you mean launch-blocking"):
        switch("launch_block")


def test_a_scenario_cannot_turn_the_autotuner_back_on(tmp_path):
    for name, text in torch_files("2.5.1").items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    lines = ["import torch", switch("benchmark-off").code, advice("benchmark"), "print(torch.backends.cudnn.benchmark)"]
    assert subprocess.check_output([sys.executable, "-c", "\n".join(lines)], cwd=tmp_path, text=True) == "False\n"


def test_the_manual_lists_every_switch_in_its_order():
    page = (Path(__file__).parents[2] / "docs" / "switches.md").read_text()
    assert re.findall(r"(?m)^\| `([\w-]+)`", page) == [one.name for one in applicable("2.11.0", on_gpu=True)]
