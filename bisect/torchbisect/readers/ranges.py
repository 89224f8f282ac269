"""Which releases a range names: `2.5.1`, `2.4`, `2.1..2.6`, `2.1..`, `>=2.1,<2.7`, a comma list, `all`.

In a comma list, releases and `..` ranges add up, and every comparison then narrows the result.
"""

import re
from collections.abc import Mapping, Sequence

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import Version

from torchbisect.model.combination import Source
from torchbisect.model.errors import InputError
from torchbisect.model.versions import parsed

ALL = "all"
_COMPARISON = re.compile(r"(<=|>=|==|!=|~=|<|>)\s*(.*)", re.DOTALL)
_WILDCARD = re.compile(r"\.[*xX]$")
_LONGEST_RANGE = 4000
_FORMS = "Write a release (2.5.1), a range (2.1..2.6 or '>=2.1,<2.7'), a comma list, or all."

_Releases = Mapping[str, Version]


def is_single(text: str) -> bool:
    """Whether the text names one value rather than opens an axis."""
    terms = _terms(text)
    return len(terms) == 1 and terms[0].lower() != ALL and not re.search(r"\.\.|[<>~=*]|\.[xX]$", terms[0])


def select(text: str, versions: Sequence[str], what: str) -> tuple[str, ...]:
    """The members of `versions` that `text` names, in their order. `what` names the axis in an error."""
    terms = _terms(text)
    if not terms:
        raise InputError(f"The {what} range is empty. {_FORMS}")
    releases = {name: version for name in versions if (version := parsed(name)) is not None}
    named, comparisons = _split(terms)
    if named:
        # A value such as `nightly` is no version, and is chosen by its name alone.
        chosen = {term for term in named if term in versions and term not in releases}
        chosen = chosen.union(*(_named(term, releases, what) for term in named if term not in chosen))
    else:
        early = any((bound := parsed(term.lstrip("<>=!~ "))) and bound.is_prerelease for term in comparisons)
        chosen = {name for name, version in releases.items() if early or not version.is_prerelease}
    for term in comparisons:
        chosen &= _compared(term, releases, what)
    if not chosen:
        raise InputError(f"No {what} release is in {text.strip()}. {_extent(releases)}")
    return tuple(name for name in dict.fromkeys(versions) if name in chosen)


def holds(text: str, value: str, what: str) -> bool:
    """Whether the range covers this value. A minor alone means all its patches here."""
    named, comparisons = _split(_terms(text))

    def covers(terms: Sequence[str]) -> bool:
        try:
            return bool(select(",".join(terms), [value], what))
        except InputError:
            return False

    return next((covers([term, *comparisons]) for term in named if covers([term])), not named and covers(comparisons))


def _split(terms: Sequence[str]) -> tuple[list[str], list[str]]:
    """The terms that name releases, and the comparisons."""
    comparisons = [term for term in terms if _COMPARISON.fullmatch(term)]
    return [term for term in terms if not _COMPARISON.fullmatch(term)], comparisons


def _terms(text: str) -> list[str]:
    if len(text) > _LONGEST_RANGE:
        raise InputError(f"A range cannot be longer than {_LONGEST_RANGE:,} characters. {_FORMS}")
    terms = (re.sub(r"^==\s*(?=[^*]+$)", "", term.strip()) for term in text.split(","))
    return [term for term in terms if term]


def _version(text: str, term: str, what: str) -> Version:
    version = parsed(_WILDCARD.sub("", text.strip()))
    # PEP 440 reads `2.1-2` as a post-release, and whoever types it means a range.
    if version is None or re.search(r"\d-\d+$", text.strip()):
        raise InputError(f"{term!r} is not a {what} version. {_FORMS}")
    return version


def _named(term: str, releases: _Releases, what: str) -> set[str]:
    if term.lower() == ALL:
        return {name for name, version in releases.items() if not version.is_prerelease}
    if ".." in term:
        return _span(term, releases, what)
    wanted = _version(term, term, what)
    fitting = [name for name, version in releases.items() if _fits(version, wanted)]
    if not fitting:
        raise InputError(f"{what} {term} does not exist. {_nearest(wanted, releases)}")
    if _WILDCARD.search(term):
        return set(fitting)
    exact = [name for name in fitting if _is_exactly(releases[name], wanted)]
    return {max(exact or fitting, key=releases.__getitem__)}


def _is_exactly(version: Version, wanted: Version) -> bool:
    """Whether `wanted` is this release's own name, and so is not short for a later release.

    `1.1` names a release called 1.1 even if there is a 1.1.1, and `1.0.1` is not short for 1.0.1.post2.
    But `2.4` is no name of 2.4.0: it means that minor's newest patch.
    """
    return version == wanted and len(wanted.release) >= min(len(version.release), 3)


def _fits(version: Version, wanted: Version) -> bool:
    """Whether `version` is `wanted`, or one of the releases that `wanted` is short for."""
    if wanted.local not in (None, version.local):
        return False
    if wanted.is_prerelease or wanted.is_postrelease:
        return Version(version.public) == Version(wanted.public)
    return not version.is_prerelease and _head(version, wanted) == (wanted.epoch, *wanted.release)


def _head(version: Version, bound: Version) -> tuple[int, ...]:
    """As much of `version` as `bound` spells out."""
    width = len(bound.release)
    return (version.epoch, *(version.release + (0,) * width)[:width])


def _span(term: str, releases: _Releases, what: str) -> set[str]:
    first, last = (end.strip() for end in re.split(r"\.{2,3}", term, maxsplit=1))
    low, high = (_version(end, term, what) if end else None for end in (first, last))
    if low and high and not _at_most(low, high):
        raise InputError(f"The {what} range {term} runs backwards. Write {last}..{first}.")
    ends = [end for end in (low, high) if end]
    early = any(end.is_prerelease for end in ends)
    variants = {end.local for end in ends if end.local}
    if len(variants) > 1:
        raise InputError(f"The ends of the {what} range {term} are different builds. Give both the same suffix.")
    inside = {
        name
        for name, version in releases.items()
        if (early or not version.is_prerelease)
        and variants <= {version.local}
        and (low is None or version >= low)
        and (high is None or _at_most(version, high))
    }
    if not inside:
        hint = _nearest(ends[0], releases) if ends else _extent(releases)
        raise InputError(f"No {what} release is in {term}. {hint}")
    return inside


def _at_most(version: Version, high: Version) -> bool:
    if high.is_prerelease or high.is_postrelease:
        return Version(version.public) <= Version(high.public)
    return _head(version, high) <= (high.epoch, *high.release)


def _compared(term: str, releases: _Releases, what: str) -> set[str]:
    try:
        specifier = Specifier(term)
    except InvalidSpecifier:
        raise InputError(f"{term!r} is not a {what} version. {_FORMS}") from None
    if specifier.operator != "===":
        _version(specifier.version, term, what)
    return {name for name, version in releases.items() if specifier.contains(version, prereleases=True)}


def _finals(releases: _Releases) -> list[str]:
    ordered = sorted(releases, key=releases.__getitem__)
    return [name for name in ordered if not releases[name].is_prerelease] or ordered


def _nearest(wanted: Version, releases: _Releases) -> str:
    finals = _finals(releases)
    below = sum(releases[name] <= wanted for name in finals)
    nearest = finals[max(below - 1, 0) : below + 1]
    return f"Nearest releases: {', '.join(nearest)}." if nearest else _extent(releases)


def _extent(releases: _Releases) -> str:
    finals = _finals(releases)
    return f"Releases run from {finals[0]} to {finals[-1]}." if finals else "There are no releases to choose from."


def read_sources(text: str, what: str = "--source") -> tuple[Source, ...]:
    names = dict.fromkeys(text.lower().replace(",", " ").split())
    if unknown := [name for name in names if name not in (*Source, ALL)]:
        raise InputError(f"{what} takes pip, conda or pip,conda, not {unknown[0]!r}.")
    return tuple(Source if ALL in names else map(Source, names))
