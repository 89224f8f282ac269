"""Which missing files get the advice to mount them."""

import pytest

from torchbisect.investigation.lines.sandbox_causes import sandbox_cause
from torchbisect.model.combination import Combination
from torchbisect.model.outcome import Attestation, Ending, Outcome
from torchbisect.model.question import Question
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation, Trial


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    for name in (".ssh/id_rsa", ".netrc", "project/.env"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("planted")
    monkeypatch.setenv("HOME", str(home))
    return home


def cause_of_missing(name, folder):
    message = f"[Errno 2] No such file or directory: '{name}'"
    outcome = Outcome(Ending.RAISED, 1, exception="FileNotFoundError", message=message)
    observation = Observation("", Trial("", Combination("2.5.1")), "", outcome, Attestation(), backend="docker")
    return sandbox_cause(observation, Question((Scenario("", "repro", "", "repro.py", place=str(folder)),)))


@pytest.mark.parametrize("name", [".ssh/id_rsa", ".netrc"])
@pytest.mark.parametrize("folder", ["home/project", "home", "."])
def test_the_home_folders_credentials_are_never_offered_wherever_the_script_lies(home, folder, name):
    cause = cause_of_missing(home / name, home.parent / folder)
    assert "holds credentials of yours" in cause
    assert "--mount" not in cause


def test_a_projects_own_settings_are_offered(home):
    assert "To show it, add --mount" in cause_of_missing(".env", home / "project")
