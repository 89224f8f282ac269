"""The search below a release. The stand-ins' faults are planted; those on real builds are not."""

import subprocess
import sys

import pytest

import torchbisect
from standins.command import Command
from standins.packages import wheel

GOOD = """\
LIMIT = 3


def clean(values):
    label = 'values'
    values = list(values)
    return values


def total(values):
    name = 'total'
    values = clean(values)
    size = len(values)
    assert size <= LIMIT, 'planted: too many'
    return sum(values)
"""
RESTYLED = GOOD.replace("'", '"').replace("list(values)", "[*values]")
BAD = RESTYLED.replace("size = len(values)", "size = len(values) + 1").replace("sum(values)", "sum(values, 0)")
SCRIPT = "import sums\nsums.total([1, 2, 3])\n"


@pytest.fixture
def search(bisect, own_index, tmp_path):
    def search(good, bad, *options, script=SCRIPT):
        own_index.add(*(wheel("sums", v, {"sums/__init__.py": text}) for v, text in (("1.0", good), ("2.0", bad))))
        (tmp_path / "repro.py").write_text(script)
        arguments = ("repro.py", "--good", "sums=1.0", "--bad", "sums=2.0", "--results", "out", "--json", *options)
        return bisect("run", *arguments, "--backend", "local", env=own_index.variables()).json

    return search


def test_the_guilty_line_is_named_among_harmless_changes_and_its_patch_works_at_home(search, bisect, tmp_path):
    answer = search(GOOD, BAD)
    assert (answer["code"]["kind"], answer["code"]["definitions"]) == ("python", ["sums.total"])
    assert bisect("analyze", "out", "--json").json == answer
    report = (tmp_path / "out/report.md").read_text()
    changed = [line for line in report.splitlines() if line.startswith(("+ ", "-  "))]
    assert changed == ["-    size = len(values)", "+    size = len(values) + 1"]
    assert "and the reverse fails" in report
    assert "makes the scenario pass on sums 2.0," in report
    assert "makes the scenario pass on sums 2.0," in bisect("analyze", "out").stdout

    def at_home(version):
        home = tmp_path / version
        (home / f"sums-{version}.dist-info").mkdir(parents=True)
        (home / f"sums-{version}.dist-info/METADATA").write_text(f"Name: sums\nVersion: {version}\n")
        (home / "sums.py").write_text(BAD)
        code = f"import sys; sys.path[:0] = ['out', {version!r}]\nimport patch\n{SCRIPT}"
        return subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)

    assert at_home("2.0").returncode == 0
    refused = at_home("2.1")
    assert refused.returncode == 1
    assert "2.0" in refused.stderr.splitlines()[-1]


def test_the_guilty_function_is_named_where_an_installed_module_is_the_program(bisect, own_index):
    for version, text in (("1.0", GOOD), ("2.0", BAD)):
        own_index.add(wheel("sums", version, {"sums/__init__.py": text, "sums/__main__.py": SCRIPT}))
    options = ("--good", "sums=1.0", "--bad", "sums=2.0", "--backend", "local", "--shrink", "0", "--json")
    answer = bisect("run", *options, "--", "python", "-m", "sums", env=own_index.variables()).json
    assert answer["code"]["definitions"] == ["sums.total"]


def test_a_patch_that_passes_with_a_wrong_result_gives_way_to_one_with_the_old_result(search, bisect):
    good = "def mean(values):\n    total = sum(values)\n    size = len(values)\n    return total / size\n"
    # Taking out the assertion alone makes the script pass, with a mean that counts a header.
    bad = good.replace("    total =", "    assert values[0] == 0, 'planted: no header'\n    total =")
    bad = bad.replace("len(values)", "len(values) - 1").replace("sum(values)", "sum(values, 0)")
    search(good, bad, script="import sums\nsums.mean([1, 2, 3])\n")
    answer = " ".join(bisect("analyze", "out").stdout.split())
    assert "+ size = len(values) - 1" in answer
    assert "+ total" not in answer
    assert "In 1 call like yours, the result was that of sums 1.0." in answer


@pytest.mark.slow
def test_the_cause_is_the_guilty_functions_package_though_another_must_change_with_it(bisect, own_index, tmp_path):
    for version, text in (("1.0", GOOD), ("2.0", BAD)):
        own_index.add(wheel("sums", version, {"sums/__init__.py": text}, requires=[f"core=={version}"]))
        own_index.add(wheel("core", version))
    (tmp_path / "repro.py").write_text(SCRIPT)
    arguments = ("repro.py", "--good", "sums=1.0", "--bad", "sums=2.0", "--backend", "local", "--json")
    answer = bisect("run", *arguments, env=own_index.variables()).json
    assert (answer["inseparable"], answer["cause"]) == (["core"], "sums")


@pytest.mark.slow
def test_a_variable_can_be_the_guilty_definition(search):
    assert search(GOOD, RESTYLED.replace("LIMIT = 3", "LIMIT = 2"))["code"]["definitions"] == ["sums.LIMIT"]


CLASSES = """\
class Base:
    def __init__(self, settings):
        self.settings = settings

class Plain(Base):
    def __init__(self, rate, decoupled=False):
        super().__init__({'rate': float(rate), 'decoupled': decoupled})

class Decoupled(%s):
    def __init__(self, rate):
        super().__init__(%s)
"""


def test_a_method_that_now_goes_through_another_base_class_is_named_with_the_bases(search):
    good, bad = CLASSES % ("Base", "{'rate': rate}"), CLASSES % ("Plain", "rate, True")
    code = search(good, bad, script="import sums\nsums.Decoupled(**sums.Decoupled(1).settings)\n")["code"]
    assert code["definitions"] == ["sums.Decoupled.__bases__", "sums.Decoupled.__init__"]


@pytest.mark.slow
def test_two_definitions_that_each_break_it_are_both_named(search):
    both = BAD.replace("[*values]", "[*values, 0]")
    assert sorted(search(GOOD, both)["code"]["definitions"]) == ["sums.clean", "sums.total"]


@pytest.mark.slow
def test_a_cause_outside_the_definitions_is_undecided(search):
    check = "import importlib.metadata as m\n" + GOOD.replace("<= LIMIT", "<= LIMIT and m.version('sums') < '2'")
    answer = search(check, check.replace("list(values)", "[*values]"))
    assert (answer["status"], answer["code"]["kind"], answer["code"]["patch"]) == ("found", "undecided", None)


def test_a_function_that_only_makes_the_script_skip_its_check_is_not_named(search, bisect):
    # Release 2.0 breaks `compute` outside any definition, and offers the backend that the script checks.
    compute = "import importlib.metadata as m\ndef compute():\n    return m.version('sums')\n"
    good, bad = (f"{compute}def backends():\n    return [{name!r}]\n" for name in ("slow", "fast"))
    script = "import sums\nif 'fast' in sums.backends():\n    if sums.compute() != '1.0':\n        raise ValueError\n"
    assert search(good, bad, script=script)["code"]["kind"] == "undecided"
    assert "With sums.backends put back, repro.py, line 3 never runs" in bisect("analyze", "out").stdout


SUITE = """\
import unittest
import sums

class Sums(unittest.TestCase):
    @unittest.skipUnless(sums.is_fast(), 'too slow')
    def test_total(self):
        self.assertEqual(sums.total([1, 2, 3]), 6)

    def test_nothing(self):
        pass

unittest.main()
"""


@pytest.mark.slow
def test_a_function_that_only_skips_the_failing_test_is_passed_over_for_the_guilty_one(search):
    # The old text reads a variable that the new release has changed, where no patch sees it.
    good = f"import os\nos.environ['FAST'] = '1'\n{GOOD}def is_fast():\n    return bool(os.environ.get('FAST'))\n"
    bad = f"import os\n{BAD}def is_fast():\n    return True\n"
    assert search(good, bad, script=SUITE)["code"]["definitions"] == ["sums.total"]


def history(folder, *commits):
    """The guilty commit is the last but one."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "config", "uploadpack.allowFilter", "true"], check=True)
    (folder / "src/sums").mkdir(parents=True)
    for subject, text, tag in commits:
        (folder / "src/sums/__init__.py").write_text(text)
        for words in (["add", "."], ["commit", "-qm", subject], *[["tag", tag]] * bool(tag)):
            subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD~1"], text=True).strip()


@pytest.mark.parametrize("remote", [pytest.param(False, marks=pytest.mark.slow), True])
def test_the_commit_is_confirmed_by_trials(search, tmp_path_factory, tmp_path, remote):
    guilty = history(
        folder := tmp_path_factory.mktemp("history"),
        ("Begin", GOOD, "v1.0"),
        ("Rename (#6)", RESTYLED.replace("name =", "title ="), None),
        ("Count the header (#7)", BAD.replace("sum(values, 0)", "sum(values)"), None),
        ("Start at zero (#8)", BAD, "v2.0"),
    )
    commit = search(GOOD, BAD, "--repository", folder.as_uri() if remote else folder)["code"]["commit"]
    assert (commit["sha"], commit["pull_request"], commit["confirmed"]) == (guilty, 7, True)
    log = tmp_path / "out/log.jsonl"
    log.write_text("".join(line for line in log.read_text().splitlines(True) if "confirming the text" not in line))
    code = torchbisect.analyze(log).json["code"]
    assert (code["commit"], code["candidates"]) == (None, [commit | {"confirmed": False}])


@pytest.mark.slow
def test_a_commit_that_also_changes_the_arguments_is_confirmed(search, tmp_path_factory):
    bad = GOOD.replace("def clean(values)", "def clean(values, dense)").replace("= clean(values)", "= clean(values, 1)")
    bad = bad.replace("list(values)", "[*values, 0]")
    guilty = history(
        folder := tmp_path_factory.mktemp("history"),
        ("Begin", GOOD, "v1.0"),
        ("Pad the values (#7)", bad, None),
        ("Describe it", f"# Sums.\n{bad}", "v2.0"),
    )
    code = search(GOOD, bad, "--repository", folder)["code"]
    assert (code["definitions"], code["commit"]["sha"]) == (["sums.clean"], guilty)


def test_a_repository_that_is_none_is_refused_before_the_search(search):
    assert "neither a folder nor" in search(GOOD, BAD, "--repository", "nowhere")["error"]


@pytest.mark.real
def test_a_real_operator_is_named_and_its_reproducer_goes_into_the_report(store, tmp_path):
    bisect = Command({"BISECT_CACHE": str(store)}, tmp_path)
    arguments = "sdpa_nan_query --source conda --torch 2.4.1,2.5.1 --device cpu --results out --json"
    code = bisect("run", *arguments.split()).json["code"]
    assert (code["kind"], code["operator"]) == ("native", "aten::scaled_dot_product_attention")
    assert (tmp_path / code["reproducer"]).read_text() in (tmp_path / "out/report.md").read_text()


HEALTHY_TRAINING = """
import torch
from torch import nn

torch.manual_seed(0)
words, head = nn.Embedding(50, 32), nn.Linear(32, 50)
net = nn.Transformer(32, 4, 2, 2, 64, dropout=0.0, activation="gelu", batch_first=True)
optimizer = torch.optim.AdamW([*words.parameters(), *net.parameters(), *head.parameters()], 1e-3)
mask = nn.Transformer.generate_square_subsequent_mask(24)
for step in range(5):
    x = torch.randint(50, (8, 25))
    scores = head(net(words(x[:, :-1]), words(x[:, :-1]), tgt_mask=mask))
    optimizer.zero_grad()
    nn.functional.cross_entropy(scores.flatten(0, 1), x[:, 1:].flatten()).backward()
    optimizer.step()
assert torch.__version__.startswith("2.1"), "planted, so that the calls are compared"
"""


@pytest.mark.real
@pytest.mark.slow
def test_no_call_of_a_healthy_training_is_flagged(store, tmp_path):
    (tmp_path / "train.py").write_text(HEALTHY_TRAINING)
    bisect = Command({"BISECT_CACHE": str(store)}, tmp_path)
    answer = bisect("run", "train.py", "--source", "conda", "--torch", "2.1.0,2.3.0", "--device", "cpu").stdout
    assert "none differs on the good side" in " ".join(answer.split()), answer


LATE_NAN = """
import torch
from torch import nn

torch.manual_seed(0)
net = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, batch_first=True), 3)
x = torch.randn(1, 1, 32)
for size in (32, 64, 96, 128, 640):
    age = torch.arange(size)[:, None] - torch.arange(size)
    window = torch.zeros(size, size).masked_fill((age < 0) | (age > 15), float("-inf"))
    x = net(torch.randn(1, size, 32) + x.mean(), mask=window)
assert x.isfinite().all()
"""


@pytest.mark.real
@pytest.mark.slow
def test_an_operator_that_goes_wrong_after_many_healthy_calls_is_named(store, tmp_path):
    (tmp_path / "late.py").write_text(LATE_NAN)
    bisect = Command({"BISECT_CACHE": str(store)}, tmp_path)
    answer = bisect("run", "late.py", "--source", "conda", "--torch", "2.1.0,2.3.0", "--device", "cpu", "--json").json
    assert answer["code"]["operator"] == "aten::scaled_dot_product_attention"


LONG_LOOP = """
import torch

weight = torch.ones(4, requires_grad=True)
for step in range(40):
    scaled = torch.ldexp(torch.ldexp(weight, torch.full([4], 2)), torch.full([4], -2))
    (gradient,) = torch.autograd.grad(scaled.square().sum(), weight)
    weight = (weight - 0.1 * gradient).detach().requires_grad_()
assert weight.abs().max() < 0.01
"""


@pytest.mark.real
@pytest.mark.slow
def test_an_operator_whose_gradient_feeds_a_long_loop_is_named(store, tmp_path):
    (tmp_path / "loop.py").write_text(LONG_LOOP)
    bisect = Command({"BISECT_CACHE": str(store)}, tmp_path)
    answer = bisect("run", "loop.py", "--torch", "2.10.0,2.11.0", "--lean", "--device", "cpu", "--json").json
    assert answer["code"]["operator"] == "aten::ldexp"


SAME_TENSOR = """
import torch

values = torch.tensor([1.0, 2.0, float("nan")])
assert not torch.equal(values, values)
"""


@pytest.mark.real
@pytest.mark.slow
def test_an_operator_that_returns_a_wrong_bool_for_one_tensor_passed_twice_is_named(store, tmp_path):
    (tmp_path / "same.py").write_text(SAME_TENSOR)
    bisect = Command({"BISECT_CACHE": str(store)}, tmp_path)
    code = bisect("run", "same.py", "--torch", "2.0.1,2.1.0", "--lean", "--device", "cpu", "--json").json["code"]
    assert code["operator"] == "aten::equal"
    assert "out = torch.equal(x0, x0)\nassert out is False" in (tmp_path / code["reproducer"]).read_text()
