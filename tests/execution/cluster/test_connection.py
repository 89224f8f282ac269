import socket

import pytest

from torchbisect.execution.cluster.connection import connected
from torchbisect.model.errors import InputError


def sentence(result):
    (line,) = result.stderr.strip().splitlines()
    return line


@pytest.fixture
def without_ray(tmp_path):
    """Ray cannot be imported, and a try leaves a mark."""
    (tmp_path / "shadow").mkdir()
    (tmp_path / "shadow" / "ray.py").write_text(f"open({str(tmp_path / 'tried')!r}, 'w')\nraise ImportError")
    return {"PYTHONPATH": tmp_path / "shadow"}


def test_ray_is_imported_only_when_asked_for_and_a_missing_extra_is_named(bisect, scenario, without_ray, tmp_path):
    command = ("run", scenario("torch.regressed()"), "--torch", "2.4.1,2.5.0", "--no-explain", "--backend", "local")
    assert bisect(*command, env=without_ray).returncode == 0
    assert not (tmp_path / "tried").exists()
    result = bisect(*command, "--ray", "auto", env=without_ray)
    assert result.returncode == 2
    assert "torchbisect[ray]" in sentence(result)
    assert (tmp_path / "tried").exists()


def test_an_address_that_does_not_answer_is_one_sentence(bisect, scenario):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        result = bisect("run", scenario("torch.steady()"), "--ray", "auto", env={"RAY_ADDRESS": address})
    assert result.returncode == 3
    assert f"No Ray cluster answers at {address}" in sentence(result)


@pytest.mark.integration  # needs Ray
@pytest.mark.parametrize("address", ["", "head", "head:99999", "ray://user:secret@head:10001"])
def test_what_is_no_address_is_refused_without_being_repeated(address):
    with pytest.raises(InputError, match="takes `auto` or the head's HOST:PORT") as refusal, connected(address):
        pass
    assert "secret" not in str(refusal.value)
