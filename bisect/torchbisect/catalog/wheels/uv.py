"""uv as the resolver of wheels. It never builds a source distribution, so no package's code runs."""

import json
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct
from uv import find_uv_bin

from torchbisect.catalog.http.addresses import login_of, redact
from torchbisect.catalog.wheels.index import WheelIndex
from torchbisect.catalog.wheels.wheel import Wheel, best_wheel
from torchbisect.model.errors import MachineryError, UnbuildableError
from torchbisect.model.logins import without_login
from torchbisect.model.target import GLIBC, MACHINE
from torchbisect.model.versions import parsed
from torchbisect.programs.children import run_child, scratch
from torchbisect.pytorch.sources import SOURCES

_NO_SOLUTION = "No solution found"
_UNSEEN = re.compile(r"network was disabled|not found in the cache|could not be queried|40[13] (Unauth|Forbid)")
_GARBLED = re.compile(r"`(\S+)` has an invalid package format: Failed to read from zip")
_LONGEST = 600
_MANY = 8
_KEPT = 'cache-control = { api = "max-age=60", files = "max-age=60" }'
"""From a command's `_MANY`th resolution on. Where a mirror sends no cache headers, uv would read every page anew."""


class Request(Struct, frozen=True):
    """What to resolve. Requirements are in PEP 508's words."""

    python: str
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    preferred: tuple[tuple[str, str], ...] = ()
    """Versions that stay unless something needs another."""
    cutoff: datetime | None = None
    own_cutoffs: tuple[tuple[str, datetime | None], ...] = ()
    """Packages for which another cutoff holds, or none."""
    own_index: str | None = None
    """The one of PyTorch's indexes that torch comes from, and with it its followers and triton."""


def resolve(index: WheelIndex, request: Request) -> tuple[Wheel, ...]:
    """uv gives the versions, and the pages give the files: asked for files, uv downloads those without a hash."""

    def solve() -> tuple[Wheel, ...] | UnbuildableError:
        try:
            return tuple(_wheel(index, request, *pin) for pin in _versions(index, request))
        except UnbuildableError as error:
            return error

    # Combinations that differ only in what is swapped afterwards ask the same.
    found = index.memo.once((index.key(), request), solve)
    if isinstance(found, UnbuildableError):
        raise UnbuildableError(str(found), found.rule)
    return found


def _versions(index: WheelIndex, request: Request) -> list[tuple[str, str]]:
    with scratch() as folder:

        def file(name: str, lines: tuple[str, ...]) -> str:
            (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
            return name

        arguments = ["pip", "compile", file("requirements.in", request.requirements), "--no-build", "--no-sources"]
        arguments += ["--python", sys.executable, "--python-version", f"{request.python}.99"]
        arguments += ["--python-platform", f"{MACHINE}-manylinux_2_{GLIBC}"]
        # uv prefers the versions that it finds in its output file.
        output = file("requirements.txt", tuple(f"{name}=={pin}" for name, pin in request.preferred if parsed(pin)))
        arguments += ["--output-file", output, "--no-header", "--no-annotate"]
        lists = {"constraints": request.constraints, "overrides": request.overrides, "excludes": request.excluded}
        arguments += [f"--{name}={file(name + '.txt', lines)}" for name, lines in lists.items() if lines]
        arguments += [f"--exclude-newer={_moment(request.cutoff)}"] if request.cutoff else []
        arguments += [f"--exclude-newer-package={name}={_moment(cutoff)}" for name, cutoff in request.own_cutoffs]
        _run(index, arguments, _links(index, request.own_index), folder)
        return [_pin(line) for line in (folder / output).read_text("utf-8").splitlines() if line[:1].isalnum()]


def _pin(line: str) -> tuple[str, str]:
    if found := re.match(r"([\w.-]+)==([^\s;]+)", line):
        return found[1], found[2]
    raise UnbuildableError(f"{redact(line)} is needed by its address, and a lock holds none", "missing")


def _links(index: WheelIndex, own_index: str | None) -> tuple[str, ...]:
    found = [name for name in SOURCES.pytorch_projects if own_index and index.project(own_index, name)]
    page = "index.html" if own_index and own_index.startswith("file:") else ""
    return tuple(f"{own_index}{name}/{page}" for name in found)


def _moment(cutoff: datetime | None) -> str:
    return cutoff.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if cutoff else "false"


def _run(index: WheelIndex, arguments: list[str], links: tuple[str, ...], folder: Path) -> None:
    settings = index.settings
    config, logins = _index_settings(settings.indexes, keep_pages=next(index.resolutions) >= _MANY)
    (folder / "uv.toml").write_text(config, "utf-8")
    # Variables keep credentials off the disk, and out of the list of processes.
    own = {
        **logins,
        "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in (*settings.find_links, *links)),
        "UV_HTTP_TIMEOUT": str(max(1, round(settings.timeout))),
        "UV_OFFLINE": "1" if settings.offline else None,
        "UV_CACHE_DIR": str(index.memo.folder / "uv"),
        "UV_NO_WRAP": "1",
        "RUST_LOG": "uv_resolver=warn",
    }
    flags = [
        "--config-file=uv.toml",
        "--no-python-downloads",
        "--color=never",
        *(["--no-index"] if settings.no_index else []),
    ]
    variables = settings.variables() | {name: value for name, value in own.items() if value}
    finished = run_child([find_uv_bin(), *arguments, *flags], variables, folder)
    # Where an index serves no ranges, uv passes over a wheel that arrives garbled, and only its log tells.
    if garbled := _GARBLED.search(finished.stderr):
        raise MachineryError(f"The file served for {garbled[1]} is not a wheel. Check the index, then run it again.")
    if finished.returncode:
        raise _failure(re.sub(r"(=3\.\d+)\.99\b", r"\1", redact(finished.stderr)), settings.offline)


def _index_settings(indexes: Sequence[str | None], *, keep_pages: bool) -> tuple[str, dict[str, str]]:
    """A uv.toml with the indexes in their order, and the variables that hold their logins."""
    lines: list[str] = []
    logins: dict[str, str] = {}
    for number, address in enumerate(indexes if keep_pages or any(indexes) else ()):
        url = json.dumps(without_login(address or _pypi()).replace(" ", "%20"), ensure_ascii=False)
        lines += ["[[index]]", f'name = "n{number}"', f"url = {url}"]
        lines += ["default = true"] * (number == len(indexes) - 1) + [_KEPT] * keep_pages
        if login := address and login_of(address):
            logins |= {f"UV_INDEX_N{number}_USERNAME": login[0], f"UV_INDEX_N{number}_PASSWORD": login[1]}
    return "".join(f"{line}\n" for line in lines), logins


def _pypi() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def _failure(output: str, offline: bool) -> Exception:
    lines = [line for line in output.splitlines() if not line.startswith(("warning:", "WARN "))]
    text = " ".join(re.sub(r"[×╰├─▶│]|\b(error|cause|Caused by):", " ", " ".join(lines)).split())  # noqa: RUF001
    reason = text.partition(" hint:")[0].rpartition("when resolving dependencies")[2].strip(" :")
    reason = reason if len(reason) <= _LONGEST else f"{reason[: _LONGEST // 2]} … {reason[-_LONGEST // 2 :]}"
    if _NO_SOLUTION in text and not _UNSEEN.search(text):
        missing = re.search(r"was not found in the (package registry|provided package)", reason)
        return UnbuildableError(reason, "missing" if missing else "conflict")
    if re.search(r"[Bb]uilding (from )?source (distributions )?(for .* )?(is|are) disabled", text):
        return UnbuildableError(f"Only wheels are installed, and one package has none: {reason}", "missing")
    if offline:
        return MachineryError(f"What is cached or in a local folder is not enough to resolve offline: {reason}")
    hint = re.search(r"An index URL .*? could not be queried[^.]*", text)
    return MachineryError(f"The package index failed: {hint[0] if hint else reason}")


def _wheel(index: WheelIndex, request: Request, name: str, version: str) -> Wheel:
    wheels, cutoff = (
        index.release(name, version, request.own_index),
        dict(request.own_cutoffs).get(name, request.cutoff),
    )
    if not wheels:
        raise MachineryError(f"uv chose {name} {version}, which no index lists now. Run the same command again.")
    early = (one for one in wheels if not (cutoff and one.uploaded and one.uploaded > cutoff))
    if wheel := best_wheel(early, request.python) or best_wheel(wheels, request.python):
        return wheel
    raise UnbuildableError(f"{name} has no wheel for Python {request.python} on Linux", "missing")
