"""Which lines a question searches."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.evidence.evidence import OBSTACLES
from torchbisect.investigation.planning import pythons
from torchbisect.investigation.planning.omissions import omitted_releases
from torchbisect.investigation.planning.scope import Scope, exact, pythons_of, without_pins
from torchbisect.model.combination import AXES, MODIFIERS, NVIDIA_AXES, UNORDERED, Combination
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import Needs
from torchbisect.model.plans import Line, Purpose, patch_weight
from torchbisect.model.scenario import allows_python
from torchbisect.model.versions import minor, order, parsed
from torchbisect.pytorch.builds import COMPANIONS
from torchbisect.readers.pins import Spec

_RELEASES_BEFORE_A_BAD_END = 6
_TRIES_TO_HOLD = 12
_PYTHONS_TO_TRY = 6


@dataclass(frozen=True)
class _End:
    combination: Combination
    spec: Spec


class Planner:
    """Everything that it finds wrong with the options is found before a large download."""

    def __init__(self, scope: Scope, catalog: Catalog, resolver: Resolver, needs: Needs, *, fix: bool) -> None:
        self.scope, self.catalog, self._resolver, self._needs, self._fix = scope, catalog, resolver, needs, fix
        self._python = scope.ranges.get("python")
        self._defaults = {axis: text for axis, text in scope.ranges.items() if text != "all"}
        self._defaults |= {axis: scope.choices(axis)[0] for axis in UNORDERED if scope.choices(axis)}
        if scope.is_open("python"):
            self._defaults.pop("python", None)
        self._good, self._bad = self._end(scope.good, scope.bad), self._end(scope.bad, scope.good)
        if (lone := self._good or self._bad) and not (self._good and self._bad) and scope.is_fixed("torch"):
            # One torch and a hint at another are two ends.
            other = self._end(Spec((("torch", scope.ranges["torch"]),)), None)
            if other and other.combination.torch != lone.combination.torch:
                self._good, self._bad = self._good or other, self._bad or other
        for axis, text in scope.ranges.items():
            self._select(axis, text, self._origin())

    def _end(self, spec: Spec | None, other: Spec | None) -> _End | None:
        if spec is None:
            return None
        theirs = {axis: value for axis, value in (other.values if other else ()) if axis == "torch"}
        values = (theirs | self._defaults if self.scope.is_fixed("torch") else self._defaults | theirs) | dict(
            spec.values
        )
        if spec.from_file and "torch" not in dict(spec.values) and not self.scope.is_fixed("torch"):
            raise InputError("A file given as an end names no torch. Add its line, or pass --torch.")
        return _End(exact(self.catalog, values, self._needs.nvidia, stated=spec.from_file), spec)

    def _origin(self) -> Combination:
        end = self._bad or self._good
        return end.combination if end else exact(self.catalog, self._defaults, self._needs.nvidia)

    def _select(self, axis: str, text: str, base: Combination) -> tuple[str, ...]:
        return self.catalog.select(axis, text, base, base.source, self._needs.nvidia)

    def first(self) -> Line:
        """The line that the search starts on."""
        good, bad = self._good, self._bad
        if any(end and end.combination.switch for end in (good, bad)):
            return self._across_a_switch()
        if not (good and bad):
            return self.from_ends(good.combination if good else None, bad.combination if bad else None)
        ours, theirs = good.combination.values(), bad.combination.values()
        differing = [axis for axis in ours.keys() | theirs.keys() if ours.get(axis) != theirs.get(axis)]
        if not differing:
            raise InputError(f"--good and --bad are the same combination, {bad.combination.spec()}.")
        axis, existing = differing[0], good.combination.existing or bad.combination.existing
        if len(differing) == 1 and axis in ours and axis in theirs and not (existing and axis == "torch"):
            return self.along(axis, bad.combination, good.combination, bad.combination)
        supported = [self._pythons(end.combination) for end in (good, bad)]
        python = good.combination.python or bad.combination.python
        python = python or self._python_for([bad.combination, good.combination], pythons.widest(supported))
        ends = (self._with_python(end.combination, python) for end in (good, bad))
        return Line(Purpose.BOUNDARY, "", tuple(ends), good=0, bad=1)

    def _across_a_switch(self) -> Line:
        """Return the line of one environment with a switch and without, or with two switches.

        An end that names nothing but a switch takes the other end's environment.
        """
        ends = [end for end in (self._good, self._bad) if end]
        stating = [end for end in ends if dict(end.spec.values).keys() != {"switch"}] or ends[:1]
        environments = {end.combination.at("switch", None) for end in stating}
        if len(environments) > 1:
            raise InputError("Ends that name a switch must differ in nothing else. --switch sets one for both.")
        environment = self._with_python(environments.pop(), None)
        good = environment.at("switch", self._good.combination.switch if self._good else None)
        bad = environment.at("switch", self._bad.combination.switch if self._bad else None)
        if good == bad:
            raise InputError(f"--good and --bad are the same combination, {bad.spec()}.")
        return Line(Purpose.BOUNDARY, "switch", (good, bad), good=0, bad=1)

    def held(self, line: Line) -> Needs:
        """The needs, with the user's packages held where the bad end resolves them, or else the nearest that can."""
        start = len(line.candidates) - 1 if line.bad is None else line.bad
        nearest = sorted(range(len(line.candidates)), key=lambda at: abs(at - start))
        refusals = []
        for at in nearest[:_TRIES_TO_HOLD]:
            try:
                self._needs = self._resolver.hold(line.candidates[at].installed, self._needs)
            except UnbuildableError as error:
                refusals.append(error)
            else:
                return self._needs
        if all(refusal.rule == "metadata" or refusal.rule in OBSTACLES for refusal in refusals):
            return self._needs
        raise InputError(f"{line.candidates[start].spec()} cannot be built with these packages: {refusals[0]}")

    def from_ends(self, good: Combination | None, bad: Combination | None) -> Line:
        """A line through one end, or through none."""
        scope, origin = self.scope, bad or good or self._origin()
        end = self._bad if bad else self._good if good else None
        named = [axis for axis, _ in end.spec.values if axis not in MODIFIERS] if end else []
        may_move = scope.is_open("torch") and not origin.existing
        if not named and "torch" not in scope.ranges and scope.open_axes()[1:] == scope.package_axes() != []:
            return self.along(scope.package_axes()[0], origin, good, bad)
        if may_move and (not named or "torch" in named):
            return self.along("torch", origin, good, bad)
        hinted = [axis for axis in named if axis not in {"torch", *UNORDERED} and end and not end.spec.from_file]
        axis = next(iter([*hinted, *(axis for axis in scope.open_axes() if axis != "torch")]), "torch")
        if axis == "torch" and not may_move:
            return Line(Purpose.BOUNDARY, "torch", (self._with_python(origin, None),), good=0 if good else None, bad=0)
        return self.along(axis, origin, good, bad)

    def along(
        self, axis: str, origin: Combination, good: Combination | None = None, bad: Combination | None = None
    ) -> Line:
        """`origin`, moved along one axis. The ends that the user named are candidates even outside its limits."""
        hints = [self._placed(axis, end) for end in (good, bad)]
        named = {hint.value(axis) or "": hint for hint in hints if hint}
        stated = [hint for hint in reversed(hints) if hint]
        if axis not in AXES and not origin.python:
            # Which releases a package has depends on the Python.
            origin = origin.at("python", self._python_for(stated, pythons.widest([self._pythons(origin)])))
        values = self._values(axis, origin, list(named))
        template = self._loosened(origin) if axis == "torch" else origin
        candidates = [named.get(value) or template.at(axis, value) for value in values]
        good_at, bad_at = (values.index(hint.value(axis) or "") if hint else None for hint in hints)
        python = None
        if axis != "python":
            widest = pythons.widest([self._pythons(c) for c in _span(candidates, good_at, bad_at)])
            python = origin.python or self._python_for(stated, widest)
            candidates = [self._with_python(candidate, python) for candidate in candidates]
        fallbacks = ((at, self._fallback(candidate)) for at, candidate in enumerate(candidates) if axis == "torch")
        patches = patch_weight(axis, values)
        differing = tuple((at, fallback) for at, fallback in fallbacks if fallback != candidates[at])
        omitted = omitted_releases(
            values,
            self.catalog.published(axis, origin, self._needs.nvidia) if len(values) > 1 else (),
            lambda value: self._with_python(template.at(axis, value), python),
            self._range(axis, list(named)),
        )
        return Line(Purpose.BOUNDARY, axis, tuple(candidates), good_at, bad_at, differing, self._fix, patches, omitted)

    def _placed(self, axis: str, end: Combination | None) -> Combination | None:
        """An end that leaves this axis to torch stands at the value that torch ships with."""
        if end is None or end.value(axis):
            return end
        lock = self._resolver.lock(end, self._needs)
        shipped = getattr(lock, axis) if axis in ("python", *NVIDIA_AXES) else lock.version(axis)
        return end.at(axis, shipped) if shipped else None

    def _range(self, axis: str, named: list[str]) -> str:
        """The range that limits an axis. A single value does not limit it between two `named` hints."""
        if len(named) == 2 and not self.scope.is_open(axis):
            return "all"
        return self.scope.ranges.get(axis, "all")

    def _values(self, axis: str, origin: Combination, named: list[str]) -> list[str]:
        if axis in UNORDERED:
            return list(dict.fromkeys([*self.scope.choices(axis), *named]))
        text = self._range(axis, named)
        if axis == "torch" and len(named) == 2 and text == "all" and any("+" in n or ".dev" in n for n in named):
            return list(self.catalog.between(axis, named[0], named[1], origin))
        selected = self._select(axis, text, origin)
        values = [value for value in selected if not any(_same_candidate(axis, value, hint) for hint in named)]
        if axis == "python":
            values = [value for value in values if origin.existing or value in self._pythons(origin)]
        if not values and not named:
            raise InputError(f"torch {origin.torch} has no build for any Python in {text}.")
        return sorted({*values, *named}, key=order)

    def _loosened(self, origin: Combination) -> Combination:
        """A file pins what its torch brought along. Other releases must bring their own."""
        end = next((end for end in (self._bad, self._good) if end and end.combination.torch == origin.torch), None)
        loose = origin if self.scope.typed("python") and not self.scope.is_open("python") else origin.at("python", None)
        if end is None or not end.spec.from_file:
            return loose
        try:
            own = {p.name for p in self._resolver.lock(Combination(origin.torch, origin.source), Needs()).packages}
        except UnbuildableError:
            own = set()
        for axis in NVIDIA_AXES:
            loose = loose if axis in self.scope.ranges else loose.at(axis, None)
        return without_pins(loose, (own | set(COMPANIONS)) - self.scope.ranges.keys())

    def _pythons(self, combination: Combination) -> tuple[str, ...]:
        """Those that its torch has builds for, within the user's limits if any is."""
        built = pythons_of(self.catalog, combination, self._needs.nvidia)
        limited = (
            self.catalog.select("python", self._python, None, combination.source, False) if self._python else built
        )
        allowed = [python for python in limited if allows_python(self.scope.requires_python, python)]
        return tuple(python for python in built if python in allowed) or tuple(allowed[-1:] if self._python else built)

    def _python_for(self, hints: Sequence[Combination], preferred: str | None) -> str | None:
        """The nearest to `preferred` on which the hints' packages install. The first hint counts most."""
        hints = [hint for hint in hints if not hint.existing and not hint.python]
        if not hints or not (self._needs.requirements or self._needs.checkout or any(one.packages for one in hints)):
            return preferred
        best: tuple[list[bool], str | None] = ([False] * len(hints), preferred)
        others = pythons.by_distance(preferred, self._pythons(hints[0]))
        for python in dict.fromkeys([preferred, *others[:_PYTHONS_TO_TRY]]):
            resolving = [self._resolves(self._with_python(hint, python)) for hint in hints]
            best = max(best, (resolving, python), key=lambda pair: pair[0])
            if all(resolving):
                break
        return best[1]

    def _resolves(self, combination: Combination) -> bool:
        try:
            self._resolver.lock(combination.installed, self._needs)
        except UnbuildableError as error:
            # No other Python would lift an obstacle.
            return error.rule in OBSTACLES
        return True

    def _with_python(self, combination: Combination, python: str | None) -> Combination:
        if combination.python or combination.existing:
            return combination
        supported = self._pythons(combination)
        return combination.at("python", pythons.nearest(python or pythons.widest([supported]), supported))

    def _fallback(self, candidate: Combination) -> Combination:
        held = self.scope.typed("python") and not self.scope.is_open("python")
        python = candidate.python if held else pythons.older(candidate.python, self._pythons(candidate))
        return replace(candidate, python=python, dated=bool(self._needs.requirements or self._needs.checkout))

    def further(self, searched: Line, origin: Combination, *, fails: bool) -> list[Line]:
        """The other open axes, for when a line had no boundary. `origin` is its bad end."""
        axes = [axis for axis in self.scope.open_axes() if axis not in {searched.axis, "torch"}]
        if fails and searched.axis in self.scope.package_axes() and "torch" not in self.scope.ranges:
            axes += ["torch"] * (not origin.existing)
        # The failure that was seen stays the bug: without a hint, a newer value's own failure would take its place.
        lines = [self.along(axis, origin, bad=origin if fails else None) for axis in axes]
        if not fails and searched.axis not in {"", *UNORDERED} and len(searched.candidates) > 1:
            others = [(a, v) for a in axes if a in UNORDERED for v in self.scope.choices(a) if v != origin.value(a)]
            lines += [self.along(searched.axis, origin.at(a, v).at("python", None)) for a, v in others]
        return lines


def _span(candidates: Sequence[Combination], good: int | None, bad: int | None) -> Sequence[Combination]:
    """Where the boundary is expected."""
    if good is not None and bad is not None:
        return candidates[min(good, bad) : max(good, bad) + 1]
    if bad is not None:
        return candidates[max(0, bad - _RELEASES_BEFORE_A_BAD_END) : bad + 1]
    return candidates[good or 0 :] if len(candidates) < 30 or good else candidates[-1:]


def _same_candidate(axis: str, value: str, hint: str) -> bool:
    """Whether a hint takes the place of one of an axis's values.

    CUDA and Python have one value for each minor, so `12.4` stands for a hint at 12.4.127. On any other axis, 1.1 and
    1.1.1 are two releases, and only another spelling, such as 1.1.0, is the same one.
    """
    if axis in ("cuda", "python"):
        return value == minor(hint)
    return parsed(value) is not None and parsed(value) == parsed(hint)
