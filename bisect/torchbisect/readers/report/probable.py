"""Chooses a probable value for each field of a bug report, such as torch's version, that is not known for certain.

A statement is one value that a line gives for one field. Its side says which environment it describes: the one that
fails, the one that works, or neither (aside). A `Setup` is the statements that are believed of one environment.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from torchbisect.pytorch.builds import is_official_cuda
from torchbisect.readers.report import cues
from torchbisect.readers.report.loose import read_logged_error, read_loosely
from torchbisect.readers.report.mentions import find_mentions
from torchbisect.readers.report.prose import sentences
from torchbisect.readers.report.releases import claimed_pair
from torchbisect.readers.report.scanning import Scan
from torchbisect.readers.report.settling import OF_THE_BUILD
from torchbisect.readers.report.statements import (
    Field,
    Form,
    NamedRelease,
    ReportLine,
    ReportSide,
    ReportStatement,
    Setup,
    Wish,
)
from torchbisect.readers.report.values import agree

_FIELDS = (Field.TORCH, Field.SOURCE, Field.CUDA, Field.CUDNN, Field.SYSTEM_CUDA, Field.PYTHON, Field.OS, Field.DRIVER)
"""The fields that have one value each. The GPUs, of which there may be several, are chosen apart."""


def read_probable(
    lines: Sequence[ReportLine], scan: Scan, failing: Setup, working: Setup, releases: Sequence[NamedRelease]
) -> tuple[Setup, Setup]:
    """Return the probable values of the failing and the working environment, for what their certain setups lack.

    `scan` holds what the strict readers found. Its bystanders are the lines that the reporter did not write.
    """
    own_lines = [line for line in lines if line.number not in scan.bystanders]
    # The most trustworthy wording comes first, and the loose readings last.
    statements = sorted(scan.statements, key=lambda statement: -statement.form)
    statements += _compared_torches(releases, failing)
    # A loose reading must not put a value on the failing side that a strict reader found in that line to work.
    known_to_work = {_identity(statement) for statement in statements if statement.side is ReportSide.WORKS}
    for loose in read_loosely(own_lines):
        if _identity(loose) not in known_to_work:
            statements.append(replace(loose, side=loose.side or _side_by_position(loose, scan)))
    probably_failing = _fill_gaps(
        [statement for statement in statements if statement.side is ReportSide.FAILS], failing
    )
    probably_working = _fill_gaps(
        [statement for statement in statements if statement.side is ReportSide.WORKS], working
    )
    if not failing.fact(Field.ERROR) and scan.expectation.wish is not Wish.AN_ERROR:
        # `failing.error` can now only be an uncertain one, which may hold the reporter's own words.
        error = failing.error or read_logged_error(
            [line for line in own_lines if line.number not in scan.expectation.lines]
        )
        if error:
            probably_failing.append(replace(error, field=Field.ERROR))
    return Setup(tuple(probably_failing)), Setup(tuple(probably_working))


def _compared_torches(releases: Sequence[NamedRelease], failing: Setup) -> list[ReportStatement]:
    """Return statements of the torch that works and the one that fails, if the report tells of two different ones."""
    good, bad = claimed_pair(releases, "torch")
    failing_torch = failing.value(Field.TORCH) or (bad.version if bad else None)
    if not good or not failing_torch or agree(good.version, failing_torch):
        return []
    claimed = [release for release in (good, bad) if release]
    return [
        ReportStatement(Field.TORCH, release.version, release.line, Form.PROSE, side=release.side)
        for release in claimed
    ]


def _identity(statement: ReportStatement) -> tuple[Field, str, int]:
    """Return what is the same when two readers find one value in one line."""
    return statement.field, statement.value, statement.line.number


def _side_by_position(statement: ReportStatement, scan: Scan) -> ReportSide:
    """Return the side of a statement whose own words give none."""
    line = statement.line
    side = scan.sides[line.number]
    if side is ReportSide.ASIDE and statement.field in (Field.OS, Field.PYTHON) and "-packages" in line.text:
        # The aside may be the output of an attempted cure. That ran on the failing machine, so a path such as
        # `lib/python3.9/site-packages` in it still gives that machine's Python and system.
        return ReportSide.FAILS
    # A line's last sentence may announce the side of what follows ("This one works:"). That side does not apply to the
    # line's earlier sentences.
    earlier_side = scan.side_before_announcement.get(line.number, side)
    if earlier_side is not side and _is_outside_announcement(statement, side):
        return earlier_side
    return side


def _is_outside_announcement(statement: ReportStatement, announced: ReportSide) -> bool:
    """Tell whether a value is outside what its line's last sentence announces.

    That is so if it stands in an earlier sentence. It is also so after an "I installed" in a sentence that announces an
    aside: in "The requirements are old, so I installed torch 2.2.1 and pinned:", that torch is the reporter's own.
    """
    *earlier, last = sentences(statement.line.text) or [""]
    own = cues.OWN.search(last)
    if own and announced is ReportSide.ASIDE:
        earlier.append(last[own.end() :])
    mentions = (mention for sentence in earlier for mention in find_mentions(sentence))
    return any((statement.field, statement.value) in mention.stated for mention in mentions)


def _fill_gaps(statements: list[ReportStatement], certain: Setup) -> list[ReportStatement]:
    """Choose a statement for each field that `certain` lacks. `statements` has the likeliest first."""
    torch = certain.fact(Field.TORCH) or _likeliest(statements, Field.TORCH)
    if torch:
        statements = _without_other_builds(statements, torch)
    statements = [_with_owner(statement, torch, certain) for statement in statements]
    chosen = []
    for field in _FIELDS:
        likeliest = _likeliest(statements, field)
        if likeliest and not certain.fact(field):
            chosen.append(likeliest)
    if not certain.fact(Field.GPU):
        gpus = [statement for statement in statements if statement.field is Field.GPU]
        models_of_first_line = {gpu.value: gpu for gpu in gpus if gpu.line == gpus[0].line}
        chosen += models_of_first_line.values()
    return chosen


def _without_other_builds(statements: list[ReportStatement], torch: ReportStatement) -> list[ReportStatement]:
    """Leave out what a line says of another torch's build, which says nothing of this one's."""
    others = [other for other in statements if other.field is Field.TORCH and not agree(other.value, torch.value)]
    their_lines = {other.line.number for other in others} - {torch.line.number}
    return [kept for kept in statements if kept.line.number not in their_lines or kept.field not in OF_THE_BUILD]


def _likeliest(statements: list[ReportStatement], field: Field) -> ReportStatement | None:
    """Return a field's first value, in the most exact wording that any statement gives it."""
    of_field = [statement for statement in statements if statement.field is field]
    agreeing = [statement for statement in of_field if agree(statement.value, of_field[0].value)]
    return max(agreeing, key=lambda statement: len(statement.value), default=None)


def _with_owner(statement: ReportStatement, torch: ReportStatement | None, certain: Setup) -> ReportStatement:
    """Guess whether a bare "CUDA 11.8" or "cuDNN 8" is torch's own or the system's, and set the field to match.

    cuDNN is taken to be torch's. CUDA is torch's if there is such a build of torch, and else the system's.
    """
    if statement.field is Field.SOME_CUDNN:
        return replace(statement, field=Field.CUDNN)
    if statement.field is not Field.SOME_CUDA:
        return statement
    if _is_torchs_cuda(statement.value, torch, certain):
        return replace(statement, field=Field.CUDA)
    # A package in a list is no toolkit of the system's, and a bare major is too little to go by.
    if statement.form is Form.LISTED or "." not in statement.value:
        return statement
    return replace(statement, field=Field.SYSTEM_CUDA)


def _is_torchs_cuda(cuda: str, torch: ReportStatement | None, certain: Setup) -> bool:
    """Tell whether a CUDA version is that of torch's build: as the report states it, or as one of its builds has it."""
    stated_cuda = certain.value(Field.CUDA)
    if stated_cuda:
        return agree(stated_cuda, cuda)
    if agree(certain.value(Field.SYSTEM_CUDA) or "", cuda):
        return False
    return is_official_cuda(torch.value if torch else None, cuda)
