"""Chooses the instruments by the evidence, and runs each as a trial."""

import re
from contextlib import suppress

import msgspec

from torchbisect.evidence.evidence import Claim
from torchbisect.evidence.failures.signature import CRASH, HANG, OUT_OF_MEMORY, Signature, signature_of
from torchbisect.evidence.statistics.rates import passes_to_rule_out
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.evidence.summary import Summary
from torchbisect.execution.search import Costs, Work
from torchbisect.facts.failures import CUDA_FAULTS, Nature, nature_of
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.instruments import readers
from torchbisect.investigation.instruments.clues import Clues
from torchbisect.investigation.instruments.compiler import CompilerSearch
from torchbisect.investigation.instruments.payloads import Payloads
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.reducing import UnsettledError
from torchbisect.investigation.stage import Findings, Part, Stage, Tools
from torchbisect.investigation.steering import quickest_trial
from torchbisect.model.combination import Combination
from torchbisect.model.errors import BisectError
from torchbisect.model.outcome import Outcome
from torchbisect.model.readings import Reading, SanitizerPackage, TorchCall
from torchbisect.model.trial import Observation, Variant
from torchbisect.model.versions import minor, numbers
from torchbisect.probe.instruments import attempts, snippets
from torchbisect.pytorch import switches

_NOT_A_CALLS_FAULT = {Nature.MISSING_API, Nature.NO_GPU, Nature.OLD_DRIVER, Nature.NO_KERNELS}
_NOT_FINITE_ERROR = f"AssertionError: {snippets.NOT_FINITE}"
_LIBRARY_STATUS = re.compile(r"_STATUS_|[Uu]nable to find (an engine|a valid cuDNN)")
_KERNEL_LIBRARIES = {"triton", "cupy", "numba", "pycuda", "warp"}
"""With these a scenario launches kernels of its own."""
_MOST_WATCHED_RUNS = 12
_SANITIZER_PACKAGE = "nvidia-cuda-sanitizer-api"
_OLDEST_SANITIZER = "13.0"
"""The wheels for CUDA 12 hold no program that can be run."""


class Instruments(Stage):
    """Looks inside a failure that no environment avoids. Its finding is `clues`, from which `Fault` concludes."""

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self.clues = Clues()
        self.failing = _combination_to_explain(findings)
        """Where the instruments run. None if they have nothing to say about this failure."""
        self._claim = Claim()
        self._unlogged: list[Reading] = []
        self._needs_sanitizer_package = False
        if self.failing is not None:
            self._payloads = Payloads(findings.samples.scenario, findings.files)
            try:
                self._investigate(self.failing)
            except UnsettledError as error:
                self._claim = error.claim

    @property
    def has_explained(self) -> bool:
        """Whether the clues leave nothing for a search over recorded operators to add."""
        clues = self.clues
        return bool(clues.snippet or clues.compiler) or clues.clears_the_libraries

    def lacking(self, costs: Costs) -> Work:
        # A reading is logged before the next trial, so that a spent budget does not lose it.
        return Work([] if self._unlogged else self._claim.lacking, "looking inside the failure")

    def plan(self, tools: Tools) -> Reading | SanitizerPackage | None:
        if self._unlogged:
            return self._unlogged[0]
        if self._needs_sanitizer_package and self.failing is not None:
            return SanitizerPackage(self.failing, self._with_sanitizer_package(self.failing, tools))
        return None

    def part(self) -> Part:
        return Part(notes=self.clues.notes)

    @property
    def _bug(self) -> Signature | None:
        return self.findings.evidence.bug.signature

    def _investigate(self, failing: Combination) -> None:
        """Run each instrument only if those before it left a doubt. This is replayed after every trial."""
        clues = self.clues
        samples = self.findings.samples
        if samples.scenario.compiles and switches.applies("compile-eager", samples.locks[failing].torch):
            CompilerSearch(self.findings.evidence, failing, self._payloads, self._reading_of).run(clues)
            if clues.compiler:
                return

        watching_shows_it = self._watch(failing, wrapping=False)
        # A watched run synchronises after each call, so a race is hidden in it.
        if samples.used_gpu and (not watching_shows_it or self._is_cured_by_serializing(failing)):
            clues.race = self._reading_of(Variant(failing, (), self._payloads.stream_sanitizer())).race
            if clues.race:
                return
        if not watching_shows_it:
            self._watch(failing, wrapping=True)

        # An overwritten input makes its call a victim, whose snippet would only mislead.
        inputs_are_doubtful = clues.input_was_overwritten and samples.used_gpu
        if inputs_are_doubtful:
            self._check_memory_accesses(failing)
        if clues.suspect and not clues.invalid_access and not clues.memory_is_full:
            self._make_snippet(failing, clues.suspect)
        if samples.used_gpu and not inputs_are_doubtful and self._may_be_a_stray_access(failing):
            self._check_memory_accesses(failing)

    def _watch(self, failing: Combination, *, wrapping: bool) -> bool:
        """Watch the scenario until a run shows the bug, and say whether one did."""
        bug = self._bug
        payload = self._payloads.watching(
            may_crash=bug is not None and bug.kind == CRASH,
            wrapping=wrapping,
            with_cudnn_log=bug is not None and bool(readers.FROM_CUDNN.search(bug.message)),
        )
        variant = Variant(failing, (), payload)
        runs = self._runs_of(variant)
        for observation, summary in runs:
            if self._shows_the_bug(summary):
                watched = self._reading(observation).watched
                if watched is not None:
                    self.clues.failure = watched.failure
                    self.clues.not_finite = watched.not_finite
                    self.clues.cudnn_says = watched.cudnn_says
                return True
        if len(runs) < self._runs_to_see_the_bug(failing):
            raise UnsettledError(Claim([quickest_trial(self.findings.evidence, variant)]))
        return False

    def _shows_the_bug(self, summary: Summary) -> bool:
        if self.findings.evidence.bug.verdict(summary) is Verdict.BAD:
            return True
        # A library's status is often only the late echo of a kernel's fault, which blocking launches bring out.
        bug = self._bug
        is_echo = bug is not None and bool(_LIBRARY_STATUS.search(bug.message))
        return is_echo and summary.signature is not None and summary.signature.nature in CUDA_FAULTS

    def _runs_to_see_the_bug(self, failing: Combination) -> int:
        counts = self.findings.evidence.tally(Variant(failing)).every
        return min(passes_to_rule_out(counts.bad / counts.judged, 0.99), _MOST_WATCHED_RUNS)

    def _is_cured_by(self, failing: Combination, switch: str) -> bool:
        """Whether a switch has passed. `Workarounds` tries them later, and this stage is then read again."""
        return self.findings.evidence.tally(Variant(failing, (switch,))).verdict is Verdict.GOOD

    def _is_cured_by_serializing(self, failing: Combination) -> bool:
        is_unexplained = not self.clues.failure or self.clues.input_was_overwritten or self.clues.not_finite is not None
        cures = ("launch-blocking", "caching-allocator-off")
        return is_unexplained and any(self._is_cured_by(failing, switch) for switch in cures)

    def _make_snippet(self, failing: Combination, call: TorchCall) -> None:
        """Shrink the call, and keep its snippet if that fails by itself in a fresh process."""
        clues = self.clues
        if not snippets.can_be_written(msgspec.to_builtins(call)):
            return
        error = clues.failure.error if clues.failure and not call.makes else _NOT_FINITE_ERROR
        shrunk = self._reading_of(Variant(failing, (), self._payloads.shrinking(call, error))).shrunk
        if shrunk is None or shrunk.call is None or len(shrunk.call.inputs) != len(call.inputs):
            return
        smallest = msgspec.to_builtins(shrunk.call)
        if not snippets.can_be_written(smallest):
            return
        clues.shrunk = shrunk
        source = snippets.write(smallest)
        payload = self._payloads.snippet(source)
        variant = Variant(failing, (), payload)
        fresh_runs = [observation for observation, _ in self._runs_of(variant) if not observation.parent]
        if not fresh_runs:
            raise UnsettledError(Claim([self.findings.evidence.fresh(variant)]))
        if fails_with(fresh_runs[0].outcome, error):
            clues.snippet = source
            clues.snippet_payload = payload

    def _may_be_a_stray_access(self, failing: Combination) -> bool:
        clues = self.clues
        if clues.memory_is_full or (clues.snippet and not clues.input_was_overwritten):
            return False
        if self._bug is not None and self._bug.nature in CUDA_FAULTS:
            return True
        has_own_kernels = bool(_KERNEL_LIBRARIES.intersection(self.findings.samples.scenario.imports))
        return has_own_kernels or self._is_cured_by(failing, "caching-allocator-off")

    def _check_memory_accesses(self, failing: Combination) -> None:
        """Run compute-sanitizer: the machine's own, or else that of NVIDIA's package."""
        payload = self._payloads.compute_sanitizer()
        reading = self._reading_of(Variant(failing, (), payload))
        if reading.tool_is_missing:
            planned = [plan for plan in self.findings.plans(SanitizerPackage) if plan.failing == failing]
            if not planned:
                self._needs_sanitizer_package = True
                raise UnsettledError(Claim())
            with_package = planned[0].with_package
            if with_package is not None and with_package not in self.findings.samples.unbuildable:
                reading = self._reading_of(Variant(with_package, (), payload))
        if reading.tool_is_missing:
            self.clues.notes.append("No stray write was looked for: put the CUDA toolkit's compute-sanitizer on PATH.")
        self.clues.invalid_access = reading.invalid_access

    def _with_sanitizer_package(self, failing: Combination, tools: Tools) -> Combination | None:
        """Add the sanitizer of the environment's own CUDA release, since a newer one may need a newer driver."""
        cuda = self.findings.samples.locks[failing].cuda or _OLDEST_SANITIZER
        wanted = max(cuda, _OLDEST_SANITIZER, key=numbers)
        releases: tuple[str, ...] = ()
        # An index that is out of reach must not cost the answer.
        with suppress(BisectError):
            releases = tools.planner.catalog.select(_SANITIZER_PACKAGE, "all", failing, failing.source, False)
        fitting = [release for release in releases if minor(release) == minor(wanted)]
        return failing.at(_SANITIZER_PACKAGE, fitting[-1]) if fitting else None

    def _runs_of(self, variant: Variant) -> list[tuple[Observation, Summary]]:
        """Return the trials of a variant that can still be read: their reading is logged, or their files are there."""
        sample = self.findings.samples.of(variant)
        logged = {reading.observation for reading in self.findings.plans(Reading)}
        return [
            (observation, summary)
            for observation, summary in (sample.observations if sample else ())
            if observation.id in logged or all(self.findings.files.path(content) for _, content in observation.written)
        ]

    def _reading_of(self, variant: Variant) -> Reading:
        """Return the reading of an instrument that needs only one run."""
        runs = self._runs_of(variant)
        if not runs:
            raise UnsettledError(Claim([quickest_trial(self.findings.evidence, variant)]))
        first, _ = runs[0]
        return self._reading(first)

    def _reading(self, observation: Observation) -> Reading:
        for reading in self.findings.plans(Reading):
            if reading.observation == observation.id:
                return reading
        texts = {
            name: (self.findings.files.read(content) or b"").decode(errors="replace")
            for name, content in observation.written
        }
        scenario = self.findings.samples.scenario
        reading = readers.read(observation, texts, (scenario.script or "", *scenario.files))
        self._unlogged.append(reading)
        return reading


def _combination_to_explain(findings: Findings) -> Combination | None:
    """Return the bad end, if nothing passes and its failure can lie in a call into torch."""
    main = findings[Boundary].main
    failing = main.bad_end
    if main.status is not Status.ALWAYS_FAILS or failing is None or not failing.torch:
        return None
    bug = findings.evidence.bug
    if not findings.question.explains or bug.in_import or bug.reference is not None:
        return None
    if bug.signature and (bug.signature.kind in {HANG, OUT_OF_MEMORY} or bug.signature.nature in _NOT_A_CALLS_FAULT):
        return None
    loaded_torch = any(observation.attestation.torch for observation, _ in findings.samples.seen(failing))
    return failing if loaded_torch else None


def fails_with(outcome: Outcome, error: str) -> bool:
    """Tell whether a snippet's run ended with an error, given as `Class: message`, whatever sizes that names."""
    signature = signature_of(outcome)
    if signature is None:
        return False
    if error == attempts.CRASHED:
        return signature.kind == CRASH
    if {signature.nature, nature_of(error)[0]} == {Nature.ASYNCHRONOUS}:
        return True
    message = attempts.without_numbers(error.partition(": ")[2])
    return message in attempts.without_numbers(f"{outcome.traceback}\n{outcome.message}")
