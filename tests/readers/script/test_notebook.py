import json

import pytest

from torchbisect.model.errors import InputError
from torchbisect.readers.script.notebook import read_notebook


def notebook(*sources):
    cells = [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    return json.dumps(
        {"nbformat": 4, "cells": [{"cell_type": "markdown", "source": "%pip install no"}, *cells]}
    ).encode()


@pytest.mark.parametrize(
    ("line", "packages"),
    [
        ("%pip install -q einops 'six>=1.15'  # quietly", ["einops", "six>=1.15"]),
        ("!{sys.executable} -m pip install einops > /dev/null", ["einops"]),
        ("!pip install einops \\\n  six", ["einops", "six"]),
        ("%conda install -y -c conda-forge six=1.16", ["six==1.16.*"]),
        ("!pip install --upgrade-strategy eager einops", ["einops"]),
        ("!pip install --upgrade-strat eager --only-binary=:all: --progress-bar off einops -qqU", ["einops"]),
        ("!pip install --no-binary six --timeout 60 -C a=b einops --novel-flag", ["einops"]),
        ("pip install einops", ["einops"]),
        ("%%bash\npip install einops", ["einops"]),
        ("!cd work && pip install einops", ["einops"]),
        ("!pip install six==1.15\n!pip install six==1.16", ["six==1.16"]),
        ("%conda install -n base --yes six", ["six"]),
        ("!uv pip install --system -p 3.11 --prerelease allow six", ["six"]),
        ("!pip install einops 2>&1 | tail -1; echo done&&{sys.executable} -m pip -q install six", ["einops", "six"]),
        ("!pip install \"six; python_version > '3'\"", ['six; python_version > "3"']),
    ],
)
def test_install_lines_become_packages(line, packages):
    assert sorted(read_notebook(notebook(line), "a.ipynb")[1].dependencies) == sorted(["ipython", *packages])


@pytest.mark.parametrize(
    "words",
    [
        "-r needs.txt",
        "-e .",
        "--index-url https://index.invalid six",
        "git+https://a.invalid/b",
        "-qr needs.txt",
        "-ihttps://index.invalid six",
        "--extra-index https://index.invalid six",
        "--default-index=https://index.invalid six",
        "torch && pip install -f wheels einops",
        "--novel-option value",
        "{wanted}",
        "$WANTED",
        "six-1.16.0-py3-none-any.whl",
        "dgl==1.0+cu117",
        "'six",
        "torch && python download.py",
    ],
)
def test_what_cannot_be_used_is_a_note_and_installs_nothing(words):
    inline = read_notebook(notebook(f"%pip install {words}"), "a.ipynb")[1]
    assert inline.dependencies == ("ipython",)
    assert inline.notes[0].startswith("a.ipynb, cell 2: ")


def test_magics_and_imports_without_a_fallback_are_needed():
    cells = ("%matplotlib inline\nfrom yaml import (\n    load)", "try:\n    import a\nexcept ImportError:\n    !ls")
    assert read_notebook(notebook(*cells, "%%writefile b.py\nimport b"), "a.ipynb")[1].modules == ("matplotlib", "yaml")


@pytest.mark.parametrize("data", [b"{", b"[]", b'{"worksheets": []}', notebook()])
def test_what_is_no_notebook_of_python_is_refused(data):
    with pytest.raises(InputError, match=r"a\.ipynb"):
        read_notebook(data, "a.ipynb")


def test_a_cell_of_an_unknown_type_is_not_left_out_in_silence():
    data = notebook("import json", "assert False").replace(b'"code"', b'"Code"', 1)
    with pytest.raises(InputError, match="unknown type 'Code'"):
        read_notebook(data, "a.ipynb")
