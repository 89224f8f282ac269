"""Lists the questions that a maintainer still has to ask the author of a bug report.

A `Case` is the report with what torch's published wheels prove about it, and its `setup` is the failing environment.
`cues` has the patterns of phrases such as "it used to work".
"""

import re
from collections.abc import Iterator

from torchbisect.facts.packaging import project_of
from torchbisect.model.counting import listed
from torchbisect.readers.report import cues
from torchbisect.readers.report.statements import Field, ReportSide
from torchbisect.triage.case import Case
from torchbisect.triage.checks import FIELD_NAMES, MOST_VALUES_NAMED
from torchbisect.triage.findings import quoted
from torchbisect.triage.subjects import imported_projects, subjects_of

FOR_A_SCRIPT = "Can you post a short, complete script that fails, with random data of the real shapes?"
_FOR_THE_VERSIONS = "What does `python -m pip freeze` print where it fails? I could not tell which versions ran."
_INSTALLED_FRAME = re.compile(r"(?:site|dist)-packages[/\\]+(\w+)[/\\]")
_FRAME = re.compile(r"File |\S+\.py(?::\d+)? in ")
"""The start of a traceback's entry, as Python or IPython prints it."""
_SINCE_A_RELEASE = re.compile(
    r"\b(?:since|as of|(?:starting|beginning) (?:with|from|in|at)|(?:introduced|broke|started|regression) (?:in|with))"
    r" (?!(?:I|we|it|my|our|you)\b)(?:the )?(?:(?:up(?:grad|dat)\w+|mov\w+|switch\w+) (?:\S+ )?to )?"
    r"(?:(?:[\w`-]+[ =>]+){0,2}[`v]*\d+\.\d|(?:latest|last|newest) (?:\S+ ){0,2}\[?(?:release|version))",
    re.IGNORECASE,
)
"""Words that say with which release the trouble began: "since pandas 2.1", "as of the latest release"."""


def open_questions(certain: Case) -> list[str]:
    """List the questions that the report leaves open.

    A probable value, one read from loose wording, is not asked for: the reply shows it, and the reporter can correct
    it.
    """
    case = certain.probable
    report = case.report
    # The reporter's own words: neither a block of code (`fenced`) nor somebody else's post (`bystanders`).
    prose = "\n".join(line.text for line in report.lines if not line.fenced and line.number not in report.bystanders)
    has_traceback = any(line.text.startswith(("Traceback", 'File "')) for line in report.lines)
    libraries = _libraries_without_torch(case)

    questions = list(_questions_on_contradictions(certain))
    if not case.setup.error and not report.scripts and not cues.MISBEHAVES.search(prose):
        questions.append("What goes wrong? If there is an error, please post its whole traceback as text.")
    # An error is only probable where the report has none that is quoted exactly.
    if certain.report.probable.error and not has_traceback:
        questions.append("Can you post the whole traceback of the error, as text?")
    # The traceback is of another release than the one that the program printed, so the two come from different runs.
    if case.is_misnamed and not case.believes_traceback:
        questions.append(f"Does it fail with the same traceback in torch {case.setup.value(Field.TORCH)}?")
    if _needs_gpu(case) and not case.setup.fact(Field.GPU):
        questions.append("Which GPU is it? `nvidia-smi` shows its name.")
    if libraries:
        if not libraries & _with_a_version(case):
            questions.append(_FOR_THE_VERSIONS)
    elif unknowns := _unknowns(case):
        # collect_env is part of torch, so it cannot run where that does not load.
        command = "`python -m pip list`" if case.fails_to_load else "`python -m torch.utils.collect_env`"
        questions.append(f"What does {command} print where it fails? I could not tell {listed(unknowns, 'or')}.")
    # A script's `undefined` are the names that it reads and nothing defines.
    has_whole_script = any(not script.undefined for script in report.scripts)
    if not has_whole_script and not case.fails_to_load:
        questions.append(FOR_A_SCRIPT)
    has_good_release = report.working.facts or any(subject.good for subject in subjects_of(case))
    if not has_good_release and not _SINCE_A_RELEASE.search(prose):
        if cues.USED_TO_WORK.search(prose):
            questions.append("With which versions did it last work?")
        elif not cues.NEVER_WORKED.search(prose):
            questions.append("Did it ever work? If so, with which versions?")
    return questions


def _libraries_without_torch(case: Case) -> set[str]:
    """Return the projects in the report's scripts and tracebacks, or none if those have anything of torch."""
    report = case.report
    frames = [line.text for line in report.lines if _FRAME.match(line.text) and line.number not in report.bystanders]
    evidence = [*frames, *(script.text for script in report.scripts), *(error.line.text for error in report.errors)]
    if report.frames or case.is_about_nvidia or any("torch" in text.lower() for text in evidence):
        return set()
    imported = {project for script in report.scripts for project in imported_projects(script)}
    return imported | {project_of(module) for frame in frames for module in _INSTALLED_FRAME.findall(frame)}


def _with_a_version(case: Case) -> set[str]:
    """Return the projects of which the report gives a version that is not said to work."""
    named = {release.package for release in case.report.releases if release.side is not ReportSide.WORKS}
    return named | {package.name for package in case.setup.all(Field.PACKAGE)}


def _needs_gpu(case: Case) -> bool:
    """Tell whether it matters which GPU the reporter has: the error is NVIDIA's, and comes after torch has loaded."""
    return case.is_about_nvidia and not case.fails_to_load


def _unknowns(case: Case) -> list[str]:
    """List what matters, is not stated, and would be answered by one dump of the environment."""
    if not case.build_fact(Field.TORCH):
        return ["which build of torch ran"]
    unknowns = []
    if case.is_about_nvidia and not case.setup.fact(Field.CUDA):
        unknowns.append("which CUDA torch is built for")
    if _needs_gpu(case) and not case.setup.fact(Field.DRIVER):
        unknowns.append("which driver is installed")
    if case.is_about_nvidia and not case.setup.fact(Field.SOURCE):
        unknowns.append("how torch was installed")
    return unknowns


def _questions_on_contradictions(case: Case) -> Iterator[str]:
    """Ask which value is meant, for each field whose values are equally well attested."""
    for contradiction in case.report.contradictions:
        if not contradiction.believed:
            statements = contradiction.statements[:MOST_VALUES_NAMED]
            values = listed([quoted(statement.value) for statement in statements], "or")
            yield f"Which {FIELD_NAMES[statements[0].field]} goes with the failure: {values}?"
