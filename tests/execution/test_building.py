"""Reading a source archive, and repacking a wheel. Nothing is built."""

import shutil
import zipfile
from pathlib import Path

import pytest

from standins.packages import wheel
from torchbisect.execution.building.archives import Recipe, recipe_of
from torchbisect.execution.building.repacking import repack
from torchbisect.model.errors import InputError


def archive_of(tmp_path, kind, files):
    (tmp_path / "pkg-1.0").mkdir()
    for name, text in files.items():
        (tmp_path / "pkg-1.0" / name).write_text(text)
    return Path(shutil.make_archive(tmp_path / "source", kind, tmp_path, "pkg-1.0"))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(
    ("files", "recipe"),
    [
        ({"setup.py": "import torchvision"}, Recipe(("pip", "wheel", "setuptools<80"), False, False)),
        ({"setup.py": "from torch.utils import x", "op.cu": ""}, Recipe(("pip", "wheel", "setuptools<80"), True, True)),
        (
            {"pyproject.toml": '[build-system]\nrequires = ["torch>=2", "torch-x"]\nbuild-backend = "b"'},
            Recipe(("pip", "wheel", "torch-x"), False, True),
        ),
    ],
)
def test_an_archive_says_what_building_it_takes(tmp_path, kind, files, recipe):
    assert recipe_of(archive_of(tmp_path, kind, files)) == recipe


@pytest.mark.parametrize("text", ["[build-system", "build-system = 3", "[build-system]\nrequires = 3"])
def test_a_garbled_pyproject_is_wrong_input(tmp_path, text):
    with pytest.raises(InputError, match="cannot be read"):
        recipe_of(archive_of(tmp_path, "gztar", {"pyproject.toml": text}))


@pytest.mark.parametrize("metadata_only", [False, True])
def test_a_repacked_wheel_has_its_new_version_throughout(tmp_path, metadata_only):
    built = tmp_path / "pkg-1.0-cp311-cp311-linux_x86_64.whl"
    built.write_bytes(wheel("pkg", "1.0").data)
    repacked = repack(built, tmp_path, "gabc", metadata_only=metadata_only)
    tags = "py3-none-any" if metadata_only else "cp311-cp311-linux_x86_64"
    assert repacked.name == f"pkg-1.0+gabc-{tags}.whl"
    with zipfile.ZipFile(repacked) as files:
        assert b"\nVersion: 1.0+gabc\n" in files.read("pkg-1.0+gabc.dist-info/METADATA")
        assert files.read("pkg-1.0+gabc.dist-info/RECORD").decode().split() == [
            f"{name},," for name in files.namelist()
        ]
        assert ("pkg/__init__.py" in files.namelist()) is not metadata_only
