"""The forms in which people post a regression's script, and name its releases."""

import json

import pytest

from torchbisect.readers.report.issue import text_of_issue
from torchbisect.readers.report.reading import read_report
from torchbisect.readers.report.releases import claimed_pair
from torchbisect.readers.report.statements import Field
from torchbisect.triage.adapting import comparable, on_the_cpu


def fence(code):
    return f"```\n{code}\n```\n"


@pytest.mark.parametrize(
    ("text", "script"),
    [
        (fence("F.relu(torch.ones(1))"), "import torch.nn.functional as F\nimport torch\nF.relu(torch.ones(1))"),
        (fence("import torch\ntorch.f()\nTraceback (most recent call last):\n  File"), "import torch\ntorch.f()"),
        (fence("!pip install torch\nimport torch\ntorch.f()\n>>> tensor([1.])"), "import torch\ntorch.f()"),
        (fence("$ python -c \"import torch; torch.f('a')\"\nAborted"), "import torch; torch.f('a')"),
        (fence("python - <<EOF\nimport torch\ntorch.f()\nEOF"), "import torch\ntorch.f()"),
        (fence("In [1]: import torch\nIn [2]: torch.f()\nOut[2]: 3"), "import torch\nprint(torch.f())"),
        (fence(">>> import torch\n>>> troch.f()\nNameError: troch\n>>> torch.f()"), "import torch\ntorch.f()"),
        (
            fence("import torch\nm = torch.M()") + "Then:\n" + fence("m.update()") + "And:\n" + fence("m.compute()"),
            "import torch\nm = torch.M()\nm.update()\nm.compute()",
        ),
        ("This works:\n" + fence("torch.f(1)") + "This fails:\n" + fence("torch.f(2)"), "import torch\ntorch.f(2)"),
        (fence("def test_f():\n    torch.f()"), "import torch\ndef test_f():\n    torch.f()\ntest_f()"),
    ],
    ids=["imports", "output", "notebook", "dash-c", "here", "ipython", "slip", "steps", "second", "test"],
)
def test_a_script_is_made_whole(text, script):
    assert read_report(text).code == f"{script}\n"


@pytest.mark.parametrize("code", ["tensor([1., 2.])", "return self.weight @ torch.ones(1)", "y = torch.relu(x)"])
def test_output_and_fragments_are_no_script(code):
    assert read_report(fence(code)).code is None


@pytest.mark.parametrize(
    ("text", "package", "pair"),
    [
        ("It gives an error using torch version 1.10 but not 1.9", "torch", ("1.9", "1.10")),
        ("The output changes between PyTorch 2.11 and 2.12", "torch", ("2.11", "2.12")),
        ("A regression in PyTorch 2.8.0, as it worked correctly in version 2.7.0.", "torch", ("2.7.0", "2.8.0")),
        (
            "Fails since timm 1.0.3. Downgrading to 0.9.16 helps." + "\n" + fence("timm.f()"),
            "timm",
            ("0.9.16", "1.0.3"),
        ),
        ("| 2.3.1 | OK |\n| 2.4.0 | crash |", "torch", ("2.3.1", "2.4.0")),
        ("With a rate of 1.5 it fails. It works on Python 3.9 and CUDA 12.1.", "torch", (None, None)),
    ],
)
def test_the_releases_that_work_and_fail_are_told_apart(text, package, pair):
    claimed = claimed_pair(read_report(text).releases, package)
    assert tuple(release and release.version for release in claimed) == pair


@pytest.mark.parametrize(
    "row",
    [
        "CMake version: version 3.22.1",
        "CUDA runtime version: 11.8.89",
        "MIOpen runtime version: 3.0.0",
        "HIP runtime version: 5.4.22",
        "Clang version: version 14.0.6",
    ],
)
def test_the_version_of_other_software_is_not_given_to_an_imported_library(row):
    report = read_report(f"{fence('import timm; timm.f()')}\nPyTorch version: 2.4.0\n{row}\n")
    assert [(release.package, release.version) for release in report.releases] == [("torch", "2.4.0")]


def test_an_issues_comments_by_others_and_by_bots_give_no_values():
    comments = [
        {"author": {"login": "github-actions"}, "body": fence("import torch\ntorch.f()")},
        {"author": None, "body": "I use torch 2.1.0."},
        {"author": {"login": "reporter"}, "body": "I use torch 2.5.0."},
    ]
    issue = {"title": "It stops", "body": "KeyError: 3", "author": {"login": "reporter"}, "comments": comments}
    report = read_report(text_of_issue(json.dumps(issue), "issue"))
    assert (report.failing.value(Field.TORCH), report.code) == ("2.5.0", None)


@pytest.mark.parametrize(
    ("script", "adapted"),
    [
        ("print(torch.__version__)\ny = f()\n", "y = f()\nprint(y)\n"),
        ("print(torch.__version__, f())\n", "print(None, f())\n"),
        ("x = torch.randn(2)\nx.grad\n", "import torch\ntorch.manual_seed(0)\nx = torch.randn(2)\nprint(x.grad)\n"),
    ],
)
def test_a_compared_script_prints_its_result_and_nothing_that_always_differs(script, adapted):
    assert comparable(script) == adapted


def test_only_a_script_that_insists_on_a_gpu_is_moved():
    assert on_the_cpu("f(x.cuda(), device='cuda:0')") == "f(x.cpu(), device='cpu')"
    careful = "device = 'cuda' if torch.cuda.is_available() else 'cpu'"
    assert on_the_cpu(careful) == careful


def test_two_sessions_stay_apart():
    scripts = read_report(fence(">>> import torch\n>>> torch.f(1)\n>>> import torch\n>>> torch.f(2)")).scripts
    assert [script.text for script in scripts] == ["import torch\ntorch.f(1)\n", "import torch\ntorch.f(2)\n"]


def test_without_torch_only_numpy_gets_a_seed():
    script = "import numpy as np\nprint(np.random.rand())"
    assert comparable(script, has_torch=False) == f"import numpy\nnumpy.random.seed(0)\n{script}"


def pair_for_scipy(text):
    releases = read_report(f"{text}\n\n{fence('import scipy; scipy.f()')}").releases
    return tuple(release and release.version for release in claimed_pair(releases, "scipy"))


@pytest.mark.parametrize(
    "text",
    [
        "- scipy 1.2.0: PASS\n- scipy 1.3.2: PASS\n- scipy 1.4.0: INCORRECT\n- scipy 1.5.0 (newest): INCORRECT",
        "scipy 1.2.0: good / scipy 1.3.2: good / scipy 1.4.0: bad",
        "1.3.2 \u2705\n1.4.0 \u274c",
        "Good: 1.3.2, bad: 1.4.0",
        fence("1.2.0 ok\n1.3.2 ok\n1.4.0 FAIL"),
        "| 1.3.2 | pass |\n| 1.4.0 | broken |\n| 1.6.0 | pass |\n| 1.7.0 | broken |",
    ],
)
def test_a_list_of_results_gives_the_newest_that_works_below_the_oldest_that_fails(text):
    assert pair_for_scipy(text) == ("1.3.2", "1.4.0")


@pytest.mark.parametrize(
    ("text", "pair"),
    [
        ("That call worked in 1.3.2 without a warning.", ("1.3.2", None)),
        ("In 1.3.2 it returns without raising an exception.", ("1.3.2", None)),
        ("It ran on 1.3.2 without the DeprecationWarning.", ("1.3.2", None)),
        ("It hangs in 1.4.0 without an error.", (None, "1.4.0")),
    ],
)
def test_trouble_that_is_denied_is_no_failure(text, pair):
    assert pair_for_scipy(text) == pair


@pytest.mark.parametrize(
    ("text", "pair"),
    [
        ("It works on scipy 1 but fails on scipy 2.", ("1", "2")),
        ("It works with scipy 1.x but fails with scipy 2.\n\nscipy==2.3.1", ("1", "2.3.1")),
        ("It fails with scipy 2-D input, and is wrong in scipy 3 times out of 4.", (None, None)),
    ],
)
def test_a_major_version_alone_is_read(text, pair):
    assert pair_for_scipy(text) == pair


@pytest.mark.parametrize(
    "block",
    [
        "# /// script\n# dependencies = [\n# ///",
        "# /// script\n# dependencies = [3, '>>']\n# tool = 1",
        "# /// script\n# dependencies = 'six'\n# ///\n# /// script\n# [tool.bisect]",
    ],
    ids=["no-toml", "no-end", "twice"],
)
def test_a_malformed_script_block_is_taken_out_too(block):
    assert read_report(fence(f"{block}\nimport torch\ntorch.f()")).code == "import torch\ntorch.f()\n"


@pytest.mark.parametrize("call", ["xr.show_versions()", "print(pd.show_versions())", "jax.print_environment_info()"])
def test_a_call_that_lists_versions_goes_when_output_is_compared(call):
    assert comparable(f"{call}\nf()\n") == "print(f())\n"
    assert comparable(f"if x:\n    {call}\nprint(1)\n") == "if x:\n    pass\nprint(1)\n"
