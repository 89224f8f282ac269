"""Brings a record that an earlier release wrote up to date as it is read. The file is never changed."""

from itertools import pairwise, takewhile

import msgspec
from msgspec.structs import replace

from torchbisect.model.question import Question
from torchbisect.model.records import Written


def migrated(record: Written, line: bytes) -> Written:
    """Return a record as this release would have written it. `line` is the JSON that it was decoded from."""
    if isinstance(record, Question) and "explains" not in msgspec.json.decode(line):
        return _with_decisions_from_its_command(record)
    return record


def _with_decisions_from_its_command(question: Question) -> Question:
    """Fill in `explains`, `network` and `mounts`, which an older question has only as words of its printed command."""
    own_arguments = list(takewhile(lambda word: word != "--", question.command))
    return replace(
        question,
        explains="--no-explain" not in own_arguments,
        network="--network" in question.options,
        mounts=tuple(path for flag, path in pairwise(question.options) if flag == "--mount"),
    )
