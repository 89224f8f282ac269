"""A hand-written file's torch is the one that its installer would choose."""

import pytest

from torchbisect.readers.providers import ProviderKind, channel_provider, is_public_mirror, is_pytorch_index
from torchbisect.readers.specs import read_spec

CONDA = {"source": "conda"}


@pytest.fixture
def read(tmp_path):
    def read(text, name="environment.yml"):
        (tmp_path / name).write_text(f"dependencies: [{text}]\n" if name.endswith(".yml") else text)
        return read_spec(str(tmp_path / name))

    return read


@pytest.mark.parametrize(
    ("lines", "torch"),
    [
        ("torch\ntorchvision==0.15.2", "2.0.1"),
        ("torchvision==0.16.1", "2.1.1"),
        ("torch>=1.9\ntorchaudio==0.12", "1.12.0"),
        ("torch>=1.9\ntorchvision<0.16", ">=1.9,<2.1"),
        ("six==1.16.0\ntorchvision>=0.16", "all"),
        ("torch==2.2.0\ntorchvision==0.15.2", "2.2.0"),
        ("torch>=2.2\ntorchvision==0.15.2", ">=2.2"),
    ],
)
def test_torchvision_or_torchaudio_settles_an_open_torch(read, lines, torch):
    assert dict(read(lines, "requirements.txt").values)["torch"] == torch


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("pytorch=1.10, torchvision=0.11.2", {"torch": "1.10.1", "torchvision": "0.11.2", **CONDA}),
        ("pytorch=2.3.0, torchvision=0.18", {"torch": "2.3.0", "torchvision": "0.18.0", **CONDA}),
        ("pytorch=2.0.0, torchvision=0.15", {"torch": "2.0.0", "torchvision": "0.15.1", **CONDA}),
        ("torchvision=0.18", {"torch": "2.3", "torchvision": "0.18", **CONDA}),
        ("pytorch=2.*, torchvision=0.*", {"torch": "==2.*", **CONDA}),
        ("pytorch=1.12.1, cudatoolkit>=11.3", {"torch": "1.12.1", "cuda": "11.6", **CONDA}),
        ("pytorch, cudatoolkit>=11.3", {"torch": "all", "cuda": "11.8", **CONDA}),
        ("pytorch=2.4.1, 'pytorch-cuda>=11.8,<12.2'", {"torch": "2.4.1", "cuda": "12.1", **CONDA}),
        ("pytorch=2.4.1, pytorch-cuda=12.*", {"torch": "2.4.1", "cuda": "12", **CONDA}),
        ("python=3.11, pip: [torchvision==0.20.1]", {"torch": "2.5.1", "torchvision": "0.20.1", "python": "3.11"}),
        ("torchvision=0.8.2, pip: [torch==2.1.0]", {"torch": "2.1.0"}),
        ("pip: [python-graphviz==0.20.1]", {"graphviz": "0.20.1"}),
        ("numpy==1.26", {"numpy": "1.26.0", **CONDA}),
    ],
)
def test_condas_open_lines_are_settled_together(read, lines, expected):
    assert dict(read(lines).values) == expected


def test_pip_replaces_only_what_does_not_meet_its_line(read):
    spec = read("pytorch=1.12.1, numpy=1.19.2, six=1.16, pip: [torch>=1.7, numpy>=1.20, six>=1.16.1]")
    assert dict(spec.values) == {"torch": "1.12.1", "six": "1.16", "from-conda": "python+six+torch", **CONDA}
    assert spec.unpinned == ("numpy>=1.20",)
    assert dict(read("pytorch=1.12.1, pip: [torch>=2]").values) == {"torch": ">=2"}
    assert dict(read("pytorch, pip: [torch<2]").values) == {"torch": "<2", **CONDA}


def test_an_index_beside_a_requirement_loses_neither_the_pin_nor_the_index(read):
    spec = read("pip: ['torch==2.5.1 --extra-index-url https://ours.invalid/simple']")
    assert dict(spec.values) == {"torch": "2.5.1"}
    assert [provider.address for provider in spec.providers] == ["https://ours.invalid/simple"]


def test_a_skipped_line_of_a_file_without_line_numbers_is_named(read):
    assert "environment.yml, einops: not read as a package, so skipped." in read("six=1.16, pip: [einops=>0.3]").notes


@pytest.mark.parametrize(
    ("channel", "is_public"),
    [
        ("dglteam/label/cu118", True),
        ("https://mirrors.example.ustc.edu.cn/anaconda/cloud/bioconda/", True),
        ("https://ours.invalid/anaconda/cloud/bioconda", False),
        ("ours", False),
    ],
)
def test_a_public_channel_is_known_by_its_label_and_on_a_public_mirror(channel, is_public):
    assert (channel_provider("list.txt", channel, "six").kind is ProviderKind.SPARE_CHANNEL) == is_public


def test_only_a_public_copy_passes_for_a_mirror():
    assert is_public_mirror("https://mirrors.example.aliyun.com/pypi/simple/")
    assert not is_public_mirror("https://packages.aliyun.com/pypi/simple")
    assert not is_public_mirror("https://mirrors.aliyun.com.invalid/pypi/simple")
    assert is_pytorch_index("https://pytorch.invalid/whl/lts/1.8/torch_lts.html")
