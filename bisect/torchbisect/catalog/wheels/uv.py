"""Resolves requirements to wheels with uv. It never builds a source distribution, so no package's code runs."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct
from uv import find_uv_bin

from torchbisect.catalog.http.addresses import login_of, redact
from torchbisect.catalog.wheels.index import WheelIndex
from torchbisect.catalog.wheels.wheel import LATEST_PATCH, Wheel, best_wheel
from torchbisect.model.errors import MachineryError, UnbuildableError
from torchbisect.model.logins import without_login
from torchbisect.model.target import GLIBC, MACHINE
from torchbisect.model.versions import parsed
from torchbisect.programs.children import run_child, scratch
from torchbisect.pytorch.sources import SOURCES

_OUTPUT_FILE = "requirements.txt"
_PIN = re.compile(r"([\w.-]+)==([^\s;]+)")  # `numpy==2.1.0`, up to a marker
_MAX_REASON_LENGTH = 600
_PAGES_AT_ONCE = 8
_RESOLUTIONS_BEFORE_CACHING = 8
_CACHE_FOR_A_MINUTE = 'cache-control = { api = "max-age=60", files = "max-age=60" }'
"""Set once a command has resolved often. Where a mirror sends no cache headers, uv would read every page anew."""

# What uv prints when it fails.
_NO_SOLUTION = "No solution found"
_INDEX_NOT_SEEN = re.compile(r"network was disabled|not found in the cache|could not be queried|40[13] (Unauth|Forbid)")
_INDEX_HINT = re.compile(r"An index URL .*? could not be queried[^.]*")
_NO_SUCH_PROJECT = re.compile(r"was not found in the (package registry|provided package)")
_NEEDS_BUILDING = re.compile(r"[Bb]uilding (from )?source (distributions )?(for .* )?(is|are) disabled")
_GARBLED_WHEEL = re.compile(r"`(\S+)` has an invalid package format: Failed to read from zip")
# The tree that uv draws around an error's causes, and the labels in it.
_DECORATION = re.compile(r"[×╰├─▶│]|\b(error|cause|Caused by):")  # noqa: RUF001
# Our made-up patch release, as in `Python>=3.11.99`. It would only puzzle the user.
_PYTHON_WITH_PATCH = re.compile(rf"(=3\.\d+)\.{LATEST_PATCH}\b")


class WheelRequest(Struct, frozen=True):
    """What uv is to resolve. Requirements, constraints and overrides are in the syntax of PEP 508."""

    python: str
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    """Limits on packages, which do not bring them in."""
    overrides: tuple[str, ...] = ()
    """Requirements that replace whatever any package asks of that project."""
    excluded: tuple[str, ...] = ()
    """Projects that are left out, whoever needs them."""
    preferred: tuple[tuple[str, str], ...] = ()
    """Versions that stay unless something needs another."""
    cutoff: datetime | None = None
    """Files that were uploaded later are not seen."""
    own_cutoffs: tuple[tuple[str, datetime | None], ...] = ()
    """Pairs of a package's name and the cutoff that replaces `cutoff` for it. None means no cutoff."""
    own_index: str | None = None
    """Which of PyTorch's indexes torch comes from, and with it torchvision, torchaudio and triton."""


def resolve(index: WheelIndex, request: WheelRequest) -> tuple[Wheel, ...]:
    """Resolve a request to one wheel for each package. Raise UnbuildableError if it has no solution.

    uv chooses only the versions, and the files are then picked from the index's pages. If uv were asked for the files,
    it would download every one that is listed without a hash.
    """

    def wheels_or_error() -> tuple[Wheel, ...] | UnbuildableError:
        try:
            pins = _resolve_versions(index, request)
            with ThreadPoolExecutor(_PAGES_AT_ONCE) as pool:
                return tuple(pool.map(lambda pin: _choose_wheel(index, request, *pin), pins))
        except UnbuildableError as error:
            return error

    # Combinations that differ only in CUDA or cuDNN, which are swapped in afterwards, make the same request. So a
    # failure is cached as well as a solution.
    outcome = index.memo.once((index.key(), request), wheels_or_error)
    if isinstance(outcome, UnbuildableError):
        raise UnbuildableError(str(outcome), outcome.rule)
    return outcome


def _resolve_versions(index: WheelIndex, request: WheelRequest) -> list[tuple[str, str]]:
    """Run `uv pip compile`, and return the name and version of each package that it chose."""
    with scratch() as folder:
        arguments = _write_request(request, folder)
        _run_uv(index, arguments, _pytorch_pages(index, request.own_index), folder)
        lines = (folder / _OUTPUT_FILE).read_text("utf-8").splitlines()
    # The other lines are comments and options.
    return [_parse_pin(line) for line in lines if line[:1].isalnum()]


def _write_request(request: WheelRequest, folder: Path) -> list[str]:
    """Write uv's input files into the folder, and return the arguments that resolve the request from there."""
    _write_lines(folder / "requirements.in", request.requirements)
    # uv prefers the versions that it finds in its output file.
    preferred_pins = [f"{name}=={version}" for name, version in request.preferred if parsed(version)]
    _write_lines(folder / _OUTPUT_FILE, preferred_pins)

    arguments = ["pip", "compile", "requirements.in", "--no-build", "--no-sources"]
    arguments += ["--python", sys.executable, "--python-version", f"{request.python}.{LATEST_PATCH}"]
    arguments += ["--python-platform", f"{MACHINE}-manylinux_2_{GLIBC}"]
    arguments += ["--output-file", _OUTPUT_FILE, "--no-header", "--no-annotate"]
    # uv ignores that dataclasses 0.7 and 0.8 are only for Python 3.6. torch 1.7.0 needs the package on every Python.
    constraints = (*request.constraints, "dataclasses<0.7")
    lines_by_option = {"constraints": constraints, "overrides": request.overrides, "excludes": request.excluded}
    for option, lines in lines_by_option.items():
        if lines:
            _write_lines(folder / f"{option}.txt", lines)
            arguments.append(f"--{option}={option}.txt")
    if request.cutoff:
        arguments.append(f"--exclude-newer={_format_cutoff(request.cutoff)}")
    for name, cutoff in request.own_cutoffs:
        arguments.append(f"--exclude-newer-package={name}={_format_cutoff(cutoff)}")
    return arguments


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _format_cutoff(cutoff: datetime | None) -> str:
    """Spell a cutoff as uv takes it, where `false` means none."""
    if cutoff:
        return cutoff.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return "false"


def _parse_pin(line: str) -> tuple[str, str]:
    """Return the name and the version in a line of uv's output, such as `numpy==2.1.0`."""
    match = _PIN.match(line)
    if not match:
        raise UnbuildableError(f"{redact(line)} is needed by its address, and a lock holds none", "missing")
    return match[1], match[2]


def _pytorch_pages(index: WheelIndex, own_index: str | None) -> list[str]:
    """Return the pages of PyTorch's own projects on one of its indexes.

    uv gets them as --find-links. Given the whole index, it would take numpy and the like from there too.
    """
    if not own_index:
        return []
    filename = "index.html" if own_index.startswith("file:") else ""
    projects = [project for project in SOURCES.pytorch_projects if index.project(own_index, project)]
    return [f"{own_index}{project}/{filename}" for project in projects]


def _run_uv(index: WheelIndex, arguments: list[str], extra_links: Sequence[str], folder: Path) -> None:
    """Run uv in the folder, with our settings in place of the user's. Raise an error that says why, if it fails."""
    settings = index.settings
    cache_pages = next(index.resolutions) >= _RESOLUTIONS_BEFORE_CACHING
    config_lines, login_variables = _configure_indexes(settings.indexes, cache_pages=cache_pages)
    _write_lines(folder / "uv.toml", config_lines)

    # Variables keep credentials off the disk, and out of the list of processes.
    variables = settings.variables() | login_variables
    variables["UV_HTTP_TIMEOUT"] = str(max(1, round(settings.timeout)))
    variables["UV_CACHE_DIR"] = str(index.memo.folder / "uv")
    variables["UV_NO_WRAP"] = "1"
    # uv's log is searched below, and UV_NO_WRAP keeps each message on one line.
    variables["RUST_LOG"] = "uv_resolver=warn"
    links = [*settings.find_links, *extra_links]
    if links:
        variables["UV_FIND_LINKS"] = ",".join(link.replace(",", "%2C") for link in links)
    if settings.offline:
        variables["UV_OFFLINE"] = "1"

    command = [find_uv_bin(), *arguments, "--config-file=uv.toml", "--no-python-downloads", "--color=never"]
    if settings.no_index:
        command.append("--no-index")
    process = run_child(command, variables, folder)

    # Where an index serves no ranges, uv passes over a wheel that arrives garbled, and only its log tells.
    garbled = _GARBLED_WHEEL.search(process.stderr)
    if garbled:
        raise MachineryError(f"The file served for {garbled[1]} is not a wheel. Check the index, then run it again.")
    if process.returncode:
        output = _PYTHON_WITH_PATCH.sub(r"\1", redact(process.stderr))
        raise _error_for(output, offline=settings.offline)


def _configure_indexes(indexes: Sequence[str | None], *, cache_pages: bool) -> tuple[list[str], dict[str, str]]:
    """Return the lines of a uv.toml with the indexes in their order, and the variables that hold their logins."""
    lines: list[str] = []
    login_variables: dict[str, str] = {}
    if not cache_pages and not any(indexes):
        # PyPI alone is uv's own default.
        return lines, login_variables
    for number, address in enumerate(indexes):
        url = without_login(address or _pypi_address()).replace(" ", "%20")
        # A JSON string is a TOML string too.
        lines += ["[[index]]", f'name = "n{number}"', f"url = {json.dumps(url, ensure_ascii=False)}"]
        if number == len(indexes) - 1:
            lines.append("default = true")
        if cache_pages:
            lines.append(_CACHE_FOR_A_MINUTE)
        login = login_of(address or "")
        if login:
            user, password = login
            if user:
                login_variables[f"UV_INDEX_N{number}_USERNAME"] = user
            if password:
                login_variables[f"UV_INDEX_N{number}_PASSWORD"] = password
    return lines, login_variables


def _pypi_address() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def _error_for(output: str, *, offline: bool) -> Exception:
    """Turn the output of a failed uv into an error.

    It is an UnbuildableError if the packages cannot go together, and a MachineryError if uv could not see them all.
    """
    lines = [line for line in output.splitlines() if not line.startswith(("warning:", "WARN "))]
    text = " ".join(_DECORATION.sub(" ", " ".join(lines)).split())
    reason = _reason_in(text)
    if _NO_SOLUTION in text and not _INDEX_NOT_SEEN.search(text):
        # An UnbuildableError's rule is its kind of reason.
        rule = "missing" if _NO_SUCH_PROJECT.search(reason) else "conflict"
        return UnbuildableError(reason, rule)
    if _NEEDS_BUILDING.search(text):
        return UnbuildableError(f"Only wheels are installed, and one package has none: {reason}", "missing")
    if offline:
        return MachineryError(f"What is cached or in a local folder is not enough to resolve offline: {reason}")
    hint = _INDEX_HINT.search(text)
    if hint:
        reason = hint[0]
    return MachineryError(f"The package index failed: {reason}")


def _reason_in(text: str) -> str:
    """Return uv's explanation without its heading and its hints. Of a long one, only both ends are kept."""
    without_hints = text.partition(" hint:")[0]
    reason = without_hints.rpartition("when resolving dependencies")[2].strip(" :")
    if len(reason) <= _MAX_REASON_LENGTH:
        return reason
    half = _MAX_REASON_LENGTH // 2
    return f"{reason[:half]} … {reason[-half:]}"


def _choose_wheel(index: WheelIndex, request: WheelRequest, name: str, version: str) -> Wheel:
    """Pick the wheel of a version that uv chose. One that was there by the cutoff is preferred to a later upload."""
    wheels = index.release(name, version, request.own_index)
    if not wheels:
        raise MachineryError(f"uv chose {name} {version}, which no index lists now. Run the same command again.")
    cutoff = dict(request.own_cutoffs).get(name, request.cutoff)
    early_wheels = list(wheels)
    if cutoff:
        early_wheels = [wheel for wheel in wheels if wheel.uploaded is None or wheel.uploaded <= cutoff]
    wheel = best_wheel(early_wheels, request.python) or best_wheel(wheels, request.python)
    if wheel is None:
        raise UnbuildableError(f"{name} has no wheel for Python {request.python} on Linux", "missing")
    return wheel
