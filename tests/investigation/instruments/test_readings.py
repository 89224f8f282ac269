from types import SimpleNamespace

from torchbisect.investigation.instruments import readers
from torchbisect.investigation.instruments.readings import Readings


def test_a_trial_that_is_read_twice_is_logged_once(monkeypatch):
    monkeypatch.setattr(readers, "read", lambda observation, *_: SimpleNamespace(observation=observation.id))
    scenario = SimpleNamespace(script="a.py", files=())
    readings = Readings(SimpleNamespace(plans=lambda kind: [], samples=SimpleNamespace(scenario=scenario)))
    trial = SimpleNamespace(id="first", written=())
    assert readings.of_trial(trial) is readings.of_trial(trial)
    assert len(readings.unlogged) == 1
