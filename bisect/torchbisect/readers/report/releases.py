"""Finds every release of torch or of a library that a bug report names, and whether it is said to work or to fail.

This reading is generous, since it only chooses what to try: trials say which release is good. A bare version, as in
"it worked in 2.4", belongs to the package that the text around it is about.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from packaging.utils import canonicalize_name

from torchbisect.facts.packaging import WELL_KNOWN, project_of
from torchbisect.model.versions import major, numbers
from torchbisect.pytorch.builds import pypi_build
from torchbisect.readers.report import cues, prose, values
from torchbisect.readers.report.statements import NamedRelease, ReportLine, ReportSide
from torchbisect.readers.report.tracebacks import is_traceback
from torchbisect.readers.report.values import FLAGS

_VERSION = re.compile(
    r"(?<![\d.])(?P<version>\d{1,4}\.\d{1,2}(?:\.\d{1,2})?(?:(?:a|b|rc)\d|\.?dev\d{0,8}|\.post\d{1,3})?)"
    r"(?:\.[x*])?(?!\.?\d|e-?\d| ?(?:%|x\b|[kmg]i?b\b|m?s\b|sec|times))(?:\+[\w.]*\w)?",
    FLAGS,
)
"""A version, and not a measurement such as `2.5x` or `1.2 GB`."""
_MAJOR = re.compile(
    r"(?:^|\b(?:in|on|with|under|from|to|since|before|using|between|and|vs\.?|than|but|not|while) )"
    r"(?P<name>[a-z][\w-]{0,40}) (?:version )?v?(?P<version>[1-9]\d?)(?:\.[x*])?"
    r"(?![\w%-]|[.,]\d| (?:[kmg]i?b|m?s|x|d|sec\w*|times|dim\w*|gpus?)\b)",
    FLAGS,
)
"""A name with a major version only, as in "on pandas 2" or "with numpy 1.x". Not "with numpy 2-D arrays"."""
_NAME_BEFORE = re.compile(
    r"(?P<name>(?:pytorch[ -]lightning|[a-z][\w-]{0,40}?))(?:\.__version__|'s)?"
    r"(?:[ _-]?(?:versions?|releases?|ver\.?|nightly|stable)\b)*(?: ?\([^()]{0,100}\))?"
    r"(?: (?:is|was|to|from))?[ :=<>~@('\"|-]{0,6}v?\.?$",
    FLAGS,
)
"""The word before a version, and what may stand between them: `torch==`, `PyTorch version (GPU?): `, `timm from v`."""
_LEADS_TO_A_SERIES = re.compile(
    r"(?:^|\b(?:in|on|with|under|from|since|until|till|before|after|using|between|versions?|releases?|nightly|stable"
    r"|latest|(?:grad|updat|mov|back|up|prior)\w* to))[ :=<>~('\"]{0,4}$|\bv$",
    FLAGS,
)
"""The words after which a bare `2.4` is a version, and not a number such as a learning rate."""
_LEADS_TO_A_RELEASE = re.compile(
    r"(?:\b(?:to|for|use|and|or|vs\.?|versus|than|not|of|at|including|as|but|while|is|was)|->|\u2192|[,(/#&|])"
    r"[ :=<>~('\"]{0,4}$",
    FLAGS,
)
"""Further words after which `2.4.1` is one, and so is `2.4` if another version stands before it in its sentence."""
_NO_PACKAGES = re.compile(
    r"python\d?|py|cuda\w*|cudnn|rocm|nccl|ubuntu|debian|centos|macos|os|ios|windows|gcc|clang|cmake|driver|glibc|opset"
)
"""What has versions, and is no package."""
_ROW_OF_OTHER_SOFTWARE = re.compile(rf"\W*(?:{_NO_PACKAGES.pattern}|nvidia|hip|miopen|libc)\b[^:]{{0,40}}:", FLAGS)
"""A line such as `CMake version: version 3.22.1` or `CUDA runtime version: 11.8.89`, as `collect_env` prints them."""
_OTHER_NAMES = {"pytorch": "torch", "pt": "torch", "pl": "pytorch-lightning", "tm": "torchmetrics"}
_ONLY_A_VERSION = re.compile(r"(?:Out ?\[\d+\]: )?['\"]?\d+\.\d+\.\d[\w.+]*['\"]?")
"""A line that is the answer to `print(torch.__version__)`."""
_ROW_OF_A_LIST = re.compile(
    r"\[(?:pip3?|conda)\]|(?:[^:=]{0,50}(?::|==?|  )|[\w-]+)[ =]*v?\d[\w.+]*(?: \([^()]*\))? *$"
)
"""A line of an environment's description, such as `torch==2.1.0` or `PyTorch version (GPU?): 2.1.0 (False)`."""
_SAME_LIBRARY = {"lightning": "pytorch-lightning", "pytorch-lightning": "lightning"}
"""A library that is published under two names, with the same versions. People import one and name the other."""
_FIRST_TO_FAIL = re.compile(
    r"(?:\b(?:since|starting|beginning|as of|introduced|before|prior to|(?:older|earlier|lower) than|below)\b"
    r"|\b(?:after|when) (?:\w+ )?(?:upgrad|updat|mov|switch|bump)\w+|<(?!=))[^,;\d]{0,30}$",
    FLAGS,
)
"""Words before the release in which the trouble began: "since", "after upgrading to", or "it worked before"."""
_GONE_BACK_TO = re.compile(r"\b(?:downgrad|revert|roll\w* back|go\w* back|pinn)[^,;\d]{0,40}$", FLAGS)
# The words before the two ends of a move: "from 2.4 to 2.5" or "between 2.4 and 2.5".
_MOVED_FROM = re.compile(r"\b(?:from|between) (?:[\w-]+[ =]{1,2}){0,2}(?:v|pt|(?:py)?torch)?$", FLAGS)
_MOVED_TO = re.compile(
    r"(?:\bto|->|\u2192|\bbetween [^,;]{1,40} and) ?(?:[\w-]+[ =]{1,2}){0,2}(?:v|pt|(?:py)?torch)?$", FLAGS
)
_DENIED = re.compile(
    r"\b(?:not|compared to|unlike|vs\.?) (?:(?:in|on|with|for|under|using) )?"
    r"(?:[\w-]+[ =]{1,2}){0,2}(?:v|pt|(?:py)?torch)?$",
    FLAGS,
)
"""The "not in" of "it fails in 2.5 but not in 2.4", or the like."""
_ALSO_WORKS = re.compile(r"\b(?:went through|used to|as expected|(?<!in)correct(?:ly)?|succeed)\b", FLAGS)
_ALSO_FAILS = re.compile(r"\b(?:stops?|no longer|any ?more|now|incorrect\w*|slower|exception|\w+Error)\b", FLAGS)
_MARK = (
    r"(?:(?P<works>pass(?:e[sd])?|ok(?:ay)?|work(?:s|ed|ing)|good|fine|correct|success|[\u2705\u2713\u2714])"
    r"|fail(?:s|ed|ing|ure)?|incorrect|wrong|broken|bad|buggy|error|crash(?:es)?|ko|[\u274c\u2717\u2718])\ufe0f?"
)
_MARK_AFTER = re.compile(rf"(?: \([^()]{{0,40}}\))?[ :=>|(\[\u2192-]+{_MARK}(?=[)\]]| ?(?:$|[,;/|(.!]))", FLAGS)
"""The verdict that follows a version in a list of results: `: PASS`, ` (latest) -> broken`."""
_MARK_BEFORE = re.compile(rf"(?:^|[,;/] ){_MARK}(?: versions?| releases?)?:? (?:[\w-]+[ =]{{1,2}})?v?$", FLAGS)
"""The verdict that leads up to one: `Good: `, `FAIL pandas `."""
_TITLE_TAG = re.compile(r"^(?:(?:bug|regression|issue):|\[(?:bug|regression|issue)\])(?=.*\b(?:but|vs)\b)", FLAGS)
_SUPPOSED = re.compile(r"\b(?:should|might|if|whether|hope)\b", FLAGS)
_PHRASE_END = re.compile(r",(?! ?v?\d)| and (?=(?!v?\d)\S+ \S)|[()]")
"""A comma or "and" that does not merely join two versions, or a bracket."""
_MOST_LINES = 600
"""How many lines with a version are read, so that a long log stays quick."""
_MOST_IN_A_SENTENCE = 12
_LOOK_BACK = 140
"""How many characters before a version may hold its package's name."""


class _Found(NamedTuple):
    """A version in a sentence. Its package is empty if the sentence does not name one."""

    package: str
    version: str
    start: int
    end: int


def read_releases(lines: Sequence[ReportLine], imported: Sequence[str]) -> tuple[NamedRelease, ...]:
    """Return the releases that these lines name. `imported` are the projects that the report's scripts import."""
    known = {*WELL_KNOWN, *imported}
    with_versions = (
        line
        for index, line in enumerate(lines)
        if (_VERSION.search(line.text) or _find_majors(line.text, known)) and not is_traceback(lines, index)
    )
    releases: list[NamedRelease] = []
    for line in islice(with_versions, _MOST_LINES):
        releases += _read_line(line, known)
    for index, release in enumerate(releases):
        if release.package not in imported and _SAME_LIBRARY.get(release.package) in imported:
            releases[index] = release._replace(package=_SAME_LIBRARY[release.package])
    named = [release for release in releases if release.package and not is_major(release.version)]
    settled = []
    for release in releases:
        package = release.package or _owner(release, named, imported)
        # The 3.9 of "Python & PyTorch version: 3.9 & 1.11" is no torch.
        if package and (package != "torch" or values.torch(release.version)):
            settled.append(release._replace(package=package))
    return tuple(_in_full(release, settled) for release in settled)


def is_major(version: str) -> bool:
    """Tell whether a version is a major one only, as in "pandas 2"."""
    return version.isdecimal()


def _in_full(release: NamedRelease, releases: Sequence[NamedRelease]) -> NamedRelease:
    """Turn "pandas 2" into the 2.1.4 that the report gives elsewhere, unless the opposite is said of that."""
    if not is_major(release.version):
        return release
    # A version without a verdict is that of the failing environment.
    works = release.side is ReportSide.WORKS
    for other in releases:
        is_of_major = other.package == release.package and other.version.startswith(f"{release.version}.")
        if is_of_major and (release.side is None or works == (other.side is ReportSide.WORKS)):
            return release._replace(version=other.version)
    return release


def _read_line(line: ReportLine, known: set[str]) -> Iterator[NamedRelease]:
    """Yield a line's releases. In a block of code, only a comment or a printed version may be without a name."""
    if _ONLY_A_VERSION.fullmatch(line.text):
        yield NamedRelease("", _VERSION.findall(line.text)[0], line, None, in_prose=False)
        return
    words = line.text
    if line.fenced:
        code, _, words = line.text.partition("#")
        for found in _find_versions(code, known):
            side = _marked_side(found, code.rstrip())
            if found.package or side:
                yield NamedRelease(found.package, found.version, line, side, in_prose=False)
    for sentence in prose.sentences(words):
        versions = _find_versions(sentence, known)
        if line.fenced:  # A comment more often gives a result, such as `# 1.0`.
            versions = [found for found in versions if found.package or _is_surely_version(found, sentence)]
        versions = sorted([*versions, *_find_majors(sentence, known)], key=lambda found: found.start)
        in_prose = not _ROW_OF_A_LIST.match(sentence)
        for found in versions:
            side = _side_of(found, versions, sentence)
            yield NamedRelease(found.package, found.version, line, side, in_prose)


def _is_surely_version(found: _Found, sentence: str) -> bool:
    """Whether a bare number in a comment is a version: it has three parts, or follows "in", "on", "since" or "v"."""
    return found.version.count(".") > 1 or bool(re.search(r"(?:\b(?:in|on|since) |v)$", sentence[: found.start]))


def _find_versions(sentence: str, known: set[str]) -> list[_Found]:
    """Return a sentence's versions of packages. A bare one shares the package of the one before it.

    `known` are the names that count as packages: well-known projects, and those that the report's scripts import.
    """
    versions: list[_Found] = []
    owner = ""
    follows_other_software = bool(_ROW_OF_OTHER_SOFTWARE.match(sentence))
    for match in islice(_VERSION.finditer(sentence), _MOST_IN_A_SENTENCE):
        before = re.sub(" +", " ", sentence[max(match.start() - _LOOK_BACK, 0) : match.start()])
        name = _name_before(before)
        if name in known:
            owner = name
            follows_other_software = False
        elif _NO_PACKAGES.fullmatch(name):
            follows_other_software = True
            continue
        else:
            # After "Python 3.9", a bare "3.10" is Python's too.
            is_like_the_owners = bool(owner) and major(match["version"]) == major(versions[-1].version)
            is_other_softwares = follows_other_software and not is_like_the_owners
            if is_other_softwares or not _is_bare_version(match["version"], before, follows_another=bool(versions)):
                continue
        versions.append(_Found(owner, match["version"], match.start(), match.end()))
    return versions


def _find_majors(sentence: str, known: set[str]) -> list[_Found]:
    """Return the libraries' versions that are one number. "PyTorch 2" is more often a name than a version."""
    majors = []
    for match in islice(_MAJOR.finditer(sentence), _MOST_IN_A_SENTENCE):
        package = project_of(canonicalize_name(match["name"]))
        if package in known and package != "torch":
            majors.append(_Found(package, match["version"], match.start("version"), match.end()))
    return majors


def _is_bare_version(number: str, before: str, *, follows_another: bool) -> bool:
    """Tell whether a number that follows no package's name is a version, by the words before it."""
    if _LEADS_TO_A_SERIES.search(before):
        return True
    if number.count(".") > 1 and _MARK_BEFORE.search(before):
        return True
    return (follows_another or number.count(".") > 1) and bool(_LEADS_TO_A_RELEASE.search(before))


def _name_before(text: str) -> str:
    """Return the last word of a text as the name of a project, or "" if the text does not end in a name."""
    for word in re.finditer(r"(?<![\w-])[A-Za-z]", text):
        match = _NAME_BEFORE.match(text, word.start())
        if match:
            name = canonicalize_name(match["name"].replace(" ", "-")).removesuffix("-v").rstrip("-")
            return _OTHER_NAMES.get(name) or project_of(name)
    return ""


def _side_of(found: _Found, versions: Sequence[_Found], sentence: str) -> ReportSide | None:
    """Say whether a sentence calls one of its versions working or failing."""
    if cues.QUESTION.search(sentence) or cues.ADVISES.search(sentence):
        return None
    if marked := _marked_side(found, sentence):
        return marked
    if len(versions) > 1:  # A title's "BUG:" is said of neither of the releases that it compares.
        sentence = _TITLE_TAG.sub(lambda tag: " " * len(tag[0]), sentence)
    before = sentence[: found.start]
    clause = _stretch_around(found, sentence, cues.CONTRAST)
    verdict = _verdict(_stretch_around(found, sentence, cues.CONTRAST, _PHRASE_END)) or _verdict(clause)

    origins = [other for other in versions if _MOVED_FROM.search(sentence[: other.start])]
    targets = [other for other in versions if _MOVED_TO.search(sentence[: other.start])]
    if origins and targets and found in (origins[0], targets[0]):
        # People report a move because the newer release fails, unless they say that it cured something.
        older, newer = sorted((origins[0], targets[0]), key=lambda other: numbers(other.version))
        is_cure = _verdict(sentence) is ReportSide.WORKS and not cues.USED_TO_WORK.search(sentence)
        working = targets[0] if is_cure else older
        if older.version == newer.version:
            return None
        return ReportSide.WORKS if found == working else ReportSide.FAILS
    # People go back to a release because it works, unless they say that it did not.
    if _GONE_BACK_TO.search(before):
        return verdict or ReportSide.WORKS
    if _DENIED.search(before):
        opposites = {ReportSide.WORKS: ReportSide.FAILS, ReportSide.FAILS: ReportSide.WORKS}
        earlier = _verdict(before)
        return opposites[earlier] if earlier else None
    if _FIRST_TO_FAIL.search(before):
        return ReportSide.FAILS
    return verdict


def _marked_side(found: _Found, row: str) -> ReportSide | None:
    """Read the one-word verdict beside a version in a list of results."""
    mark = _MARK_AFTER.match(row, found.end)
    if not mark and re.match(r" ?(?:$|[,;/|(.])", row[found.end :]):
        mark = _MARK_BEFORE.search(row[: found.start])
    # In "before 2.1: fine", the verdict is on other releases.
    if not mark or _FIRST_TO_FAIL.search(row[: found.start]):
        return None
    return ReportSide.WORKS if mark["works"] else ReportSide.FAILS


def _stretch_around(found: _Found, sentence: str, *borders: re.Pattern[str]) -> str:
    """Return the part of a sentence that holds a version, between the nearest matches of any of the `borders`."""
    cuts = [match.span() for border in borders for match in border.finditer(sentence)]
    start = max((end for _, end in cuts if end <= found.start), default=0)
    end = min((start for start, _ in cuts if start >= found.end), default=len(sentence))
    return sentence[start:end]


def _verdict(words: str) -> ReportSide | None:
    """Say whether some words tell of something that works or that fails. None if they tell of neither or of both."""
    if _SUPPOSED.search(words):
        return None
    if prose.works(words) and "differ" in words:  # "It works differently in 2.4 and 2.5."
        return None
    works = bool(prose.works(words) or _ALSO_WORKS.search(words) or cues.WITHOUT_TROUBLE.search(words))
    rest = cues.WORKS.sub("", cues.WITHOUT_TROUBLE.sub("", words))
    fails = bool(cues.FAILS.search(rest) or _ALSO_FAILS.search(rest))
    # Only a plain "works" stands against a failure. "It used to …, and now raises" tells of what fails.
    if fails and not prose.works(words):
        return ReportSide.FAILS
    if works and not fails:
        return ReportSide.WORKS
    return None


def _owner(bare: NamedRelease, named: Sequence[NamedRelease], imported: Sequence[str]) -> str:
    """Return the package that a bare version most likely belongs to, or "" if none fits.

    `named` are the report's releases that have a package, and `imported` the projects that its scripts import.
    """

    def distance(release: NamedRelease) -> tuple[int, bool]:
        """Count the minors between the two versions. In a tie, a library is nearer than torch."""
        return abs(numbers(release.version)[1] - numbers(bare.version)[1]), release.package == "torch"

    # It belongs with the nearest named release of the same major, among the packages that the scripts use.
    used = {"torch", *imported} - {"numpy"}
    relatives = [
        release for release in named if release.package in used and major(release.version) == major(bare.version)
    ]
    if relatives:
        return min(relatives, key=distance).package
    libraries = [project for project in imported if project not in ("torch", "numpy")]
    # `pypi_build` is None unless torch has a release with these numbers.
    may_be_torch = pypi_build(".".join(map(str, numbers(bare.version)))) is not None
    if may_be_torch and not libraries:
        return "torch"
    # Such as the 1.13 of a report that is otherwise about torch 2.0.
    if may_be_torch and any(release.package == "torch" and release.side for release in named):
        return "torch"
    return libraries[0] if libraries else ""


def claimed_pair(releases: Sequence[NamedRelease], package: str) -> tuple[NamedRelease | None, NamedRelease | None]:
    """Return the package's release that is said to work, and the one that is said to fail. Either may be None.

    Of several, they are the oldest that fails and the newest that works below it. If none works below it, they are the
    newest that works and the next that fails. One that is said to do both counts as neither.
    """
    by_side = {
        side: [release for release in releases if release.package == package and release.side is side]
        for side in (ReportSide.WORKS, ReportSide.FAILS)
    }
    disputed = {release.version for release in by_side[ReportSide.WORKS]}
    disputed &= {release.version for release in by_side[ReportSide.FAILS]}
    working = [release for release in by_side[ReportSide.WORKS] if release.version not in disputed]
    failing = [release for release in by_side[ReportSide.FAILS] if release.version not in disputed]
    oldest_failing = min((numbers(release.version) for release in failing), default=())
    earlier = [release for release in working if numbers(release.version) < oldest_failing]
    good = max(earlier or working, key=lambda release: numbers(release.version), default=None)
    later = [release for release in failing if good and numbers(release.version) > numbers(good.version)]
    bad = min(later or failing[:1], key=lambda release: numbers(release.version), default=None)
    return good, bad
