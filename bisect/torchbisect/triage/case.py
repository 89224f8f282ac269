"""A bug report together with what torch's published wheels prove about it.

A setup holds the facts that the report gives about one environment, each with its line. A fact is certain if the report
states it plainly, and probable if it was read from looser wording.

The fingerprint compares the traceback's lines of torch with each release's source. Its `releases` are those that match,
`checked` are all that were compared, and `unchecked` are those that could not be read.

Two versions `agree` if they can be the same, as 2.3 and 2.3.1 can.
"""

import re
from dataclasses import dataclass, replace

from msgspec import structs

from torchbisect.pytorch.builds import pypi_build
from torchbisect.pytorch.gpus import capability_of
from torchbisect.readers.report.statements import BugReport, Field, Form, ReportSide, ReportStatement, Setup
from torchbisect.readers.report.values import agree
from torchbisect.triage.fingerprint import Fingerprint
from torchbisect.triage.missing import Missing

_NVIDIA_ERROR = re.compile(
    r"cuda|cudnn|cublas|cufft|cusolver|cusparse|nccl|gpu|kernel image|find an engine", re.IGNORECASE
)
# The words of a failed import, of the dynamic loader, of pip, and of a compiler.
_LOADING_ERROR = re.compile(
    r"ImportError|ModuleNotFound|undefined symbol|shared object|shared librar|\.dll\b|\.so\b|DLL load|satisfies the req"
    r"|No matching distribution|fatal error|nvcc fatal"
)
_PRERELEASE_MARKS = ("a", "b", "rc", "dev")
_BUILD = (Field.TORCH, Field.SOURCE, Field.CUDA, Field.CUDNN, Field.PYTHON)
"""The fields that say which build of torch an environment has."""


def is_development_build(torch: str) -> bool:
    """Tell whether a version is a source build's (`2.1.0a0`) or a nightly's (`2.1.0.dev20230601`)."""
    return "a" in torch or "dev" in torch


@dataclass(frozen=True)
class Case:
    """Everything that the checks and the reply work from."""

    report: BugReport
    fingerprint: Fingerprint
    """The releases that the report's traceback fits."""
    missing: Missing | None = None
    """The releases that have the name or symbol which the report's error says is missing."""

    @property
    def probable(self) -> "Case":
        """A copy of this case in which the probable values count as certain."""
        report = structs.replace(
            self.report,
            failing=Setup(self.report.failing.facts + self.report.probable.facts),
            working=Setup(self.report.working.facts + self.report.probably_working.facts),
            probable=Setup(),
            probably_working=Setup(),
        )
        return replace(self, report=report)

    def with_guess_corrected(self) -> "Case":
        """Return this case with another probable torch, if the traceback shows which of the named releases failed.

        What the reporter says to work or to fail is no guess, and stands.
        """
        report = self.report
        guess = report.probable.fact(Field.TORCH)
        if not guess or not self._rules_out(guess.value):
            return self
        named = [release for release in report.releases if release.package == "torch" and release.in_prose]
        if any(release.side is ReportSide.FAILS and agree(release.version, guess.value) for release in named):
            return self
        working = [release.version for release in named if release.side is ReportSide.WORKS]
        working += [fact.value for fact in self.probable.report.working.all(Field.TORCH)]
        for release in named:
            fits = any(agree(release.version, fit) for fit in self.fingerprint.releases)
            if fits and not any(agree(release.version, version) for version in working):
                # What stands beside the wrong guess describes that other environment.
                facts = [fact for fact in report.probable.facts if fact.line != guess.line or fact.field not in _BUILD]
                facts.append(ReportStatement(Field.TORCH, release.version, release.line, Form.PROSE))
                return replace(self, report=structs.replace(report, probable=Setup(tuple(facts))))
        return self

    @property
    def setup(self) -> Setup:
        """The facts about the environment in which the reported failure happens."""
        return self.report.failing

    @property
    def is_misnamed(self) -> bool:
        """Whether the traceback rules out the torch that the report names."""
        stated = self.setup.value(Field.TORCH)
        # Where two environments are compared, the traceback is from the other release that the reporter names.
        return bool(stated and self._rules_out(stated) and not self.compares_environments)

    def _rules_out(self, stated: str) -> bool:
        """Tell whether the traceback was compared with this version of torch, and fits only others."""
        fingerprint = self.fingerprint
        if not fingerprint.releases:
            return False
        if any(agree(stated, release) for release in fingerprint.releases + fingerprint.unchecked):
            return False
        # A nightly or a source build lies between releases, so it may share a neighbour's files. So may a release
        # candidate, which is why this test is wider than `is_development_build`.
        if any(mark in stated for mark in _PRERELEASE_MARKS):
            return False
        # A Jetson's torch is not PyPI's, and may be a build from between releases that is called by the later one.
        if self.setup.value(Field.ACCELERATOR) == "jetson":
            return False
        return any(agree(stated, release) for release in fingerprint.checked)

    @property
    def compares_environments(self) -> bool:
        """Whether the reporter's own words name two releases of torch, and the traceback fits one of them."""
        named = [release.version for release in self.report.releases if release.package == "torch" and release.in_prose]
        stated = self.setup.fact(Field.TORCH)
        if stated and stated.form > Form.LABELLED:  # A tool printed it.
            return False
        fitting = [version for version in named if any(agree(version, fit) for fit in self.fingerprint.releases)]
        return 0 < len(fitting) < len(named)

    @property
    def believes_traceback(self) -> bool:
        """Whether the traceback is better evidence of the release than what the report says.

        It is if the report names no torch, or one that the traceback rules out. The exception is a version that the
        running program printed (`Form.LOADED`): a typed or listed version may not be what ran, but that one did run.
        """
        if not self.fingerprint.releases:
            return False
        stated = self.setup.fact(Field.TORCH)
        if stated is None:
            return True
        return self.is_misnamed and stated.form is not Form.LOADED

    @property
    def torches(self) -> tuple[str, ...]:
        """The releases that may have run, oldest first."""
        stated = self.setup.value(Field.TORCH)
        fitting = self.fingerprint.releases
        if self.believes_traceback or not stated:
            return fitting
        # The traceback can narrow a stated `2.3` to `2.3.1`.
        more_exact = tuple(release for release in fitting if agree(stated, release) and len(release) > len(stated))
        return more_exact or (stated,)

    def build_fact(self, field: Field) -> ReportStatement | None:
        """Return what the report says about torch's build, unless it describes a torch that did not run."""
        if self.is_misnamed and self.believes_traceback:
            return None
        return self.setup.fact(field)

    @property
    def newest_cuda(self) -> str | None:
        """The CUDA of the build, or else the newest that any official build of these releases has."""
        stated = self.build_fact(Field.CUDA)
        if stated:
            return stated.value
        if not self.torches or not self.is_official:
            return None
        build = pypi_build(self.torches[-1])
        if not build or not build.variants:
            return None
        return build.variants[-1]  # The CUDA versions of the release's builds, oldest first.

    @property
    def is_official(self) -> bool:
        """Whether the reporter's torch may be one of PyTorch's own CUDA builds, which bisect has data on."""
        installer = self.build_fact(Field.SOURCE)
        if installer and installer.value == "source":
            return False
        if any(is_development_build(torch) for torch in self.torches):
            return False
        # This fact is set only for other builds than the usual CUDA ones: rocm, mps, xpu, jetson or cpu.
        return not self.setup.fact(Field.ACCELERATOR)

    @property
    def capabilities(self) -> dict[str, ReportStatement]:
        """Each compute capability in the machine, with the first card that has it."""
        cards = {}
        # Backwards, so that an earlier card overwrites a later one of the same capability.
        for gpu in reversed(self.setup.all(Field.GPU)):
            capability = capability_of(gpu.value)
            if capability:
                cards[capability] = gpu
        return cards

    @property
    def fails_to_load(self) -> bool:
        """Whether an import or an install fails, which takes no script to show."""
        error = self.setup.error
        return bool(error and _LOADING_ERROR.search(error.line.text))

    @property
    def is_about_nvidia(self) -> bool:
        """Whether the error comes from an NVIDIA GPU or its libraries. ROCm's errors say `cuda` too."""
        error = self.setup.error
        if not error or not _NVIDIA_ERROR.search(error.line.text):
            return False
        # A report that names no other accelerator is taken to be about NVIDIA's, and a Jetson is NVIDIA's too.
        return self.setup.value(Field.ACCELERATOR) in (None, "jetson")
