"""Logs with a `code` record that commit 60ec615 wrote, each beside the answer that it gave.

`function` and `commit` are of a planted fault in a stand-in package; `operator` and `not-finite` ran real torch.
"""

import json
from pathlib import Path

import pytest

import torchbisect
from torchbisect.execution.log import read_log
from torchbisect.investigation.answer.statement import statement_of
from torchbisect.investigation.replay import replay

LOGS = Path(__file__).with_name("code-logs")


def part_of(answer, stored):
    """The answer without the keys that were added since."""
    if isinstance(answer, dict) and isinstance(stored, dict):
        return {key: part_of(answer[key], stored[key]) for key in stored}
    return answer


@pytest.mark.parametrize("name", ["function", "commit", "operator", "not-finite"])
def test_a_stored_search_below_the_release_gives_its_stored_answer(name):
    log = LOGS / f"{name}.jsonl"
    stored = json.loads(log.with_suffix(".json").read_text())
    assert part_of(torchbisect.analyze(log).json, stored["json"]) == stored["json"]
    statement = statement_of(replay([read_log(log)]))
    assert (statement.code, statement.diff) == (stored["sentences"], stored["diff"])
