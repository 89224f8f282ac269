import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbisect.model.errors import InputError
from torchbisect.readers.script.inline import Inline, read_inline


def read(toml):
    block = "".join(f"# {line}".rstrip() + "\n" for line in toml.split("\n"))
    return read_inline(f"#!/usr/bin/env python\n# /// script\n{block}# ///\n# A comment.\nimport torch\n", "repro.py")


def test_a_script_without_a_block_asks_for_nothing():
    assert read_inline("import torch\n", "repro.py") == Inline()


def test_a_block_gives_the_arguments_of_the_api():
    inline = read(
        'requires-python = ">=3.9"\ndependencies = ["torch==2.4.1", "einops>=0.7"]\n\n[tool.bisect]\n'
        'good = "2.3"\nbad = "torch=2.5.1,cudnn=9.1"\nsource = ["pip", "conda"]\nwith = "numpy==1.24..2.1"\n'
        'match = "a+b"\ncompare = true\ntimeout = 20\nbudget = "10m"\nswitch = ["cudnn-off"]'
    )
    assert (inline.dependencies, inline.python) == (("einops>=0.7",), ">=3.9")
    assert "versions of torch" in inline.notes[0]
    assert inline.options == {
        "good": "2.3",
        "bad": "torch=2.5.1,cudnn=9.1",
        "source": "pip,conda",
        "packages": ("numpy==1.24..2.1",),
        "match": "a+b",
        "compare": True,
        "timeout": 20.0,
        "budget": "10m",
        "switch": ("cudnn-off",),
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("network = true", "cannot loosen the sandbox"),
        ('backend = "local"', "cannot loosen the sandbox"),
        ('base_image = "x"', "cannot loosen the sandbox"),
        ('index = "pytorch"', "cannot choose an index"),
        ('bad = "2.1.0+cu118"', "another index"),
        ('bad = "torch=Nightly"', "another index"),
        ('torch = "2.7..2.8.0.dev20250330"', "another index"),
        ('with = ["torchvision==0.16.0+cu118"]', "another index"),
        ('with = ["x @ https://index.invalid/x.whl"]', "cannot come from this URL"),
        ('good = "env:/opt/venv"', "cannot name a path"),
        ('torch = "cudnn=9.1,torch=env:venv"', "cannot name a path"),
        ('good = "freeze.txt"', "cannot name a path"),
        ('with = [".[test]"]', "cannot name a path"),
        ('with = ["-e project"]', "cannot name a path"),
        ('results = "out"', "cannot name a path"),
        ("timout = 3", "no key 'timout'. Did you mean timeout"),
        ("python = 3.10", "text in quotes"),
        ("timeout = nan", "must be a number"),
        ('compare = "no"', "true or false"),
        ('match = "("', "not a regular expression"),
        ('switch = "cudnn_off"', "Did you mean cudnn-off"),
        ("good = 2.3.1", "not valid TOML.*line 4"),
    ],
)
def test_a_wrong_or_overreaching_option_is_refused(line, cause):
    with pytest.raises(InputError, match=f"^repro.py: .*{cause}"):
        read(f"[tool.bisect]\n{line}")


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('dependencies = ["x @ file:///opt/x"]', "cannot come from this URL"),
        ('dependencies = ["."]', "not a requirement"),
        ('dependencies = ["x==1+cu118"]', "another index"),
        ('requires-python = "3.11"', "write it like"),
        ('good = "2.3"', r"belongs under \[tool.bisect\]"),
        ("///\n/// script", "only one script block"),
    ],
)
def test_a_wrong_block_is_refused(toml, cause):
    with pytest.raises(InputError, match=cause):
        read(toml)


def test_a_block_that_never_ends_is_not_ignored():
    with pytest.raises(InputError, match="line 1: the script block does not end"):
        read_inline("# /// script\n# dependencies = []\nimport torch\n", "repro.py")


PIECES = st.sampled_from([*"2.,=/+~ @[]\n", "env:", "torch", "numpy", "nightly", "==", "-e "])
TEXTS = st.lists(PIECES, max_size=6).map("".join)


@given(
    st.sampled_from(["good", "bad", "torch", "cuda", "cudnn", "python", "source", "with"]),
    TEXTS | st.lists(TEXTS, max_size=2) | st.integers() | st.booleans(),
)
def test_no_accepted_value_names_a_path_or_another_index(key, value):
    try:
        options = read(f"[tool.bisect]\n{key} = {json.dumps(value)}").options
    except InputError:
        return
    forbidden = ("env:", "/", "+") if key == "with" else ("env:", "/", "+", "nightly")
    without_names = re.sub(r"[\w.]+ *=", "", str(options))  # In `nightly=2`, that is a package of the default index.
    assert not any(word in without_names for word in forbidden)


def test_a_key_that_would_exhaust_the_toml_parser_is_refused():
    with pytest.raises(InputError, match="line 3: a key cannot have more than 32 parts"):
        read("a" + ".a" * 1000 + " = 1")


@pytest.mark.parametrize(
    "table",
    [
        '[[tool.uv.index]]\n# url = "https://index.invalid/simple"',
        '[tool.uv]\n# extra-index-url = ["https://index.invalid/simple"]',
        '[tool.uv.sources]\n# inhouse = { git = "https://git.invalid/inhouse" }',
    ],
)
def test_a_package_that_uv_would_take_from_elsewhere_is_not_looked_up_in_public(table):
    with pytest.raises(InputError, match=r"tool\.uv.*a script cannot"):
        read_inline(f'# /// script\n# dependencies = ["inhouse"]\n# {table}\n# ///\n', "a.py")


def test_a_block_may_send_uv_to_pytorchs_index():
    table = '[[tool.uv.index]]\n# url = "https://pytorch.invalid/whl/cpu"\n# [tool.uv.sources]\n# torch.index = "cpu"'
    assert read_inline(f'# /// script\n# dependencies = ["six"]\n# {table}\n# ///\n', "a.py").dependencies == ("six",)
