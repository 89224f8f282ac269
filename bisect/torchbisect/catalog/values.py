"""The values that an axis can take."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from torchbisect.catalog.builds import conda_builds, nightlies, pip_builds
from torchbisect.catalog.builds.builds import Builds
from torchbisect.catalog.builds.release import by_preference
from torchbisect.catalog.wheels.wheel import Wheel, best_wheel
from torchbisect.model.combination import ABSENT, AXES, ENV_PREFIX, NVIDIA_AXES, Combination, Source
from torchbisect.model.errors import InputError, MachineryError, UnbuildableError
from torchbisect.model.versions import fits, major, minor, numbers, order, parsed
from torchbisect.pytorch.builds import pypi_build
from torchbisect.pytorch.packages import CONDA_NAMES, NVIDIA_TITLES, WHEEL_MAJORS, cuda_of_build, wheel_name
from torchbisect.readers import ranges
from torchbisect.readers.existing import read_existing

NIGHTLY = "nightly"


class Published(NamedTuple):
    """A release that its source has, whether or not a range would offer it."""

    version: str
    installable: bool
    """Whether it has a build for the Python in question."""
    yanked: bool = False


class Values:
    """For one source. `base` narrows an axis to what can go with it."""

    def __init__(self, catalog: Builds, base: Combination | None, source: Source, nvidia: bool) -> None:
        self._catalog, self._base, self._nvidia = catalog, base, nvidia
        self._source = Source.PIP if base and base.existing else source
        self._is_conda = self._source is Source.CONDA

    def select(self, axis: str, text: str) -> tuple[str, ...]:
        text = text.strip()
        if axis == "torch":
            return ("",) if text == ABSENT else (text,) if text.startswith(ENV_PREFIX) else self._select_torch(text)
        if text == ABSENT and axis not in (*NVIDIA_AXES, "python"):
            return (ABSENT,)
        if axis == "python":
            text = re.sub(r"(?<![\d.])(3\.\d+)\.\d+\w*", r"\1", text)
        what = NVIDIA_TITLES.get(axis, "Python" if axis == "python" else axis)
        whole = axis != "cuda" or bool(re.search(r"\d\.\d+\.\d", text))
        if narrow := self._listed(axis, text, self._base, whole):
            try:
                return ranges.select(text, narrow, what)
            except InputError:
                if self._base is None:
                    raise
        # What exists but does not go with the base is for the resolver to refuse, with its reason.
        wide = self._listed(axis, text, None, whole)
        if not wide:
            raise InputError(f"No {'conda channel' if self._is_conda else 'index'} has {what} for Linux.")
        return (text,) if text in wide and not parsed(text) else ranges.select(text, wide, what)

    def between(self, axis: str, one: str, other: str) -> tuple[str, ...]:
        if {ABSENT} & {one, other} or one.startswith(ENV_PREFIX) or other.startswith(ENV_PREFIX):
            return tuple(dict.fromkeys((one, other)))
        text = f"{one},{other}"
        whole = axis != "cuda" or max(len(numbers(one)), len(numbers(other))) > 2
        listed = self._torch(text) if axis == "torch" else self._listed(axis, text, self._base, whole)
        ends = [_as_listed(axis, end, listed) for end in (one, other)]
        low, high = sorted(ends, key=order)
        versions = [version for end in ends if (version := parsed(end))]
        early, variants = any(end.is_prerelease for end in versions), {end.local for end in versions}
        inside = [
            name
            for name in listed
            if (version := parsed(name)) and order(low) < order(name) < order(high)
            if (early or not version.is_prerelease) and (axis != "torch" or version.local in variants)
            if version.public not in (end.public for end in versions)
        ]
        return tuple(dict.fromkeys((low, *inside, high)))

    def published(self, axis: str) -> list[Published]:
        """Every release of torch, cuDNN or a package, oldest first. No other axis has any that a range leaves out."""
        base = self._base
        if axis == "torch":
            releases = self._catalog.all_releases(self._source, self._nvidia)
            return [Published(release.version, True, release.yanked) for release in releases]
        if axis in AXES and axis != "cudnn":
            return []
        usual = self._listed(axis, "", base, whole=True)
        if axis == "cudnn":
            versions = self._with_yanked_cudnn(usual)
            pinnable = versions
        else:
            versions = self._every_version(axis)
            pinnable = set(self._package(axis, ",".join(versions), base))
        return [
            Published(version, version in pinnable, yanked=version in pinnable and version not in usual)
            for version in sorted(versions, key=order)
        ]

    def _with_yanked_cudnn(self, usual: list[str]) -> set[str]:
        """Add the yanked releases of the cuDNN wheels that offer the `usual` ones."""
        versions = set(usual)
        if self._is_conda or self._base is None:
            return versions
        for number in self._cuda_majors("cudnn", self._base):
            versions.update(wheel.version for wheel in self._wheels(wheel_name("cudnn", number)) if wheel.yanked)
        return versions

    def _every_version(self, package: str) -> set[str]:
        """A package's versions for any Python, with those that were yanked or have only a source archive."""
        if self._is_conda and not (self._base and self._base.takes_wheel(package)):
            return set(self._package(package, "", None))
        return {file.version for file in self._catalog.index.files(canonicalize_name(package))}

    def _select_torch(self, text: str) -> tuple[str, ...]:
        listed = self._torch(text)
        nights = [name for name in listed if ".dev" in name]
        if NIGHTLY in text and not nights:
            raise InputError(f"There is no nightly build of torch to be had from {self._source}.")
        days = nightlies.days_in(text) if nights else []
        try:
            found = ranges.select(
                text.replace(NIGHTLY, nights[-1].partition("+")[0]) if nights else text, listed, "torch"
            )
        except InputError as error:
            if self._catalog.memo.renew():
                return self._select_torch(text)
            if self._is_conda:
                raise InputError(f"{error} (These are conda's {'CUDA' if self._nvidia else 'CPU'} builds.)") from None
            if days:
                raise InputError(f"{str(error).partition(' Nearest')[0]} {nightlies.extent(nights)}") from None
            raise
        if days and min(days) < min(nightlies.days_in(" ".join(nights)), default=0):
            self._catalog.memo.once("expired", lambda: self._catalog.progress.say(nightlies.extent(nights)))
        return found

    def _torch(self, text: str) -> list[str]:
        """The usual releases, and whatever else the text asks for: a yanked one, a variant, the nightlies."""
        catalog, terms = self._catalog, re.split(r"\.\.|[,=\s]", text)
        usual = [one.version for one in catalog.all_releases(self._source, self._nvidia)]
        yanked = {one.version for one in catalog.all_releases(self._source, self._nvidia) if one.yanked}
        found = [name for name in usual if (name not in yanked and major(name) > 0) or name in terms]
        if self._is_conda:
            return found
        variants = {variant.lower() for variant in re.findall(r"\+([a-zA-Z0-9]+(?:\.\d+)?)", text)}
        wheels: list[Wheel] = []
        if (NIGHTLY in text or ".dev" in text) and not any(".dev" in name for name in usual):
            wheels += nightlies.wheels(catalog, variants, nightlies.days_in(text), self._nvidia)
        for variant in variants:
            final = any(term.endswith(f"+{variant}") and not re.search(rf"\.dev|{NIGHTLY}", term) for term in terms)
            if final and not any(name.endswith(f"+{variant}") for name in usual):
                wheels += catalog.index.project(pip_builds.own_index(catalog, variant, False), "torch")
        return sorted({*found, *(one.version for one in pip_builds.releases(catalog, wheels))}, key=order)

    def _listed(self, axis: str, text: str, base: Combination | None, whole: bool) -> list[str]:
        """Oldest first. Unless `whole`, one value a minor."""
        if axis == "python":
            return list(self._pythons(base))
        if axis not in NVIDIA_AXES:
            return self._package(axis, text, base)
        found = set(self._conda_libraries(axis, base) if self._is_conda else self._pip_libraries(axis, base))
        if not whole:
            return sorted(set(map(minor, found)), key=numbers)
        heads = {numbers(name)[:length] for name in found for length in range(1, len(numbers(name)))}
        exact = (name for name in found if not (re.fullmatch(r"[\d.]+", name) and numbers(name) in heads))
        return sorted(exact, key=order)

    def _pythons(self, base: Combination | None) -> tuple[str, ...]:
        if base is None or base.existing or not base.torch:
            return self._catalog.channels.pythons
        try:
            return self._catalog.release(base.torch, self._source, self._nvidia).pythons
        except UnbuildableError:
            return ()

    def _package(self, name: str, text: str, base: Combination | None) -> list[str]:
        pythons = by_preference(self._pythons(base)) if base and not base.existing else []
        python = (base and base.python) or next(iter(pythons), None)
        if self._is_conda and not (base and base.takes_wheel(name)):
            known = self._catalog.channels.name_of(name)
            records = self._catalog.channels.records(known) if known else ()
            fitting = (one for one in records if not python or conda_builds.runs_on(one, python))
            return list(dict.fromkeys(record.version for record in fitting))
        name = canonicalize_name(name)
        index = base and base.torch and not base.existing and pip_builds.variant_index(self._catalog, base.torch)
        wheels = [*self._catalog.index.wheels(name), *(self._catalog.index.project(index, name) if index else ())]
        terms = re.split(r"\.\.|[,=\s]", text)
        usable = (one for one in wheels if (one.version in terms or not one.yanked))
        python = python and minor(python)
        return sorted({one.version for one in usable if not python or best_wheel([one], python)}, key=order)

    def _pip_libraries(self, axis: str, base: Combination | None) -> Iterator[str]:
        catalog = self._catalog
        majors = self._cuda_majors(axis, base) if base else WHEEL_MAJORS
        if base and not base.existing:
            shipped = catalog.shipped(catalog.release(base.torch, Source.PIP, True))
            if shipped.cuda and major(shipped.cuda) in majors:
                yield from filter(None, [shipped.cuda if axis == "cuda" else shipped.cudnn])
        elif base is None:
            known = filter(None, (pypi_build(wheel.version) for wheel in self._wheels("torch")))
            yield from (one for build in known for one in ((build.cudnn,) if axis == "cudnn" else build.variants))
        for number in majors:
            offered = (wheel.version for wheel in self._wheels(wheel_name(axis, number)) if not wheel.yanked)
            yield from (version for version in offered if axis == "cudnn" or major(version) == number)
        if axis == "cuda" and catalog.settings.pytorch_open:
            for variant in pip_builds.cuda_variants(catalog, False):
                wheels = catalog.index.project(pip_builds.own_index(catalog, variant, False), "torch")
                if any(not base or wheel.version == f"{base.torch}+{variant}" for wheel in wheels):
                    yield from filter(None, [cuda_of_build(f"+{variant}")])

    def _cuda_majors(self, axis: str, base: Combination) -> tuple[int, ...]:
        """The CUDA majors whose wheels of this library can go with `base`."""
        if base.existing:
            cuda = read_existing(base.existing).built_for
            return (major(cuda),) if cuda else WHEEL_MAJORS
        shipped = self._catalog.shipped(self._catalog.release(base.torch, Source.PIP, True))
        cuda = base.cuda if axis == "cudnn" and base.cuda else shipped.cuda
        return (major(cuda),) if cuda else ()

    def _wheels(self, project: str) -> tuple[Wheel, ...]:
        try:
            return self._catalog.index.wheels(project)
        except MachineryError:
            # Offline, a folder of wheels is all there is, and it seldom has every project.
            if self._catalog.settings.offline and self._catalog.settings.find_links:
                return ()
            raise

    def _conda_libraries(self, axis: str, base: Combination | None) -> Iterator[str]:
        builds = conda_builds.builds(self._catalog.channels, True)
        mine = builds.get(base.torch, []) if base else [record for records in builds.values() for record in records]
        made_for = list(filter(None, (cuda_of_build(record.build) for record in mine)))
        majors = set(map(major, made_for if axis == "cuda" else [base.cuda] if base and base.cuda else made_for[:1]))
        yield from made_for if axis == "cuda" else ()
        for record in (one for name in CONDA_NAMES[axis] for one in self._catalog.channels.records(name)):
            toolkit = record.needs("cuda-version") or record.needs("cudatoolkit") or ""
            cuda = record.version if axis == "cuda" else toolkit.lstrip(">=")
            if not base or not numbers(cuda) or major(cuda) in majors:
                yield record.version


def _as_listed(axis: str, end: str, listed: list[str]) -> str:
    """The listed release that one end of a span means, or the end itself if none does."""
    if end in listed:
        return end
    # A package's version comes from a lock, so `1.1` may be spelled 1.1.0 there, but is never short for 1.1.1.
    for name in reversed(listed):
        if fits(name, end) if axis in AXES else parsed(name) == parsed(end):
            return name
    return end
