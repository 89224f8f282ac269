"""Each bundled script is really run, from an empty folder, and must do what the project did."""

import argparse
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path
from textwrap import dedent

import numpy
import numpy as np
import pytest

from torchbisect.investigation.shrinking.one_file import NotOneFileError, guarded, one_files
from torchbisect.model.outcome import Check, Ending, Outcome
from torchbisect.model.scenario import Scenario


class Bench:
    """A project's folder, and an empty one beside it."""

    def __init__(self, root: Path) -> None:
        self.folder = root / "project"
        self.empty = root / "empty"
        self.folder.mkdir()
        self.empty.mkdir()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(dedent(text))

    def opened(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return sorted(str(path.relative_to(self.folder)) for path in files)

    def candidates(self, *command, script=None, test="", sought=(), mounts=()):
        scenario = Scenario("id", "name", str(self.folder), script, command)
        checks = (Check("tests/other.py::test_fine", Ending.PASSED), Check(test, Ending.RAISED)) if test else ()
        return one_files(scenario, Outcome(Ending.RAISED, checks=checks), [*self.opened(), *sought], "", mounts)

    def run(self, text):
        """Return all that a script prints when it is alone in a folder."""
        (self.empty / "minimal.py").write_text(text)
        return python(self.empty, "minimal.py")

    def agrees(self, *words, sought=()):
        """Check that the bundle prints what `python WORDS` does, and return its text."""
        expected = python(self.folder, *words)
        assert expected
        assert "Traceback" not in expected
        text = self.candidates("python", *words, sought=sought)[0].text
        assert self.run(text) == expected, text
        return text


def python(folder, *words):
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": str(folder.parent)}
    done = subprocess.run([sys.executable, "-B", *words], cwd=folder, env=variables, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_modules_are_inlined_under_the_users_names(bench):
    bench.write(
        {
            "main.py": "import math\nimport model\nmodel = model.Net(4)\nprint(model.root())",
            "model.py": """
                "The net."
                import math
                class Net:
                    def __init__(self, size): self.size = size
                    def root(self): return math.sqrt(self.size)
                if __name__ == "__main__":
                    print("a demonstration")
            """,
        }
    )
    text = bench.agrees("main.py")
    assert "model = Net(4)" in text
    assert text.count("import math") == 1
    assert "demonstration" not in text


PROJECTS = {
    "names that clash": {
        "main.py": "import a, b\nsize = 0\nprint(size, a.get(), b.get(), a.size, b.Box.size, max(1, 2))",
        "a.py": "size = 1\ndef get(): return size\ndef max(*_): return 'mine'",
        "b.py": "size = 2\ndef get(): return [size for _ in range(size)]\nclass Box:\n    size = size + 1",
    },
    "one alias for two libraries": {
        "main.py": "import json as lib\nimport a\nos = 1\nprint(lib.dumps(os), a.root())",
        "a.py": "import math as lib\nimport os.path\ndef root(): return lib.sqrt(4), os.path.sep",
    },
    "a local variable hides the flat name": {
        "main.py": "import a\ndef show(rate):\n    print(rate, a.rate)\nshow(1)",
        "a.py": "rate = 2",
    },
    "a builtin is exported": {
        "main.py": "import a\nprint(a.max(1, 2), max(3, 4))",
        "a.py": "max = max",
    },
    "a package tidies its names": {
        "main.py": "import os, pkg\nprint(os.sep, pkg.both)",
        "pkg/__init__.py": "import os\nfrom .base import N\nboth = (N, base.M)\ndel base, os",
        "pkg/base.py": "N = M = 1",
    },
    "stars": {
        "main.py": "_own = hidden = 0\nfrom a import *\nprint(first, second, _own, hidden)",
        "a.py": "from b import *\n_own = 1\nsecond = first + 1",
        "b.py": "__all__ = ['first']\nfirst = hidden = 5",
    },
    "packages and relative imports": {
        "main.py": "import pkg.deep.leaf\nfrom pkg import run as go, deep\nprint(go(), pkg.deep.leaf.N, deep.leaf.N)",
        "pkg/__init__.py": "print('pkg')\nfrom .run import run\nfrom . import base",
        "pkg/run.py": "from .deep import leaf\ndef run(): return leaf.N",
        "pkg/base.py": "print('base')\nN = 1",
        "pkg/deep/leaf.py": "from ..base import N as M\nN = M + 1",
    },
    "a circle through a lazy import": {
        "main.py": "from a import Base\nprint(Base().child())",
        "a.py": "class Base:\n    def child(self):\n        from b import Child\n        return Child.__name__",
        "b.py": "from __future__ import annotations\nfrom a import Base\nclass Child(Base):\n    later: Unknown",
    },
    "a module's state": {
        "main.py": """
            import state
            from state import count
            def reset(): state.count = 10
            state.bump(); print(count, state.count)
            reset(); state.bump(); print(count, state.count)
        """,
        "state.py": "count = 0\ndef bump():\n    global count\n    count += 1",
    },
    "a module as a value": {
        "main.py": "import zoo\nprint(getattr(zoo, 'small')(), zoo.__dict__['small']())",
        "zoo.py": "def small(): return 3",
    },
    "an optional import": {
        "main.py": "try:\n    from a import fast\nexcept ImportError:\n    fast = None\nprint(fast())",
        "a.py": "def fast(): return 1",
    },
    "a computed import": {
        "main.py": "import importlib\nprint(importlib.import_module('nets.' + 'small').SIZE)",
        "nets/small.py": "SIZE = 3",
    },
    "a patched name": {
        "main.py": """
            from unittest import mock
            import a
            load = 0
            with mock.patch("a.load", lambda: "fake"):
                print(a.run(), load)
        """,
        "a.py": "def load(): return 'real'\ndef run(): return load()",
    },
    "a class is pickled": {
        "main.py": "import pickle, a\nclass Net: size = 1\nprint(pickle.loads(pickle.dumps(a.Net())).size)",
        "a.py": "class Net: size = 2",
    },
    "settings beside a module": {
        "main.py": "from pkg.settings import text\nprint(text)",
        "pkg/settings.py": "import pathlib\ntext = pathlib.Path(__file__).with_name('a.yaml').read_text()",
        "pkg/a.yaml": "layers: 12",
    },
}


@pytest.mark.parametrize("name", PROJECTS)
def test_the_bundle_prints_what_the_project_does(bench, name):
    bench.write(PROJECTS[name])
    bench.agrees("main.py")


def test_a_module_is_found_where_the_trial_sought_it(bench):
    bench.write(
        {
            "main.py": "import sys, json\nsys.path.append('lib')\nimport far\nprint(json.dumps(far.N))",
            "lib/far.py": "N = 1",
            "pkg/__init__.py": "",
            "pkg/json.py": "",
        }
    )
    bench.agrees("main.py", sought=["lib/far.*", "pkg/json.*"])


def test_a_package_runs_with_its_arguments(bench):
    bench.write(
        {
            "app/__init__.py": "print('first')",
            "app/__main__.py": "import sys\nfrom . import cli\nif __name__ == '__main__': cli.main(sys.argv[1:])",
            "app/cli.py": "def main(words): print(words)",
        }
    )
    bench.agrees("-u", "-m", "app", "--size", "it's 3")


def test_a_commands_variables_are_kept_and_its_secrets_are_not(bench):
    bench.write({"main.py": "import os, sys\nprint(os.environ['MODE'], sys.argv[1:])"})
    candidate, *_ = bench.candidates("sh", "-c", "MODE=fast HF_TOKEN=hunter22 python main.py --password hunter23")
    assert "hunter2" not in candidate.text
    assert bench.run(candidate.text) == "fast ['--password', '<hidden>']\n"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["make", "test"], "neither Python nor pytest"),
        (["sh", "-c", "python main.py | tee log"], "more than one plain command"),
        (["python", "-m", "timeit"], "module timeit is not one of"),
        (["python", "main.py"], r"cannot parse main\.py"),
        (["python", "../outside.py"], r"outside\.py cannot be read"),
    ],
)
def test_what_cannot_be_one_file_says_why(bench, command, reason):
    bench.write({"main.py": "def (", "../outside.py": "print(1)"})
    with pytest.raises(NotOneFileError, match=reason):
        bench.candidates(*command)


def test_a_notebook_needs_no_ipython(bench):
    sources = [
        "%pip install -q six\n%matplotlib inline\n!ls\n%env MODE=fast",
        "%%writefile helper.py\ndef twice(n): return 2 * n",
        "%%bash\necho no",
        "%%time\nimport os, helper\nfor n in [2]:\n    %time size = helper.twice(n)",
        "note = '''\n%d left\n'''\ndisplay(size, os.environ['MODE'], note.strip() % 1)",
    ]
    cells = [{"cell_type": "markdown", "source": "A title"}, *({"cell_type": "code", "source": s} for s in sources)]
    (bench.folder / "demo.ipynb").write_text(json.dumps({"cells": cells}))
    candidate, *_ = bench.candidates(script="demo.ipynb")
    assert bench.run(candidate.text) == "4 fast 1 left\n"


SUITE = {
    "shop/__init__.py": "def total(prices): return sum(prices)",
    "tests/conftest.py": """
        import contextlib, pytest
        @pytest.fixture
        def prices(): return [1]
        @pytest.fixture(autouse=True)
        def mode(monkeypatch): monkeypatch.setenv("MODE", "test")
        @pytest.fixture
        def log(tmp_path):
            with open(tmp_path / "log", "w") as file:
                yield file
        @pytest.fixture(params=["cpu", "cuda"])
        def device(request): return request.param
    """,
    "tests/test_shop.py": """
        import os, unittest, pytest
        from shop import total
        SIZES = [(1, "a-b"), pytest.param(2, "c", id="named")]

        @pytest.fixture
        def prices(prices): return [*prices, 2]

        def test_other(): raise SystemExit("another test ran")

        @pytest.mark.parametrize("kind", [int, float])
        @pytest.mark.parametrize("size, word", SIZES)
        def test_total(prices, log, device, size, word, kind):
            log.write("still open")
            assert total(prices) == pytest.approx(3)
            raise ValueError(f"{os.environ['MODE']} {device} {size} {word} {kind.__name__}")

        @pytest.mark.parametrize("size", range(5))
        def test_computed(size):
            if size == 3: raise ValueError(f"size {size}")

        def test_printing(capsys, prices):
            print(prices, end="")
            raise ValueError(capsys.readouterr().out)

        class Base:
            @pytest.fixture
            def tax(self): return self.rate

        class TestCart(Base):
            def setup_method(self): self.rate = 7
            def test_tax(self, tax): raise ValueError(f"tax {tax}")

        class Old(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.one = 1
            def setUp(self): self.two = 2
            def test_sum(self): self.assertEqual(total([self.one, self.two]), 4)

        if __name__ == "__main__":
            unittest.main()
    """,
}


@pytest.mark.parametrize(
    ("test", "error"),
    [
        ("tests/test_shop.py::test_total[cuda-1-a-b-float]", "ValueError: test cuda 1 a-b float"),
        ("tests/test_shop.py::test_total[cpu-named-int]", "ValueError: test cpu 2 c int"),
        ("tests/test_shop.py::test_computed[3]", "ValueError: size 3"),
        ("tests/test_shop.py::TestCart::test_tax", "ValueError: tax 7"),
        ("tests/test_shop.py::Old::test_sum", "AssertionError: 3 != 4"),
        ("tests.test_shop.Old.test_sum", "AssertionError: 3 != 4"),
    ],
)
def test_the_failing_test_is_called_with_its_fixtures(bench, test, error):
    bench.write(SUITE)
    plain, *_ = bench.candidates("pytest", test=test)
    assert ".main(" not in plain.text
    assert "test_other" not in plain.text
    assert bench.run(plain.text).splitlines()[-1] == error


@pytest.mark.parametrize(
    ("test", "error"),
    [("tests/test_shop.py::test_printing", "ValueError: [1, 2]"), ("tests.test_shop.Old.test_sum", "3 != 4")],
)
def test_the_runner_serves_what_plain_calls_cannot(bench, test, error):
    bench.write(SUITE)
    texts = [candidate.text for candidate in bench.candidates("pytest", test=test)]
    assert error in bench.run(next(text for text in texts if ".main(" in text))


def test_data_files_keep_their_form_and_none_of_their_values(bench):
    bench.write(
        {
            "main.py": """
                import csv, json, pickle, numpy, net
                print(len(open("data/corpus.txt").read().split()) > 100)
                row = next(csv.DictReader(open("data/people.csv")))
                print(len(row), type(int(row["age"])), "." in row["pay"])
                print([type(json.load(open("run.json"))[key]) for key in ("who", "ids", "rate")])
                array = numpy.load("x.npy")
                print(array.shape, array.dtype, numpy.load("y.npz")["labels"].dtype)
                saved = pickle.load(open("saved.pkl", "rb"))
                print(saved["args"].layers, type(saved["best"]), saved["net"].width(), saved["mean"].shape)
            """,
            "net.py": "class Net:\n    def width(self): return self.size",
            "data/corpus.txt": "Private words\n" * 100,
            "data/people.csv": "name,age,pay\r\n" + "Private,77123,77123.5\r\n" * 30,
            "run.json": json.dumps({"who": "Private", "ids": [77123] * 99, "rate": 0.77123, "Private": 1}),
            "no_header.csv": "Private,Private\n" * 40,
        }
    )
    numpy.save(bench.folder / "x.npy", numpy.full((3, 5), 77123, "float32"))
    numpy.savez(bench.folder / "y.npz", labels=numpy.array([77123]))
    saving = """
        import argparse, pickle, numpy, net
        model = net.Net(); model.size = 8
        args = argparse.Namespace(layers=2, who="Private")
        saved = {"args": args, "best": numpy.float32(77123), "net": model, "mean": numpy.ones((2, 3))}
        pickle.dump({**saved, "ids": {"Private": 1}}, open("saved.pkl", "wb"))
    """
    assert python(bench.folder, "-c", dedent(saving)) == ""
    text = bench.agrees("main.py")
    assert "Private" not in text
    assert "77123" not in text


def test_a_pickle_is_never_run(bench):
    class Trap:
        def __reduce__(self):
            return (Path.touch, (bench.folder / "sprung",))

    bench.write({"main.py": "import pickle\nprint(pickle.load(open('a.pkl', 'rb')))", "cut.pkl": "\0"})
    (bench.folder / "a.pkl").write_bytes(pickle.dumps([Trap(), argparse.Namespace(n=1)]))
    candidate, *_ = bench.candidates(script="main.py")
    assert bench.run(candidate.text) == "[None, Namespace(n=1)]\n"
    assert not (bench.folder / "sprung").exists()


def test_only_a_little_data_is_ever_spelled_out_and_only_second(bench):
    bench.write(
        {
            "main.py": "print(open('small.txt').read())",
            "small.txt": "naïve",
            "large.txt": "Private " * 65,
            "settings.yaml": "password: 'hunter22'",
            ".env": "NAME=Private",
            "../outside.txt": "Private",
        }
    )
    (bench.folder / "link.txt").symlink_to("../outside.txt")
    made_up, quoting, *_ = bench.candidates(script="main.py")
    assert (made_up.quoted, quoting.quoted) == ((), ("small.txt",))
    assert "naïve" not in made_up.text
    assert bench.run(quoting.text) == "naïve\n"
    assert "Private" not in quoting.text
    assert "hunter22" not in quoting.text


def test_a_script_never_overwrites_the_real_data(bench):
    bench.write({"main.py": "print(len(open('corpus.txt').read()))", "corpus.txt": "real " * 100})
    bundled = bench.candidates(script="main.py")[0].text
    shrunk = "from __future__ import annotations\nopen('corpus.txt', 'w').write('a')\nprint('ran')\n"
    for text in (bundled, guarded(shrunk, bench.opened())):
        assert python(bench.folder, "-c", text) in ("1024\n", "ran\n")
        assert (bench.folder / "corpus.txt").read_text() == "real " * 100
    assert guarded("print('other.txt')\n", bench.opened()) == "print('other.txt')\n"


def test_a_credential_is_hidden_before_shrinking_can_take_its_label_away(bench):
    bench.write({"main.py": "import a\nprint(a.password, 'as hunter22', 'kept')", "a.py": "password = 'hunter22'"})
    candidate, *_ = bench.candidates(script="main.py")
    assert bench.run(candidate.text) == "<hidden> as <hidden> kept\n"


OPTIONS = """
    import argparse, os, pathlib
    parser = argparse.ArgumentParser()
    parser.add_argument("first")
    parser.add_argument("second", type=pathlib.Path)
    parser.add_argument("--batch-size", "-b", type=int, default=20, help="no matter")
    parser.add_argument("--sizes", type=float, nargs="+", default=[1])
    parser.add_argument("--sep", default=os.sep)
    parser.add_argument("--dry-run", action="store_true")
    args = parser.parse_args()
"""


def test_the_values_of_argparse_stand_where_they_are_used(bench):
    uses = "    args.dry_run = not args.dry_run\n    print(args.first, args.second.name, args.batch_size, args.sizes)"
    bench.write({"main.py": OPTIONS + uses + "\n    print(args.sep, args.dry_run)"})
    text = bench.agrees("main.py", "a", "b/c", "-b", "3", "--sizes", "2", "inf")
    assert "print('a', args.second.name, 3, args.sizes)" in text
    assert "add_argument" not in text


@pytest.mark.parametrize(
    "ending", ["print(vars(args))", "parser.set_defaults(sep=1); print(parser.parse_args())"], ids=["whole", "unclear"]
)
def test_other_uses_of_argparse_get_the_same_values(bench, ending):
    bench.write({"main.py": f"{OPTIONS}    {ending}"})
    bench.agrees("main.py", "a", "b", "--dry")


def test_an_options_secret_default_is_hidden(bench):
    script = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--api-key', default='hunter22')\n"
    bench.write({"main.py": script + "args = p.parse_args()\nprint(args.api_key)"})
    assert bench.run(bench.candidates(script="main.py")[0].text) == "<hidden>\n"


def test_a_click_command_becomes_a_call(bench):
    script = """
        import click
        @click.command()
        @click.argument("data", type=click.Path())
        @click.option("--rate", default=0.5)
        @click.option("--name")
        @click.option("--fast/--slow", default=True)
        def main(data, rate, name, fast): print(data, rate, name, fast)
        main()
    """
    bench.write({"main.py": script})
    assert "@click" not in bench.agrees("main.py", "here", "--rate", "2", "--slow")


def test_imports_go_first_unless_the_script_prepares_for_them(bench):
    script = "size = 1\nimport json\nimport os\nos.environ['TZ'] = 'ABC-1'\nimport decimal\nprint(size)"
    bench.write({"main.py": script})
    lines = bench.agrees("main.py").splitlines()
    assert lines[:5] == ["import json", "import os", "size = 1", "os.environ['TZ'] = 'ABC-1'", "import decimal"]


def test_mounted_data_gets_a_stand_in_too(bench):
    script = "import sys\nprint(open(sys.argv[1][7:] + '/a.csv').readline(), open('../far/a.csv').readline())"
    bench.write({"main.py": script, "../far/a.csv": "argv,Private\n" + "1,2\n" * 99})
    far = bench.folder.parent / "far"
    candidate, *_ = bench.candidates(f"--data={far}", script="main.py", sought=["$MOUNT0/a.csv"], mounts=[str(far)])
    (far / "a.csv").unlink()
    assert bench.run(candidate.text) == "argv,column1\n argv,column1\n\n"


def test_a_checkpoint_becomes_random_tensors_of_its_shapes(bench):
    # The form in which torch.save writes a dictionary of one tensor: a call of _rebuild_tensor_v2 on a storage's id.
    pickled = (
        b"\x80\x02}q\x00X\x06\x00\x00\x00weightq\x01ctorch._utils\n_rebuild_tensor_v2\nq\x02(("
        b"X\x07\x00\x00\x00storageq"
        b"\x03ctorch\nHalfStorage\nq\x04X\x01\x00\x00\x000q\x05X\x03\x00\x00\x00cpuq\x06K\x06tq\x07QK\x00K\x02K\x03\x86q"
        b"\x08K\x03K\x01\x86q\t\x89ccollections\nOrderedDict\nq\n)Rq\x0btq\x0cRq\rs."
    )
    bench.write({"main.py": "import torch\ntorch.load('net.pt')"})
    with zipfile.ZipFile(bench.folder / "net.pt", "w") as archive:
        archive.writestr("net/data.pkl", pickled)
    lines = bench.candidates(script="main.py")[0].text.splitlines()
    saving = "torch.save({'weight': torch.rand([2, 3], dtype=torch.float16)}, 'net.pt')"
    assert lines[-3:] == ["torch.manual_seed(0)", saving, "torch.load('net.pt')"]


def test_no_large_number_of_a_checkpoint_is_quoted(bench):
    bench.write({"main.py": "import torch\ntorch.load('net.pt')"})
    with zipfile.ZipFile(bench.folder / "net.pt", "w") as archive:
        archive.writestr("net/data.pkl", pickle.dumps([7, 123456789, -123456789], protocol=2))
    assert "torch.save([7, 4096, -4096], 'net.pt')" in bench.candidates(script="main.py")[0].text


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_pickled_array_keeps_its_shape(bench, protocol):
    bench.write({"main.py": "import pickle\nprint(pickle.load(open('mean.pkl', 'rb')).shape)"})
    (bench.folder / "mean.pkl").write_bytes(pickle.dumps(np.zeros((2, 3)), protocol))
    assert bench.run(bench.candidates(script="main.py")[0].text) == "(2, 3)\n"


def test_a_package_above_the_scripts_folder_goes_in_too(bench, monkeypatch):
    bench.write({"main.py": "import shop\nprint(shop.N)", "../src/shop/__init__.py": "from .base import N"})
    bench.write({"../src/shop/base.py": "N = 3"})
    monkeypatch.chdir(bench.folder.parent)
    ran = [str(path) for path in Path.cwd().glob("src/shop/*.py")]
    assert bench.run(bench.candidates(script="main.py", sought=ran)[0].text) == "3\n"


def test_the_last_candidate_does_without_stand_ins(bench):
    bench.write({"main.py": "print('ran')", "logo.png": "\0"})
    first, *_, last = bench.candidates(script="main.py")
    assert "import PIL.Image" in first.text
    assert last.text == "print('ran')\n"


GENERATED = {
    "conftest.py": """
        def pytest_generate_tests(metafunc):
            if "shape" in metafunc.fixturenames:
                metafunc.parametrize("shape", [[n] for n in range(4)])
            if "rate" in metafunc.fixturenames:
                metafunc.parametrize("rate", [1, 2], ids=str)
    """,
    "test_a.py": """
        import pytest
        def pytest_generate_tests(metafunc):
            if "kind" in metafunc.fixturenames:
                cases = [(kind, size) for kind in (int, float) for size in (1, 2)]
                ids = [f"{kind.__name__}_{size}" for kind, size in cases]
                metafunc.parametrize("kind, size", cases, ids=ids)
            if "option" in metafunc.fixturenames:
                metafunc.parametrize("option", [metafunc.config.getoption("verbose")])
        @pytest.fixture
        def value(kind, size): return kind(size)
        def test_named(value): raise ValueError(value)
        def test_numbered(shape): raise ValueError(shape)
        def test_each(rate):
            if rate == 2: raise ValueError(rate)
        def test_option(option): raise ValueError(option)
    """,
}


@pytest.mark.parametrize(
    ("test", "error"), [("test_named[float_1]", "1.0"), ("test_numbered[shape2]", "[2]"), ("test_each[2]", "2")]
)
def test_a_case_that_a_hook_generates_is_a_plain_call(bench, test, error):
    bench.write(GENERATED)
    plain, *_ = bench.candidates("pytest", test=f"test_a.py::{test}")
    assert ".main(" not in plain.text
    assert bench.run(plain.text).splitlines()[-1] == f"ValueError: {error}"


def test_a_hook_that_reads_pytests_options_is_left_to_pytest(bench):
    bench.write(GENERATED)
    assert ".main(" in bench.candidates("pytest", test="test_a.py::test_option[0]")[0].text
