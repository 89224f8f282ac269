"""The process that runs rattler, which may crash, above all while the interpreter exits."""

import asyncio
import base64
import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

import msgspec
import rattler
from rattler import GenericVirtualPackage, PackageName, RepoDataRecord, Subdir, Version
from rattler.exceptions import InvalidMatchSpecError, SolverError
from rattler.networking import AddHeadersMiddleware, AuthenticationMiddleware, MirrorMiddleware, RetryMiddleware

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
)
from torchbisect.catalog.http.addresses import TOKEN, login_of, redact
from torchbisect.model.logins import without_login
from torchbisect.model.target import MACHINE

_PLATFORMS = [Subdir(subdir) for subdir in SUBDIRS]
_EARLIEST = datetime.min.replace(tzinfo=UTC)
_RETRIES = 4
_IDLE_BYTES = 1024
_IDLE_SECONDS = 0.03
_FINISHING = threading.Lock()


@contextmanager
def _reading_repodata() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _finish(Reply(no_repodata=str(error)))


class _Channels:
    def __init__(self, job: Job) -> None:
        # rattler writes the addresses that it is given into its cache and into conda-meta.
        self._secret = os.environ[CHANNELS_VARIABLE].split()
        # In rattler's own spelling, with which the address of each record begins.
        self._urls = [rattler.Channel(redact(url)).base_url for url in self._secret]
        pairs = zip(self._urls, self._secret, strict=True)
        tokens = {url: [without_login(secret)] for url, secret in pairs if TOKEN.search(secret)}
        signing = (AddHeadersMiddleware(self._login), MirrorMiddleware(tokens), AuthenticationMiddleware())
        self.client = rattler.Client([RetryMiddleware(_RETRIES), *signing])
        config = rattler.SourceConfig(cache_action="cache-or-fetch" if job.fetch else "force-cache-only")
        self._gateway = rattler.Gateway(Path(job.repodata), config, client=self.client)

    def _login(self, host: str, path: str) -> dict[str, str] | None:
        for url, parts in zip(self._secret, map(urlsplit, self._urls), strict=True):
            if (login := login_of(url)) and parts.hostname == host and path.startswith(parts.path):
                return {"Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"}
        return None

    async def names(self) -> list[str]:
        with _reading_repodata():
            found = await self._gateway.names(self._urls, _PLATFORMS, channel_relations="disabled")
        return sorted(name.normalized for name in found)

    async def records(self, names: Iterable[str], recursive: bool) -> dict[str, list[RepoDataRecord]]:
        """Each name's records from the first channel that has it."""
        with _reading_repodata():
            found = await self._gateway.query(self._urls, _PLATFORMS, names, recursive, channel_relations="disabled")
        by_name = defaultdict(list)
        for group in found:
            for record in group:
                by_name[record.name.normalized].append(record)
        if len(self._urls) > 1:
            for name, records in by_name.items():
                first = min(map(self._place, records))
                by_name[name] = [record for record in records if self._place(record) == first]
        return by_name

    def _place(self, record: RepoDataRecord) -> int:
        return next((place for place, url in enumerate(self._urls) if record.url.startswith(url)), 0)

    def plain(self, records: Iterable[RepoDataRecord]) -> tuple[Record, ...]:
        """By name, and then oldest first."""
        return tuple(
            Record(
                record.name.normalized,
                str(record.version),
                str(record.build),
                record.build_number,
                record.subdir,
                record.file_name,
                (record.sha256 or b"").hex(),
                record.size or 0,
                self._place(record),
                record.timestamp,
                tuple(record.depends),
            )
            for record in sorted(records, key=lambda one: (one.name.normalized, one.version, one.build_number))
        )


class _Offer:
    """The records as one problem sees them: rattler has no overrides, and one cutoff for all packages."""

    def __init__(self, records: dict[str, list[RepoDataRecord]], problem: Problem) -> None:
        self._records = records
        self._problem = problem

    def package_names(self, platform: Subdir) -> list[str]:
        return list(self._records)

    async def fetch_package_records(self, platform: Subdir, name: PackageName) -> list[RepoDataRecord]:
        return [record for record in self.offered(name.normalized) if record.subdir == str(platform)]

    def offered(self, name: str) -> list[RepoDataRecord]:
        problem, records = self._problem, self._records.get(name, [])
        if cutoff := dict(problem.own_cutoffs).get(name, problem.cutoff):
            moments = [record.timestamp or _EARLIEST for record in records]
            cutoff = max(cutoff, min(moments, default=_EARLIEST))
            records = [record for record, moment in zip(records, moments, strict=True) if moment <= cutoff]
        if problem.overruled or problem.detached or problem.any_cuda_minor:
            return [self._loosened(name, record) for record in records]
        return records

    def _loosened(self, name: str, record: RepoDataRecord) -> RepoDataRecord:
        depends, constrains = self._loosen(name, record.depends), self._loosen(name, record.constrains)
        if (depends, constrains) == (record.depends, record.constrains):
            return record
        copy = RepoDataRecord(record, record.file_name, record.url, record.channel or "")
        copy.depends, copy.constrains = depends, constrains
        return copy

    def _loosen(self, owner: str, specs: Sequence[str]) -> list[str]:
        problem, kept = self._problem, []
        for spec in specs:
            name, *rest = spec.split()
            if name in problem.detached and owner not in problem.detached:
                continue
            if name in problem.overruled:
                # A build such as `*mkl` chooses a variant, not a release.
                spec = f"{name} * {rest[1]}" if rest[1:] and "*" in rest[1] else name
            elif problem.any_cuda_minor and name == "cuda-version" and (major := re.match(r"\S+ [>=]*(\d+)", spec)):
                spec = f"{name} {major[1]}.*" if "<" in spec or ">" not in spec else f"{name} >={major[1]}"
            kept.append(spec)
        return kept


def _virtual_packages(nvidia: bool, glibc: int) -> list[GenericVirtualPackage]:
    """The same for every host, so that a lock does not depend on where it was made."""
    found = [("__unix", "0", "0"), ("__linux", "5.10", "0"), ("__glibc", f"2.{glibc}", "0")]
    found += [("__archspec", "1", MACHINE), *([("__cuda", "99", "0")] if nvidia else [])]
    return [
        GenericVirtualPackage(PackageName(name), Version(version), rattler.BuildString(build))
        for name, version, build in found
    ]


async def _solve(channels: _Channels, task: Solve) -> Reply:
    conflicts = []
    names = {re.split(r"[^\w.-]", spec)[0] for problem in task.problems for spec in problem.specs}
    records = await channels.records(names, recursive=True)
    for place, problem in enumerate(task.problems):
        offer = _Offer(records, problem)
        preferred = [
            record
            for filename in problem.preferred
            for record in offer.offered(filename.rsplit("-", 2)[0])
            if record.file_name == filename
        ]
        try:
            solution = await rattler.solve(
                [offer],
                problem.specs,
                platforms=_PLATFORMS,
                locked_packages=preferred,
                virtual_packages=_virtual_packages(problem.nvidia, problem.glibc),
                constraints=problem.constraints,
                channel_priority=rattler.ChannelPriority.Disabled,
            )
        except (SolverError, InvalidMatchSpecError) as error:
            conflicts.append(str(error))
        else:
            return Reply(records=channels.plain(solution), solved=place)
    return Reply(conflict=conflicts[-1])


async def _install(channels: _Channels, task: Install, offline: bool) -> Reply:
    offered = await channels.records({package.name for package in task.packages}, recursive=False)
    records = []
    for package in task.packages:
        record = next((one for one in offered.get(package.name, ()) if one.file_name == package.filename), None)
        if record is None or (record.sha256 or b"").hex() != package.sha256:
            return Reply(no_repodata=f"{WITHDRAWN} {package.filename}")
        cached = Path(task.package_cache, f"{package.name}-{package.version}-{package.build}").is_dir()
        if offline and not cached and not record.url.startswith("file:"):
            return Reply(failure=f"{package.filename} is not cached, and --offline forbids fetching it")
        records.append(record)
    await rattler.install(
        records,
        task.prefix,
        cache_dir=Path(task.package_cache),
        platform=_PLATFORMS[0],
        execute_link_scripts=False,
        show_progress=False,
        client=channels.client,
    )
    return Reply()


async def _answer(job: Job) -> Reply:
    channels = _Channels(job)
    match job.task:
        case ListNames():
            return Reply(names=tuple(await channels.names()))
        case ListRecords(names):
            found = await channels.records(names, recursive=False)
            return Reply(records=channels.plain(record for records in found.values() for record in records))
        case Solve():
            return await _solve(channels, job.task)
        case Install():
            return await _install(channels, job.task, job.offline)


def _work_done() -> tuple[int, float]:
    """Bytes written and seconds of processor time."""
    counters = Path("/proc/self/io")
    written = re.search(r"wchar: (\d+)", counters.read_text()) if os.access(counters, os.R_OK) else None
    return int(written[1]) if written else 0, time.process_time()


def _watch(timeout: float) -> None:
    """rattler can limit a whole request, but not a stall in one."""
    while True:
        written, busy = _work_done()
        time.sleep(timeout)
        now_written, now_busy = _work_done()
        if now_written - written < _IDLE_BYTES and now_busy - busy < _IDLE_SECONDS:
            _finish(Reply(stalled=True))


def _finish(reply: Reply) -> NoReturn:
    with _FINISHING:
        Path("reply.json").write_bytes(msgspec.json.encode(reply))
        os._exit(0)


def main() -> None:
    job = msgspec.json.decode(Path("job.json").read_bytes(), type=Job)
    threading.Thread(target=_watch, args=(job.timeout,), daemon=True).start()
    try:
        _finish(asyncio.new_event_loop().run_until_complete(_answer(job)))
    except Exception as error:
        _finish(Reply(failure=str(error) or type(error).__name__))


if __name__ == "__main__":
    main()
