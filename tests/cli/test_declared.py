"""`bisect matrix` on a project whose declared bounds are too low. Every package and fault is planted."""

import pytest

from standins.packages import wheel
from torchbisect import table

PROJECT = """\
[build-system]
requires = []
build-backend = "backend"

[project]
name = "tinylib"
version = "1"
dependencies = ["torch>=2.0", "helper", "shapes>=1.1", "six>=1.15"]
"""


def test_the_bounds_that_pass_are_found_and_gated(bisect, own_index, tmp_path):
    # The check imports nothing of the project, so a pip that installs nothing will do.
    own_index.add(wheel("pip", "25.0", {"pip/__main__.py": ""}), wheel("wheel", "0.45.1"))
    own_index.add(wheel("helper", "1.0", requires=["torch>=2.5", "six>=1.17"]))
    for version, source in {"1.0": "", "1.1": "", "1.2": "pack = 1", "1.3": "pack = 1"}.items():
        own_index.add(wheel("shapes", version, {"shapes/__init__.py": source}))
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "check.py").write_text("import shapes, six\n\nshapes.pack\nassert six.__version__ == '1.17.0'\n")
    (tmp_path / "m.toml").write_text('scenarios = "check.py"\ntorch = "2.4.1,2.5.1"\nwith = ["."]\n')

    options = ("--lower-bounds", "--fail-on", "declared", "--backend", "local", "--device", "cpu", "--json")
    done = bisect("matrix", "m.toml", *options, env=own_index.variables())
    assert done.returncode == 1, done.stderr
    assert (done.json["declared"]["blocked_by"], done.json["declared"]["corrected"]) == (["helper"], "torch>=2.5.1")
    found = {bound["package"]: (bound["passes"], bound["corrected"]) for bound in done.json["lower_bounds"]}
    # An older six would fail, but `helper` keeps every user from having one.
    assert found == {"helper": ("1.0", None), "shapes": ("1.2", "shapes>=1.2"), "six": ("1.17.0", None)}
    objected = [objection["combination"] for objection in done.json["objections"]]
    assert [(place["torch"], place.get("shapes")) for place in objected] == [("2.4.1", None), ("2.5.1", "1.1")]

    results = table(tmp_path / "results/runs/m")
    assert results.grid.to_numpy().ravel().tolist() == ["cannot be built", "pass"]
    assert "- `shapes>=1.1` on torch 2.5.1: 1.1 fails, 1.2 passes. Corrected: `shapes>=1.2`." in results.render()


def test_a_library_from_an_index_is_held_at_its_newest_release(bisect, own_index, tmp_path):
    own_index.add(wheel("kit", "1.0"), wheel("kit", "3.0rc1"), wheel("kit", "2.5", yanked=True))
    requires = ['kit[torch]; extra == "all"', 'torch>=2.5; extra == "torch"', 'torch>=9; extra == "future"']
    own_index.add(wheel("kit", "2.0", requires=requires))
    (tmp_path / "check.py").write_text("import kit\n\nassert kit.__version__ == '2.0'\n")
    (tmp_path / "m.toml").write_text('scenarios = "check.py"\ntorch = "2.4.1,2.5.1"\nlibrary = "kit[all]"\n')

    options = ("--fail-on", "declared", "--backend", "local", "--device", "cpu", "--json")
    done = bisect("matrix", "m.toml", *options, env=own_index.variables())
    assert done.returncode == 0, done.stderr
    assert (done.json["declared"]["version"], done.json["declared"]["requirement"]) == ("2.0", "torch>=2.5")
    cells = table(tmp_path / "results/runs/m").cells
    assert cells["status"].tolist() == ["excluded", "pass"]
    assert cells["reason"][0] == "kit[all] 2.0 needs torch>=2.5"

    # No cell of the earlier release stays, where the next one cannot be installed.
    own_index.add(wheel("kit", "2.1", requires=['torch>=2.6; extra == "all"']))
    (tmp_path / "m.toml").write_text('scenarios = "check.py"\ntorch = "2.4.1,2.5.1"\nlibrary = "kit[all]==2.1"\n')
    done = bisect("matrix", "m.toml", *options, env=own_index.variables())
    assert done.json["counts"] == {"excluded": 2}


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('library = "."', "names one package of an index"),
        ('library = "kit @ https://example.org/kit.whl"', "names one package of an index"),
        ('library = "torchvision"', "torchvision cannot be the library"),
        ('library = "kit"\nwith = ["kit==1..2"]', "kit is the library, which has one release"),
        ('library = "kit"\nwith = ["."]', "not both"),
    ],
)
def test_a_library_is_one_release_of_one_package(bisect, tmp_path, lines, words):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "m.toml").write_text(f'torch = "2.5"\n{lines}\n')
    done = bisect.in_process("matrix", "m.toml", "--", "true")
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("options", [("--lower-bounds",), ("--fail-on", "failure,declared")])
def test_without_a_project_nothing_is_declared(bisect, options):
    done = bisect.in_process("matrix", "--torch", "2.5", *options, "--", "true")
    assert (done.returncode, "Add --with ." in done.stderr) == (2, True)
