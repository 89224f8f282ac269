"""The conda channels, through py-rattler in a child process."""

import contextlib
import functools
import re
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from torchbisect.catalog.conda.jobs import (
    CHANNELS_VARIABLE,
    SUBDIRS,
    WITHDRAWN,
    Install,
    Job,
    ListNames,
    ListRecords,
    Problem,
    Record,
    Reply,
    Solve,
    Task,
)
from torchbisect.catalog.http.addresses import as_address, file_stamps, local_path, redact
from torchbisect.catalog.http.memo import DAY, FOREVER, HOUR, Memo
from torchbisect.catalog.http.settings import Settings
from torchbisect.facts.packaging import CONDA_NAMES
from torchbisect.model.digest import digest
from torchbisect.model.errors import FetchError, InputError, MachineryError, UnbuildableError, disk_full
from torchbisect.model.lock import Package
from torchbisect.model.target import GLIBC, MACHINE, OLDEST_PYTHON
from torchbisect.model.versions import minor, numbers
from torchbisect.programs.children import run_child, scratch

DEFAULT_CHANNEL = "conda-forge"
_ATTEMPTS = 3
_LONGEST = 500
_DISK_FULL = re.compile(r"os error (28|122)\b")
_CUT_SHORT = re.compile(r"error (decoding response|reading a) body")
"""rattler repeats a request that is refused, but not a download that breaks off."""
_ALIAS = "import os, rattler; print(rattler.Channel('x').base_url.removesuffix('x/'), flush=True); os._exit(0)"


class Channels:
    """May be used from any thread."""

    def __init__(self, settings: Settings, memo: Memo) -> None:
        self._settings, self.memo = settings, memo

    @functools.cached_property
    def key(self) -> str:
        """Changes with the channels in use, and with the repodata of those that are folders."""
        urls = [self._address(channel) for channel in (*self._settings.channels, DEFAULT_CHANNEL)]
        patterns = [f"{subdir}/repodata.json" for subdir in SUBDIRS]
        return digest(MACHINE, [(redact(url), file_stamps(url, *patterns)) for url in dict.fromkeys(urls)])

    @functools.cached_property
    def pythons(self) -> tuple[str, ...]:
        """The minors of Python that the channels have, oldest first."""

        def read() -> tuple[str, ...]:
            final = (one.version for one in self.records("python", 7 * DAY) if "rc" not in one.version)
            return tuple(sorted({minor(one) for one in final if numbers(one) >= (3, OLDEST_PYTHON)}, key=numbers))

        try:
            return self.memo.get("pythons", self.key, tuple[str, ...], 7 * DAY, read)
        except MachineryError:
            # Wheels can be listed, and an `env:PATH` overlaid, where no channel is in reach.
            return tuple(f"3.{number}" for number in range(OLDEST_PYTHON, 20))

    def _address(self, channel: str) -> str:
        """Where a channel is, given its name, path or address."""
        settings = self._settings
        if "://" in channel or channel.startswith(("/", ".", "~")):
            found = as_address(channel)
        elif not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", channel):
            raise InputError(f"--channel {redact(channel)!r} is not a channel's name, folder or address.")
        elif channel in settings.mirrors:
            found = as_address(settings.mirrors[channel])
        else:
            found = f"{as_address(settings.channel_alias or self._default_alias())}{channel}/"
        if (folder := local_path(found)) and not (folder / "noarch/repodata.json").is_file():
            raise InputError(f"{folder} is not a conda channel: it has no noarch/repodata.json.")
        return found.replace(" ", "%20")

    def _default_alias(self) -> str:
        def ask() -> str:
            with scratch() as folder:
                finished = run_child([sys.executable, "-c", _ALIAS], self._settings.variables(), folder)
            if not finished.stdout:
                raise MachineryError(f"py-rattler does not start: {_brief(finished.stderr[-_LONGEST:])}")
            return finished.stdout.strip()

        return self.memo.get("channels", "alias", str, FOREVER, ask)

    def _urls(self) -> tuple[str, ...]:
        """The user's channels, and conda-forge after them unless they have a Python of their own."""
        given = tuple(self._address(channel) for channel in self._settings.channels)
        if given and self._records(given, "python", 7 * DAY):
            return given
        return tuple(dict.fromkeys((*given, self._address(DEFAULT_CHANNEL))))

    def records(self, name: str, life: float = HOUR) -> tuple[Record, ...]:
        """A package's files, oldest first."""
        return self._records(self._urls(), name, life)

    def _records(self, urls: tuple[str, ...], name: str, life: float) -> tuple[Record, ...]:
        def ask() -> tuple[Record, ...]:
            return self._ask(urls, ListRecords((name,))).records

        return self.memo.get("records", (self.key, len(urls), name), tuple[Record, ...], life, ask)

    def name_of(self, name: str) -> str | None:
        """What the channels call a package, given its name there or on PyPI."""

        def ask() -> frozenset[str]:
            return frozenset(self._ask(self._urls(), ListNames()).names)

        names = self.memo.get("names", self.key, frozenset[str], DAY, ask)
        if (known := CONDA_NAMES.get(name, name)) in names:
            return known
        pattern = re.compile("[-_.]+".join(map(re.escape, re.split("[-_.]+", name))))
        return min(filter(pattern.fullmatch, names), default=None)

    def solve(self, specs: Sequence[str], glibc: int = GLIBC) -> tuple[Package, ...]:
        """The newest packages that meet the MatchSpecs."""
        return tuple(record.package() for record in self.solve_first([Problem(tuple(specs), glibc=glibc)])[1])

    def solve_first(self, problems: Sequence[Problem]) -> tuple[int, tuple[Record, ...]]:
        """The place of the first problem that can be solved, and its solution."""
        reply = self._ask(self._urls(), Solve(tuple(problems)))
        if reply.conflict:
            raise UnbuildableError(_brief(reply.conflict), "conflict")
        return reply.solved, reply.records

    def install(
        self, packages: Sequence[Package], prefix: Path, package_cache: Path, stop: threading.Event | None = None
    ) -> None:
        """Fetch, verify and link the packages. Their link scripts do not run."""
        task = Install(tuple(packages), str(prefix.absolute()), str(package_cache.absolute()))
        self._ask(self._urls(), task, stop)

    def locate(self, package: Package) -> str | None:
        record = next((one for one in self.records(package.name, DAY) if one.filename == package.filename), None)
        return f"{redact(self._urls()[record.channel])}{record.subdir}/{record.filename}" if record else None

    def _ask(self, urls: tuple[str, ...], task: Task, stop: threading.Event | None = None) -> Reply:
        """Use cached repodata while it is fresh or the network fails. Fetch it when it is old or lacks something."""
        settings = self._settings
        stamp = self.memo.folder / "repodata" / f"{digest([redact(url) for url in urls])}.fetched"
        fresh = stamp.exists() and (isinstance(task, Install) or time.time() - stamp.stat().st_mtime < HOUR)
        reasons = {}
        for fetch in (False,) if settings.offline else (not fresh, fresh):
            job = Job(task, str(stamp.parent), fetch, settings.offline, settings.timeout)
            with self.memo.progress.doing("Reading the conda channels") if fetch else contextlib.nullcontext():
                reply = self._run(urls, job, stop)
                if reply.no_repodata and _drop_damaged_shards(stamp.parent):
                    reply = self._run(urls, job, stop)
            if _DISK_FULL.search(reply.failure + reply.no_repodata):
                raise disk_full(self.memo.folder.parent)
            if reply.failure:
                raise FetchError(f"conda packages could not be fetched or installed: {_brief(reply.failure)}.")
            if not reply.no_repodata:
                if fetch:
                    with contextlib.suppress(OSError):
                        stamp.parent.mkdir(exist_ok=True)
                        stamp.touch()
                return reply
            reasons[fetch] = _brief(reply.no_repodata)
        where = ", ".join(map(redact, urls))
        if settings.offline:
            raise MachineryError(f"The conda channel {where} is not cached, and --offline forbids fetching it.")
        if reasons[True].startswith(WITHDRAWN):
            raise MachineryError(f"{reasons[True]} now. Delete {self.memo.folder} and run again with --fresh.")
        raise FetchError(f"Cannot read the conda channel {where} ({reasons[True]}): check the network and settings.")

    def _run(self, urls: tuple[str, ...], job: Job, stop: threading.Event | None) -> Reply:
        variables = self._settings.variables() | {CHANNELS_VARIABLE: " ".join(urls)}
        for _ in range(_ATTEMPTS):
            with scratch() as folder:
                (folder / "job.json").write_bytes(msgspec.json.encode(job))
                finished = run_child(
                    [sys.executable, "-Pm", "torchbisect.catalog.conda.child"], variables, folder, stop
                )
                if finished.returncode == 0:
                    reply = msgspec.json.decode((folder / "reply.json").read_bytes(), type=Reply)
                    if not (reply.stalled or _CUT_SHORT.search(reply.failure)):
                        return reply
        if finished.returncode:
            raise MachineryError(f"py-rattler keeps dying (status {finished.returncode}): {_brief(finished.stderr)}")
        if reply.failure:
            return reply
        return Reply(failure="the download stalls") if isinstance(job.task, Install) else Reply(no_repodata="it stalls")


def _drop_damaged_shards(repodata: Path) -> bool:
    """rattler checks the rest of its cache, but would fail on such a file for ever. Tells whether there was one."""
    dropped = False
    for shard in repodata.glob("shards-*/*.msgpack"):
        with contextlib.suppress(OSError):
            try:
                msgspec.msgpack.decode(shard.read_bytes(), type=dict[str, msgspec.Raw])
            except (msgspec.DecodeError, UnicodeDecodeError):
                shard.unlink()
                dropped = True
    return dropped


def _brief(text: str) -> str:
    """One line, with both ends of a long explanation."""
    line = " ".join(re.sub(r"[├└│─]", " ", redact(text)).split()).rstrip(".")
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST // 2]} … {line[-_LONGEST // 2 :]}"
