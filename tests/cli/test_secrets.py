"""What a search keeps to itself, from the command to the site. The secrets and the fault are planted."""

import pytest

from standins.packages import wheel

SECRETS = ("PlantedInEnv99", "PlantedByE4242")
SCRIPT = """\
import os, sums
settings = open(".env").read().strip()
sums.go(settings + " " + os.environ["MY_TOKEN"])
"""


@pytest.fixture
def search(bisect, own_index, tmp_path):
    bodies = {"1.0": "pass", "2.0": "raise ValueError('planted ' + text)"}
    for version, body in bodies.items():
        own_index.add(wheel("sums", version, {"sums/__init__.py": f"def go(text):\n    {body}\n"}))
    (tmp_path / "repro.py").write_text(SCRIPT)
    (tmp_path / ".env").write_text(f"DB_PASS={SECRETS[0]}\n")
    ends = ("--good", "sums=1.0", "--bad", "sums=2.0")
    options = ("--backend", "bubblewrap", "--no-explain", "--results", "out", "--json", "-e", f"MY_TOKEN={SECRETS[1]}")
    return lambda *more: bisect("run", "repro.py", *ends, *options, *more, env=own_index.variables())


def test_a_trial_that_misses_a_hidden_file_is_no_bug_and_the_error_says_how_to_show_it(search):
    refusal = search().json
    assert ".env is hidden from trials" in refusal["error"]
    assert "--mount .env" in refusal["error"]


def test_secrets_that_a_trial_prints_reach_neither_the_terminal_nor_any_file(search, bisect, tmp_path):
    result = search("--mount", ".env")
    assert result.json["status"] == "found"
    assert "<hidden:MY_TOKEN>" in result.json["signature"]
    bisect("publish", "out", "-o", "out/site")
    assert (tmp_path / "out/site/index.html").exists()
    written = [path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not [secret for secret in SECRETS for text in (result.stdout, result.stderr, *written) if secret in text]
