import tomllib
from datetime import date

import pytest

from torchbisect.investigation.shrinking.script_block import (
    BlockSide,
    read_requirements,
    with_script_block,
    without_script_block,
)
from torchbisect.model.combination import Combination, Source
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.readers.script.inline import read_inline


def side(torch, kind=Kind.WHEEL, **versions):
    packages = tuple(Package(name.replace("_", "-"), version, kind) for name, version in versions.items())
    return BlockSide(Combination(torch), Lock(torch, Source.PIP, "3.11", packages))


def dated(side, **pins):
    return side._replace(combination=Combination(side.lock.torch, packages=tuple(pins.items()), dated=True))


def settings_of_uv(text):
    block = text.partition("# ///\n")[0].splitlines()[1:]
    return tomllib.loads("\n".join(line.removeprefix("# ") for line in block))["tool"].get("uv")


def test_it_names_only_what_is_imported_by_its_distributions_name():
    versions = {"scikit_learn": "1.5.0", "python_box": "7.0", "scipy": "1.13.0", "tqdm": "4.0"}
    bad, good = side("2.6.0", pandas="3.0.0", **versions), side("2.6.0", pandas="2.3.3", **versions)
    script = "import os, pandas, box\nfrom sklearn.svm import SVC\n"
    loaded = {"pandas", "scikit-learn", "scipy", "python-box"}
    text = with_script_block(script, bad, good, loaded, {"scikit-learn": ["scipy"]}, ["tqdm"])
    inline = read_inline(text, "minimal.py")
    assert inline.dependencies == ("pandas==3.0.0", "python-box==7.0", "scikit-learn==1.5.0")
    assert inline.torch_pins == ()
    assert inline.python == "==3.11.*"
    assert inline.options == {"good": "pandas=2.3.3", "bad": "pandas=3.0.0"}
    assert '"pandas==3.0.0",  # passes with 2.3.3\n' in text
    assert text.endswith(f"# ///\n{script}")
    assert without_script_block(text) == script


def test_a_guilty_package_is_named_though_only_a_library_imports_it():
    bad, good = side("2.2.0+cpu", numpy="2.0.0"), side("2.2.0+cpu", numpy="1.26.4")
    text = with_script_block("import torch\n", bad, good, {"torch", "numpy"}, {"torch": ["numpy"]}, ["NumPy"])
    assert '"torch==2.2.0",\n' in text
    assert read_inline(text, "").options == {"good": "torch=2.2.0,numpy=1.26.4", "bad": "torch=2.2.0,numpy=2.0.0"}


@pytest.mark.parametrize("role", ["culprits", "searched"])
def test_a_culprit_or_searched_package_is_pinned_with_its_ends_though_it_was_not_seen_to_load(role):
    bad, good = side("2.0.1", datasets="2.14.4", pandas="2.1.0"), side("2.0.1", datasets="2.14.4", pandas="2.0.3")
    text = with_script_block("import datasets\n", bad, good, set(), {}, **{role: ["pandas"]})
    inline = read_inline(text, "")
    assert inline.dependencies == ("datasets==2.14.4", "pandas==2.1.0")
    assert inline.options == {"good": "pandas=2.0.3", "bad": "pandas=2.1.0"}
    assert settings_of_uv(text) is None


def test_a_culprit_that_one_side_lacks_is_none_at_that_end():
    with_it, without = side("", plots="1", fast="2"), side("", plots="1")
    added = read_inline(with_script_block("import plots\n", with_it, without, set(), {}, culprits=["fast"]), "")
    assert (added.dependencies, added.options) == (("fast==2", "plots==1"), {"good": "fast=none", "bad": "fast=2"})
    gone = read_inline(with_script_block("import plots\n", without, with_it, set(), {}, culprits=["fast"]), "")
    assert (gone.dependencies, gone.options) == (("plots==1",), {"good": "fast=2", "bad": "fast=none"})


def test_a_guilty_c_library_of_condas_is_not_asked_of_pypi():
    bad, good = side("2.6.0", Kind.CONDA, libgomp="14"), side("2.6.0", Kind.CONDA, libgomp="13")
    assert "libgomp" not in with_script_block("import torch\n", bad, good, {"torch"}, {}, culprits=["libgomp"])


def test_a_pin_outside_another_packages_bounds_overrides_them():
    bad, good = side("", plots="1", numpy="2.0", six="1"), side("", plots="1", numpy="1.26", six="1")
    requirements = {"plots": ["numpy<2", "six>=1"], "unused": ["six>1"]}
    text = with_script_block("import plots, six\n", bad, good, set(), requirements, culprits=["numpy"])
    assert settings_of_uv(text) == {"override-dependencies": ["numpy==2.0"]}
    assert "numpy==2.0" in read_inline(text, "").dependencies


def test_a_pin_that_is_newer_than_its_dated_side_does_not_move_the_others_to_its_time():
    bad = dated(side("2.0.1", pandas="2.1.0", numpy="1.24.3", six="1"), pandas="2.1.0")
    good = dated(side("2.0.1", pandas="2.0.3", numpy="1.24.3", six="1"), pandas="2.0.3")
    uploads = [("numpy", date(2023, 4, 22)), ("pandas", date(2023, 8, 30)), ("six", date(2021, 5, 5))]
    text = with_script_block("import pandas\n", bad, good, set(), {}, uploads=uploads)
    assert settings_of_uv(text) == {
        "exclude-newer": "2023-04-23T00:00:00Z",
        "exclude-newer-package": {"pandas": "2023-08-31T00:00:00Z"},
    }
    assert read_inline(text, "").options == {
        "good": "torch=2.0.1,pandas=2.0.3,dated=yes",
        "bad": "torch=2.0.1,pandas=2.1.0,dated=yes",
    }


def test_only_a_dated_side_has_a_dated_end_and_it_keeps_the_pin_that_sets_its_time():
    bad, good = side("", plots="1", numpy="2"), dated(side("", plots="1", numpy="1"), plots="1")
    text = with_script_block("import plots\n", bad, good, set(), {}, culprits=["numpy"])
    assert read_inline(text, "").options == {
        "good": "torch=none,numpy=1,plots=1,dated=yes",
        "bad": "torch=none,numpy=2",
    }


def test_the_pattern_that_tells_the_bug_is_read_back():
    pattern = '"layout"\\s+\N{FIRE}\N{LINE SEPARATOR}\n# ///'
    text = with_script_block("import plots\n", side("", plots="1"), None, set(), {}, match=pattern)
    assert read_inline(text, "").options == {"match": pattern}
    assert without_script_block(text) == "import plots\n"


def test_only_a_culprit_is_said_to_pass_with_another_version():
    bad, good = side("2.1.0", numpy="1.26.0"), side("2.0.1", numpy="1.24.3")
    text = with_script_block("import torch, numpy\n", bad, good, {"torch", "numpy"}, {}, culprits=["torch"])
    assert '#     "numpy==1.26.0",\n#     "torch==2.1.0",  # passes with 2.0.1\n' in text


def test_condas_names_become_pypis_and_no_good_side_is_needed():
    bad = side("2.6.0", Kind.CONDA, pytorch="2.6.0", opencv="4.10.0")
    text = with_script_block("import torch, cv2\n", bad, None, set(), {})
    assert '#     "opencv-python==4.10.0",\n#     "torch==2.6.0",\n# ]\n# ///\n' in text


@pytest.mark.parametrize(
    ("metadata", "named"),
    [
        (b'{"Plots": ["NumPy>=1", "six"]}', []),
        (b'{"plots": ["six"]}', ["numpy"]),
        (b'{"numpy": ["six"]}', ["numpy"]),
        (b'{"numpy": ["six"], "six": ["numpy"]}', ["six"]),
        (b'{"plots": ["six", "numpy; extra == \'fast\'"]}', ["numpy"]),
        (b'{"plots": ["six[fast]"], "six": ["numpy; extra == \'fast\'"]}', []),
        (b'{"plots": ["six; python_version < \'3.9\'", "numpy; python_version == \'3.11\'"]}', ["six"]),
        (b'{"plots": ["six", "numpy ?"]}', ["numpy"]),
        (b"[", ["numpy", "six"]),
    ],
)
def test_a_package_that_was_loaded_is_named_unless_a_named_one_requires_it(metadata, named):
    bad = side("", plots="1", numpy="1", six="1", tqdm="1")
    text = with_script_block("import plots\n", bad, None, {"plots", "numpy", "six"}, read_requirements(metadata))
    assert set(read_inline(text, "minimal.py").dependencies) == {f"{name}==1" for name in ("plots", *named)}


def test_code_above_a_block_is_never_taken_for_part_of_it():
    text = "print(1)\n# ///\nprint(2)\n"
    assert without_script_block(text) == text
