import pytest

from standins.index import Index
from standins.packages import wheel
from torchbisect.api.triage import triage

OLD = {"torch/__init__.py": "from .functional import *\n", "torch/functional.py": "def rank(): late = 1\n"}
OLD["torch/functional.py"] += "async def wait(): late = 2\n"
NEW = {
    "torch/__init__.py": "if True:\n    from torch.x import y as late\n",
    "torch/_C/_VariableFunctions.pyi": "def op(x): ...",
}
RELEASES = {"1.8.1": OLD | {"torch/_old.py": ""}, "1.9.0": OLD, "2.4.1": NEW, "2.5.0": NEW}


@pytest.fixture
def findings(standins, monkeypatch, tmp_path):
    def run(text, **options):
        (tmp_path / "report.txt").write_text(text)
        return {finding.id: finding for finding in triage(tmp_path / "report.txt", **options).findings}

    # An earlier index may have had the same port, and the shared store remembers its wheels.
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "store"))
    with Index([wheel("torch", version, files | {"torch/nn.py": ""}) for version, files in RELEASES.items()]) as index:
        for name, value in index.variables().items():
            monkeypatch.setenv(name, value)
        yield run


@pytest.mark.parametrize(
    ("torch", "error", "finding", "words"),
    [
        ("1.9.0", "module 'torch' has no attribute 'late'", "name-is-newer", "2.4.1 to 2.5.0 have `torch.late`"),
        ("1.9.0", "cannot import name 'op' from 'torch' (/x.py)", "name-is-newer", "that of 1.9.0 does not"),
        ("2.5.0", "module 'torch' has no attribute 'rank'", "name-was-removed", "1.8.1 to 1.9.0 have `torch.rank`"),
        ("2.5.0", "module 'torch' has no attribute 'wait'", "name-was-removed", "1.8.1 to 1.9.0 have `torch.wait`"),
        ("2.5.0", "No module named 'torch._old'", "name-was-removed", "torch 1.8.1 have `torch._old`"),
    ],
)
def test_a_missing_name_gets_the_releases_that_have_it_and_a_certain_cause(findings, torch, error, finding, words):
    found = findings(f"torch: {torch}\nImportError: {error}")
    assert words in found[finding].message
    assert found["torch-too-old" if finding == "name-is-newer" else "torch-name-removed"].certain


def test_without_a_version_the_cause_is_only_likely(findings):
    found = findings("AttributeError: module 'torch' has no attribute 'late'")
    assert (next(iter(found)), found["torch-too-old"].certain) == ("torch-too-old", False)


def test_a_name_that_every_release_has_points_at_the_install(findings):
    assert next(iter(findings("AttributeError: module 'torch' has no attribute 'nn'"))) == "local-file-hides-torch"


def test_a_release_that_has_the_name_is_not_called_too_old(findings):
    found = findings("torch: 2.5.0\nAttributeError: module 'torch' has no attribute 'late'")
    assert list(found) == ["code-for-other-torch", "name-in-releases"]


@pytest.mark.parametrize(("name", "offline"), [("nowhere", False), ("late", True)])
def test_nothing_is_claimed_of_a_name_that_no_wheel_shows(findings, name, offline):
    found = findings(f"torch: 1.9.0\nAttributeError: module 'torch' has no attribute '{name}'", offline=offline)
    assert list(found) == ["code-for-other-torch"]
