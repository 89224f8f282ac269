"""Plans the lines that a search bisects: series of candidate environments that differ along one axis.

A combination is one value on each axis. The hints, or ends, are `--good` and `--bad`, each given as a SPEC: versions,
or a file that lists them. An axis is open if the options give it several values. The needs are the user's own packages,
which every candidate must have.

The origin is the combination that a line is made from, by changing its value on the one axis. The bad end is the
candidate that the search starts from: `--bad`, or else the newest. To lock a combination is to resolve its exact
packages. A combination is `existing` if it is an environment that the user has installed.

A line's `good` and `bad` are the positions of the hints, and its `bad_end` is that of the bad end. The UNORDERED axes,
such as the source and the GPU, have no older or newer values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.environments.resolving.resolver import Resolver
from torchbisect.evidence.evidence import OBSTACLES
from torchbisect.investigation.planning import pythons
from torchbisect.investigation.planning.its_day import moved_back, python_of_its_time
from torchbisect.investigation.planning.omissions import omitted_releases, yanked_among
from torchbisect.investigation.planning.scope import Scope, exact, pythons_of, without_pins
from torchbisect.model.combination import AXES, MODIFIERS, NVIDIA_AXES, UNORDERED, Combination
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import EnvironmentNeeds
from torchbisect.model.plans import Line, Purpose, patch_weight
from torchbisect.model.scenario import allows_python
from torchbisect.model.versions import minor, numbers, order, parsed
from torchbisect.pytorch.builds import COMPANIONS
from torchbisect.pytorch.dynamo import fit_for_dynamo
from torchbisect.readers.environment_spec import Spec
from torchbisect.readers.ranges import ALL

_RELEASES_BEFORE_A_BAD_END = 6
"""Without `--good`, the boundary is expected among this many releases before `--bad`."""
_LONG_LINE = 30
"""A line of this many candidates spans too many years for one Python, so the newest candidate decides that."""
_TRIES_TO_HOLD = 12
"""How many candidates near the bad end are tried, to find one at which the user's packages resolve."""
_PYTHONS_TO_TRY = 6
"""How many other Pythons are tried if the user's packages do not resolve on the preferred one."""


@dataclass(frozen=True)
class _Hint:
    """`--good` or `--bad`: the combination that it means, and the SPEC as it was given."""

    combination: Combination
    spec: Spec


class Planner:
    """Turns the axes' ranges and the hints into lines of candidates.

    `first` gives the line that a search starts on, and `further` those to try if that has no boundary. Whatever is
    wrong with the options is raised as InputError before any large download.
    """

    def __init__(
        self, scope: Scope, catalog: Catalog, resolver: Resolver, needs: EnvironmentNeeds, *, fix: bool
    ) -> None:
        """`fix` says whether the lines are also searched for a later release in which the bug is gone."""
        self.scope = scope
        self.catalog = catalog
        self._resolver = resolver
        self._needs = needs
        self._fix = fix
        self._defaults = _default_values(scope)
        self._good = self._hint(scope.good, scope.bad) if scope.good else None
        self._bad = self._hint(scope.bad, scope.good) if scope.bad else None
        self._take_fixed_torch_as_the_other_end()
        for axis, text in scope.ranges.items():
            self._select(axis, text, self._starting_combination())  # Refuses a range that names no release.

    def first(self) -> Line:
        """Return the line that the search starts on. Raise InputError if the two ends do not differ."""
        good = self._good.combination if self._good else None
        bad = self._bad.combination if self._bad else None
        if any(end and end.switch for end in (good, bad)):
            return self._across_a_switch()
        if good is None or bad is None:
            return self.from_ends(good, bad)

        good_values = good.values()
        bad_values = bad.values()
        differing = [axis for axis in good_values | bad_values if good_values.get(axis) != bad_values.get(axis)]
        if not differing and self._good and self._good.spec.revision:
            # The good end was read from a git commit.
            raise InputError(
                f"The packages are the same as at {self._good.spec.revision}, so no update is at fault. Name a commit "
                "from before the update, or look among the project's own changes with `git bisect`."
            )
        if not differing:
            raise InputError(f"--good and --bad are the same combination, {bad.spec()}.")
        axis = differing[0]
        # The torch of an environment that the user installed has no place among the releases.
        has_no_releases = axis == "torch" and (good.existing or bad.existing)
        both_have_a_value = axis in good_values and axis in bad_values
        if len(differing) == 1 and both_have_a_value and not has_no_releases:
            return self.along(axis, bad, good, bad)

        # The ends differ in several ways, so the line is just those two, on one Python where possible.
        python = good.python or bad.python
        if not python:
            python = self._python_for([bad, good], pythons.widest([self._pythons(good), self._pythons(bad)]))
        ends = (self._with_python(good, python), self._with_python(bad, python))
        return Line(Purpose.BOUNDARY, axis="", candidates=ends, good=0, bad=1)

    def held(self, line: Line) -> EnvironmentNeeds:
        """Return the needs, with the user's packages fixed at the versions that they resolve to at the bad end.

        They then stay the same along the line. If the bad end cannot be resolved, the nearest candidate that can is
        used. Raise InputError if none can.
        """
        nearest_first = sorted(range(len(line.candidates)), key=lambda position: abs(position - line.bad_end))
        refusals = []
        for position in nearest_first[:_TRIES_TO_HOLD]:
            try:
                # `installed` is the combination without its GPU and its switch, which change no package.
                self._needs = self._resolver.hold(line.candidates[position].installed, self._needs)
            except UnbuildableError as error:
                refusals.append(error)
            else:
                return self._needs
        # These refusals are not about the user's packages, so the search goes on without fixing their versions.
        # A refusal may be that a build's metadata is unreadable, or an obstacle such as a driver that is too old.
        if all(refusal.rule == "metadata" or refusal.rule in OBSTACLES for refusal in refusals):
            return self._needs
        raise InputError(f"{line.candidates[line.bad_end].spec()} cannot be built with these packages: {refusals[0]}")

    def from_ends(self, good: Combination | None, bad: Combination | None) -> Line:
        """Return a line through one end, or through none, along the axis that the options most plainly ask about."""
        if bad:
            origin, hint = bad, self._bad
        elif good:
            origin, hint = good, self._good
        else:
            origin, hint = self._starting_combination(), None
        axis = self._axis_to_search(origin, hint)
        if axis is None:
            # Without torch, only the packages can say which Python will do.
            python = None if origin.torch else self._python_for([origin], pythons.widest([self._pythons(origin)]))
            only_candidate = self._with_python(origin, python)
            return Line(Purpose.BOUNDARY, "torch", (only_candidate,), good=0 if good else None, bad=0)
        return self.along(axis, origin, good, bad)

    def along(
        self, axis: str, origin: Combination, good: Combination | None = None, bad: Combination | None = None
    ) -> Line:
        """Return the line of `origin` moved along one axis. The hints are candidates even outside its limits."""
        good = self._with_value_on(axis, good)
        bad = self._with_value_on(axis, bad)
        hints_by_value = {hint.value(axis) or "": hint for hint in (good, bad) if hint}
        bad_hint_first = [hint for hint in (bad, good) if hint]
        if axis not in AXES and not origin.python:
            # Which releases a package has depends on the Python.
            origin = origin.at("python", self._python_for(bad_hint_first, pythons.widest([self._pythons(origin)])))

        values = self._values(axis, origin, list(hints_by_value))
        template = origin  # What each candidate is, apart from its value on the axis.
        if axis == "torch":
            template = self._loosened(origin)
        candidates = [hints_by_value.get(value) or template.at(axis, value) for value in values]
        good_at = values.index(good.value(axis) or "") if good else None
        bad_at = values.index(bad.value(axis) or "") if bad else None

        python = origin.python
        if axis != "python":
            # Keep Python the same along the line: take the one that most candidates near the boundary are built for.
            widest = pythons.widest([self._pythons(near) for near in _near_the_boundary(candidates, good_at, bad_at)])
            if not python:
                python = self._python_for(bad_hint_first, widest)
            candidates = [self._with_python(candidate, python) for candidate in candidates]

        published = self.catalog.published(axis, origin, self._needs.nvidia) if len(values) > 1 else ()
        # The releases between the candidates that will not be run, so that the answer can name them.
        omitted = omitted_releases(
            values,
            published,
            lambda value: self._with_python(template.at(axis, value), python),
            self._range(axis, list(hints_by_value)),
        )
        return Line(
            Purpose.BOUNDARY,
            axis,
            tuple(candidates),
            good=good_at,
            bad=bad_at,
            fallbacks=self._fallbacks(candidates) if axis == "torch" else (),
            fix=self._fix,
            # How likely a patch release is to bring the bug, relative to a minor release.
            patches=patch_weight(axis, values),
            omitted=omitted,
            yanked=yanked_among(values, published),
        )

    def further(self, searched: Line, origin: Combination, *, fails: bool) -> list[Line]:
        """Return the lines to try when a line had no boundary, chiefly those along the other open axes.

        `origin` is that line's bad end, and `fails` tells whether the line always failed or never did.
        """
        scope = self.scope
        axes = [axis for axis in scope.open_axes() if axis not in {searched.axis, "torch"}]
        # If every release of a package fails, torch may be the cause, unless the user has chosen the torch.
        every_release_failed = fails and searched.axis in scope.package_axes()
        torch_is_free = "torch" not in scope.ranges and not origin.existing
        if every_release_failed and torch_is_free:
            axes.append("torch")
        # If the line always failed, make its bad end the bad hint of each new line. Otherwise a different failure of a
        # newer value could be taken for the bug.
        lines = [self.along(axis, origin, bad=origin if fails else None) for axis in axes]
        if fails:
            dated = self.in_its_day(searched, origin)
            if dated is None:
                return lines
            # If the bad end passes as it was in its day, comparing the two finds the dependency that broke it.
            then_and_now = Line(Purpose.BOUNDARY, "", (dated.candidates[dated.bad_end], origin), good=0, bad=1)
            # A line along torch that the user did not ask for may run every minor release, so it comes last.
            asked = [line for line in lines if line.axis != "torch"]
            return [dated, *asked, then_and_now, *(line for line in lines if line not in asked)]
        if not searched.ordered or len(searched.candidates) == 1:
            return lines

        # The bug may be in older releases of the other source or GPU, so the same axis is searched there too.
        for axis in axes:
            if axis not in UNORDERED:
                continue
            for value in scope.choices(axis):
                if value != origin.value(axis):
                    # The Python is chosen anew, for the builds that are there.
                    lines.append(self.along(searched.axis, origin.at(axis, value).at("python", None)))
        return lines

    def in_its_day(self, searched: Line, origin: Combination) -> Line | None:
        """Return a package's line again, with the dependencies of its releases' time. `origin` is its bad end.

        None if the line is not along a package, or its environments cannot be moved back.
        """
        axis = searched.axis
        dated = moved_back(origin, axis, self.scope, self.catalog, self._pythons)
        if dated is None:
            return None
        good = None
        if searched.good is not None and searched.candidates[searched.good] != origin:
            good = dated.at(axis, searched.candidates[searched.good].value(axis))
        return self.along(axis, dated, good, dated)

    def _across_a_switch(self) -> Line:
        """Return the line of one environment with and without a run-time switch, such as `cudnn-off`, or with two.

        An end that names nothing but a switch takes the other end's environment.
        """
        hints = [hint for hint in (self._good, self._bad) if hint]
        with_an_environment = [hint for hint in hints if dict(hint.spec.values).keys() != {"switch"}]
        if not with_an_environment:
            with_an_environment = hints[:1]  # The options alone give the environment, and either hint has it.
        environments = {hint.combination.at("switch", None) for hint in with_an_environment}
        if len(environments) > 1:
            raise InputError("Ends that name a switch must differ in nothing else. --switch sets one for both.")
        environment = self._with_python(environments.pop(), None)
        good = environment.at("switch", self._good.combination.switch if self._good else None)
        bad = environment.at("switch", self._bad.combination.switch if self._bad else None)
        if good == bad:
            raise InputError(f"--good and --bad are the same combination, {bad.spec()}.")
        return Line(Purpose.BOUNDARY, "switch", (good, bad), good=0, bad=1)

    def _hint(self, spec: Spec, other: Spec | None) -> _Hint:
        """Complete a SPEC. What it leaves out comes from the options, and its torch from the `other` hint.

        The versions that a file states are not looked up here: the resolver says why, if one cannot be had.
        """
        values = dict(self._defaults)
        if other and "torch" in dict(other.values) and not self.scope.is_fixed("torch"):
            values["torch"] = dict(other.values)["torch"]
        values.update(spec.values)
        if spec.from_file and "torch" not in dict(spec.values) and not self.scope.is_fixed("torch"):
            raise InputError("A file given as an end names no torch. Add its line, or pass --torch.")
        return _Hint(exact(self.catalog, values, self._needs.nvidia, stated=spec.from_file), spec)

    def _take_fixed_torch_as_the_other_end(self) -> None:
        """If `--torch` names one release and the only hint names another, use `--torch` as the missing hint."""
        hints = [hint for hint in (self._good, self._bad) if hint]
        if len(hints) != 1 or not self.scope.is_fixed("torch"):
            return
        other = self._hint(Spec((("torch", self.scope.ranges["torch"]),)), None)
        if other.combination.torch == hints[0].combination.torch:
            return
        if self._good:
            self._bad = other
        else:
            self._good = other

    def _starting_combination(self) -> Combination:
        """Return the combination that a search moves away from: a hint, or else the newest that the options allow."""
        hint = self._bad or self._good
        if hint:
            return hint.combination
        return exact(self.catalog, self._defaults, self._needs.nvidia)

    def _axis_to_search(self, origin: Combination, hint: _Hint | None) -> str | None:
        """Choose the axis of a line through at most one hint. Return None if no axis can move."""
        scope = self.scope
        named = []  # The axes that the hint gives a value. MODIFIERS, such as `date`, are no axes.
        if hint:
            named = [axis for axis, _ in hint.spec.values if axis not in MODIFIERS]
        other_open_axes = [axis for axis in scope.open_axes() if axis != "torch"]
        only_packages_open = bool(other_open_axes) and other_open_axes == scope.package_axes()
        if not named and "torch" not in scope.ranges and only_packages_open:
            return other_open_axes[0]

        torch_can_move = scope.is_open("torch") and not origin.existing
        if torch_can_move and (not named or "torch" in named):
            return "torch"
        # A file names every package, so only a typed hint says which axis the user has in mind.
        if hint and not hint.spec.from_file:
            for axis in named:
                if axis not in {"torch", *UNORDERED}:
                    return axis
        if other_open_axes:
            return other_open_axes[0]
        if torch_can_move:
            return "torch"
        return None

    def _select(self, axis: str, text: str, base: Combination) -> tuple[str, ...]:
        """Return the values of an axis that the range `text` names, oldest first."""
        return self.catalog.select(axis, text, base, base.source, self._needs.nvidia)

    def _with_value_on(self, axis: str, end: Combination | None) -> Combination | None:
        """Give an end an explicit value on this axis: what it resolves to, such as the cuDNN that its torch ships with.

        Return None if there is no end, or if it has no such package.
        """
        if end is None or end.value(axis):
            return end
        lock = self._resolver.lock(end, self._needs)
        if axis in ("python", *NVIDIA_AXES):
            shipped = getattr(lock, axis)
        else:
            shipped = lock.version(axis)
        if not shipped:
            return None
        return end.at(axis, shipped)

    def _range(self, axis: str, hinted: list[str]) -> str:
        """Return the range that limits an axis, on which the hints have the values `hinted`.

        Between two hints, an option that gives the axis a single value does not limit it.
        """
        if len(hinted) == 2 and not self.scope.is_open(axis):
            return ALL
        return self.scope.ranges.get(axis, ALL)

    def _values(self, axis: str, origin: Combination, hinted: list[str]) -> list[str]:
        """Return the values of a line along this axis, oldest first: those in its range, and the hints' own."""
        if axis in UNORDERED:
            return list(dict.fromkeys([*self.scope.choices(axis), *hinted]))
        text = self._range(axis, hinted)
        if len(hinted) == 2 and text == ALL and _are_finer_than_all(axis, hinted[0], hinted[1]):
            return list(self.catalog.between(axis, hinted[0], hinted[1], origin))

        selected = self._select(axis, text, origin)
        values = [value for value in selected if not any(_same_candidate(axis, value, hint) for hint in hinted)]
        if axis == "python" and not origin.existing:
            values = [value for value in values if minor(value) in map(minor, self._allowed_pythons(origin))]
        if not values and not hinted:
            raise InputError(f"torch {origin.torch} has no build for any Python in {text}.")
        return sorted({*values, *hinted}, key=order)

    def _loosened(self, origin: Combination) -> Combination:
        """Return `origin` without what belongs to its own torch, so that other releases of torch can take its place.

        That is its Python, and if it comes from a file, the pins of all that its torch brought along.
        """
        loose = origin
        if not self._python_is_fixed():
            loose = origin.at("python", None)
        hints = [hint for hint in (self._bad, self._good) if hint and hint.combination.torch == origin.torch]
        if not hints or not hints[0].spec.from_file:
            return loose
        try:
            torch_alone = self._resolver.lock(Combination(origin.torch, origin.source), EnvironmentNeeds())
        except UnbuildableError:
            brought_along = set()
        else:
            brought_along = {package.name for package in torch_alone.packages}
        for axis in NVIDIA_AXES:
            if axis not in self.scope.ranges:
                loose = loose.at(axis, None)
        # COMPANIONS, such as torchvision and numpy, fit only some releases of torch, so they must be free to move.
        # A package that an option names keeps its pin.
        return without_pins(loose, (brought_along | set(COMPANIONS)) - self.scope.ranges.keys())

    def _python_is_fixed(self) -> bool:
        """Whether the user named one Python, in an option or a hint."""
        return self.scope.typed("python") and not self.scope.is_open("python")

    def _pythons(self, combination: Combination) -> tuple[str, ...]:
        """Return the Pythons to choose among for a combination: for Dynamo, those that its release can compile on."""
        allowed = self._allowed_pythons(combination)
        if self.scope.uses_dynamo and not self._python_is_fixed():
            return fit_for_dynamo(combination.torch, allowed)
        return allowed

    def _allowed_pythons(self, combination: Combination) -> tuple[str, ...]:
        """Return the Pythons that a combination's torch has builds for, keeping to the user's limits where possible."""
        built = pythons_of(self.catalog, combination, self._needs.nvidia)
        limits = self.scope.ranges.get("python")
        in_range = built
        if limits:
            in_range = self.catalog.select("python", limits, None, combination.source, nvidia=False)
        allowed = [python for python in in_range if allows_python(self.scope.requires_python, python)]
        if usable := tuple(python for python in allowed if minor(python) in built):
            return usable
        if limits:
            # A Python that the user asked for is kept, so that the resolver refuses it with the reason.
            return tuple(allowed[-1:])
        return built

    def _python_for(self, hints: Sequence[Combination], preferred: str | None) -> str | None:
        """Return the Python nearest to `preferred` on which the hints' packages install. The first hint counts most.

        It is `preferred` itself, even None, if no other Python does better. A dated hint without torch
        prefers the Python of their time.
        """
        hints = [hint for hint in hints if not hint.existing and not hint.python]
        has_packages = self._needs.requirements or self._needs.checkout or any(hint.packages for hint in hints)
        if not hints or not has_packages:
            return preferred
        if preferred:
            in_its_time = python_of_its_time(hints[0], preferred, self.catalog)
            if in_its_time != preferred:
                preferred = pythons.nearest(in_its_time, self._pythons(hints[0]))
        best = preferred
        best_resolving = [False] * len(hints)
        others = pythons.by_distance(preferred, self._pythons(hints[0]))
        for python in dict.fromkeys([preferred, *others[:_PYTHONS_TO_TRY]]):
            resolving = [self._resolves(self._with_python(hint, python)) for hint in hints]
            # Lists compare item by item, which is what makes the first hint count most.
            if resolving > best_resolving:
                best = python
                best_resolving = resolving
            if all(resolving):
                break
        return best

    def _resolves(self, combination: Combination) -> bool:
        """Whether a combination can be locked, or fails only for a reason that no other Python would lift.

        Such a reason is one of the OBSTACLES, for example a driver that is too old.
        """
        try:
            self._resolver.lock(combination.installed, self._needs)
        except UnbuildableError as error:
            return error.rule in OBSTACLES
        return True

    def _with_python(self, combination: Combination, python: str | None) -> Combination:
        """Give a combination that has no Python this one, or the nearest that its torch is built for."""
        if combination.python or combination.existing:
            return combination
        supported = self._pythons(combination)
        return combination.at("python", pythons.nearest(python or pythons.widest([supported]), supported))

    def _fallbacks(self, candidates: Sequence[Combination]) -> tuple[tuple[int, Combination], ...]:
        """Return what to try, by position, where a torch is untestable: an older Python, and packages of its date."""
        # A `dated` combination takes the user's packages as of its torch's release date, so it needs some to exist.
        dated = bool(self._needs.requirements or self._needs.checkout)
        fallbacks = []
        for position, candidate in enumerate(candidates):
            python = candidate.python
            if not self._python_is_fixed():
                python = pythons.older(python, self._pythons(candidate))
            fallback = replace(candidate, python=python, dated=dated)
            if fallback != candidate:
                fallbacks.append((position, fallback))
        return tuple(fallbacks)


def _default_values(scope: Scope) -> dict[str, str]:
    """Return what the options give each axis that a hint leaves out. An open Python is chosen later, for the line."""
    defaults = {axis: text for axis, text in scope.ranges.items() if text != ALL}
    for axis in UNORDERED:
        if choices := scope.choices(axis):
            defaults[axis] = choices[0]
    if scope.is_open("python"):
        defaults.pop("python", None)
    if scope.dated:
        defaults["dated"] = "yes"
    return defaults


def _are_finer_than_all(axis: str, first: str, second: str) -> bool:
    """Whether the values between two hints are ones that the range `all` does not list.

    Those are torch's nightlies and builds such as `2.5.0+cu118`, and the patch releases of one minor of Python.
    """
    if axis == "torch":
        return any("+" in value or ".dev" in value for value in (first, second))
    if axis == "python":
        name_patches = all(len(numbers(value)) > 2 for value in (first, second))
        return name_patches and minor(first) == minor(second)
    return False


def _near_the_boundary(candidates: Sequence[Combination], good: int | None, bad: int | None) -> Sequence[Combination]:
    """Return the candidates among which the boundary is expected, given the positions of the hints."""
    if good is not None and bad is not None:
        return candidates[min(good, bad) : max(good, bad) + 1]
    if bad is not None:
        return candidates[max(0, bad - _RELEASES_BEFORE_A_BAD_END) : bad + 1]
    if good:  # A hint at position 0 narrows nothing, and so counts as none.
        return candidates[good:]
    if len(candidates) < _LONG_LINE:
        return candidates
    return candidates[-1:]


def _same_candidate(axis: str, value: str, hint: str) -> bool:
    """Whether a hint takes the place of one of an axis's values.

    CUDA and Python have one value for each minor, so `12.4` stands for a hint at 12.4.127. On any other axis, 1.1 and
    1.1.1 are two releases, and only another spelling, such as 1.1.0, is the same one.
    """
    if axis in ("cuda", "python"):
        return value in (hint, minor(hint))
    return parsed(value) is not None and parsed(value) == parsed(hint)
