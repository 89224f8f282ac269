"""Nothing that goes into a log depends on the content of a credential file."""

import os

import pytest

from torchbisect.execution.reuse import survey
from torchbisect.execution.reuse.fingerprints import Fingerprints
from torchbisect.execution.setup import digest_of_files
from torchbisect.readers.script.footprint import Footprint


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [
        ("kaggle.json", True),
        ("huggingface/token", True),
        (".aws/config", True),
        ("condarc.d/a", True),
        ("a.csv", False),
    ],
)
def test_only_a_file_without_credentials_is_hashed(tmp_path, monkeypatch, name, is_secret):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)

    def fingerprints(content):
        path.write_text(content)
        os.utime(path, (1, 1))
        footprint = Footprint(tmp_path)
        footprint.add_arguments([name])
        assert footprint.files() == (name,)
        return Fingerprints(str(tmp_path)).of(name), footprint.fingerprints()[name], digest_of_files(tmp_path)

    for before, after in zip(fingerprints("1234"), fingerprints("4321"), strict=True):
        assert (before == after) == is_secret

    hashed = []
    monkeypatch.setattr(survey, "sha256_of", hashed.append)
    survey.Surveyor().survey(tmp_path)
    assert (str(path) not in hashed) == is_secret
