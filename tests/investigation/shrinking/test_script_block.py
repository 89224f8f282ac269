import pytest

from torchbisect.investigation.shrinking.script_block import read_requirements, with_script_block, without_script_block
from torchbisect.model.combination import Source
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.readers.script.inline import read_inline


def lock(torch, kind=Kind.WHEEL, **versions):
    packages = tuple(Package(name.replace("_", "-"), version, kind) for name, version in versions.items())
    return Lock(torch, Source.PIP, "3.11", packages)


def test_it_names_only_what_is_imported_by_its_distributions_name():
    versions = {"scikit_learn": "1.5.0", "python_box": "7.0", "scipy": "1.13.0", "tqdm": "4.0"}
    bad, good = lock("2.6.0", pandas="3.0.0", **versions), lock("2.6.0", pandas="2.3.3", **versions)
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
    bad, good = lock("2.2.0+cpu", numpy="2.0.0"), lock("2.2.0+cpu", numpy="1.26.4")
    text = with_script_block("import torch\n", bad, good, {"torch", "numpy"}, {"torch": ["numpy"]}, ["NumPy"])
    assert '"torch==2.2.0",\n' in text
    assert read_inline(text, "").options == {"good": "torch=2.2.0,numpy=1.26.4", "bad": "torch=2.2.0,numpy=2.0.0"}


def test_only_a_culprit_is_said_to_pass_with_another_version():
    bad, good = lock("2.1.0", numpy="1.26.0"), lock("2.0.1", numpy="1.24.3")
    text = with_script_block("import torch, numpy\n", bad, good, {"torch", "numpy"}, {}, culprits=["torch"])
    assert '#     "numpy==1.26.0",\n#     "torch==2.1.0",  # passes with 2.0.1\n' in text


def test_condas_names_become_pypis_and_no_good_side_is_needed():
    bad = lock("2.6.0", Kind.CONDA, pytorch="2.6.0", opencv="4.10.0")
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
    bad = lock("", plots="1", numpy="1", six="1", tqdm="1")
    text = with_script_block("import plots\n", bad, None, {"plots", "numpy", "six"}, read_requirements(metadata))
    assert set(read_inline(text, "minimal.py").dependencies) == {f"{name}==1" for name in ("plots", *named)}


def test_code_above_a_block_is_never_taken_for_part_of_it():
    text = "print(1)\n# ///\nprint(2)\n"
    assert without_script_block(text) == text
