"""The model caches that `--network` gives a trial."""

import pytest

WRITES = "import os; os.makedirs(os.environ[{!r}] + '/downloaded')"


@pytest.mark.parametrize("variable", ["HF_HOME", "TORCH_HOME"])
def test_each_trial_starts_with_empty_ones(workshop, environment, backend, tmp_path, variable):
    scenario = workshop.script(tmp_path, WRITES.format(variable))
    runtime = workshop.runtime(backend, network=True)
    session = runtime.open(environment, [scenario], None)
    assert [session.run(scenario, forked=forked).outcome.exception for forked in (False, False, True, True)] == [""] * 4
    runtime.close()


def test_they_end_with_their_session(workshop, environment, backend, tmp_path):
    scenario = workshop.script(tmp_path, WRITES.format("HF_HOME"))
    runtime, area = workshop.runtime(backend, network=True), workshop.store.root / "models"
    for _ in range(2):
        before = set(area.glob("*/*/huggingface/downloaded"))
        session = runtime.open(environment, [scenario], None)
        assert session.run(scenario).outcome.exception == ""
        (written,) = set(area.glob("*/*/huggingface/downloaded")) - before
        session.close()
        assert not written.exists()


def test_a_shell_can_write_them(workshop, environment, backend, tmp_path):
    command = ["python", "-c", WRITES.format("HF_HOME")]
    assert workshop.runtime(backend, network=True).shell(environment, tmp_path, command, None) == 0
