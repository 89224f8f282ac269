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


def box_answer(folder, text, names, *, after=""):
    """Turn `@@` in these members from new to old with a patch. Return what `box` answers before and after."""
    text = "__version__ = '1.0'\n" + text
    installed = text.replace("@@", "'new'") + after
    (folder / "pkg.py").write_text(installed)
    source = SourceTree({"pkg.py": text.replace("@@", "'old'")}.get)
    target = SimpleNamespace(name="pkg", version="1.0", modules=("pkg",), files=SourceTree({"pkg.py": installed}.get))
    patch = patch_text([Edit("pkg.py", name, source.definition("pkg.py", name)) for name in names], source, target)
    ask = "print(pkg.box.answer())\n"
    return subprocess.check_output(
        [sys.executable, "-c", f"import pkg\n{ask}{patch}{ask}"], cwd=folder, text=True
    ).split()


@pytest.mark.parametrize("owner", ["Box", "_Box", "__Box", "_"])
@pytest.mark.parametrize(
    ("members", "name"),
    [
        (["__x = ''", "def answer(self): return self.__x + @@"], "answer"),
        (["def __x(self): return @@", "def answer(self): return self.__x()"], "__x"),
        (["@staticmethod", "def __x(): return @@", "def answer(self): return self.__x()"], "__x"),
        (["def __x(self): return @@", "alias = __x", "def answer(self): return self.alias()"], "__x"),
        (["__x = @@", "def answer(self): return self.__x"], "__x"),
        (["__x = ''", "y = __x + @@", "def answer(self): return self.y"], "y"),
        (["__x = ''", "if True:", "    __x += @@", "def answer(self): return self.__x"], "__x"),
        (["def __call__(self): return @@", "def answer(self): return self()"], "__call__"),
    ],
)
def test_members_with_or_using_private_names_are_put_back(tmp_path, owner, members, name):
    text = f"class {owner}:\n" + "".join(f"    {line}\n" for line in members) + f"box = {owner}()\n"
    assert box_answer(tmp_path, text, [f"{owner}.{name}"]) == ["new", "old"]


def test_a_private_name_follows_the_class_statement_and_not_a_later_name(tmp_path):
    text = "class Box:\n    __x = ''\n    def answer(self): return self.__x + @@\nbox = Box()\n"
    assert box_answer(tmp_path, text, ["Box.answer"], after="Box.__name__ = 'Public'\n") == ["new", "old"]


def test_a_private_method_of_a_private_inner_class_is_put_back(tmp_path):
    text = (
        "class Outer:\n    class __Box:\n        def __x(self): return @@\n"
        "        def answer(self): return self.__x()\n    box = __Box()\nbox = Outer.box\n"
    )
    assert box_answer(tmp_path, text, ["Outer.__Box.__x"]) == ["new", "old"]


def test_a_private_method_that_the_target_lacks_is_added(tmp_path):
    text = (
        "class Box:\n    def __x(self): return super().__init__() or @@\n"
        "    def answer(self): return self.__x() if hasattr(self, '_Box__x') else 'none'\nbox = Box()\n"
    )
    assert box_answer(tmp_path, text, ["Box.__x"], after="del Box._Box__x\n") == ["none", "old"]


def test_a_private_method_that_the_source_lacks_is_removed(tmp_path):
    text = "class Box:\n    def answer(self): return hasattr(self, '_Box__x')\nbox = Box()\n"
    assert box_answer(tmp_path, text, ["Box.__x"], after="Box._Box__x = id\n") == ["True", "False"]
