"""A generated patch is run on a small package, whose `main.answer` it replaces."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from torchbisect.investigation.code.definitions import Definition, SourceTree
from torchbisect.investigation.code.patches import Edit, patch_text

TARGET = {
    "pkg/__init__.py": "__version__ = '1.0'\n",
    "pkg/main.py": "def helper(): return 'own'\ndef answer(): return 'old'\n",
    "pkg/utils.py": "",
}


def patched_output(folder, source_files, definition=None):
    (folder / "pkg").mkdir()
    for file, text in TARGET.items():
        (folder / file).write_text(text)
    source = SourceTree((TARGET | source_files).get)
    target = SimpleNamespace(name="pkg", version="1.0", modules=("pkg",), files=SourceTree(TARGET.get))
    edit = Edit("pkg/main.py", "answer", definition or source.definition("pkg/main.py", "answer"))
    script = patch_text([edit], source, target) + "from pkg import main\nprint(main.answer(), main.helper())"
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).strip()


@pytest.mark.parametrize("home", ["utils", "added"])
@pytest.mark.parametrize(
    ("imported", "home_text"),
    [
        ("helper as new", "def helper(): return 'new'\n"),
        ("new", "def helper(): return 'new'\ndef new(): return helper()\n"),
        ("new", "import posixpath as p\ndef new(): return p.basename('a/new')\n"),
    ],
)
def test_a_helper_from_another_module_neither_takes_nor_overwrites_a_name_here(tmp_path, home, imported, home_text):
    main = f"from .{home} import {imported}\ndef answer(): return new()\n"
    assert patched_output(tmp_path, {"pkg/main.py": main, f"pkg/{home}.py": home_text}) == "new own"


def test_a_module_that_is_imported_through_another_gets_its_alias(tmp_path):
    main = "from .utils import p as paths\ndef answer(): return paths.basename('a/new')\n"
    assert patched_output(tmp_path, {"pkg/main.py": main, "pkg/utils.py": "import posixpath as p\n"}) == "new own"


def test_a_text_may_end_in_a_quote(tmp_path):
    assert patched_output(tmp_path, {}, Definition.of("def answer():\n    pass\n    return 'new'")) == "new own"
