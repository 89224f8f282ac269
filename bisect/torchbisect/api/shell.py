"""`bisect shell`."""

from collections.abc import Sequence
from pathlib import Path

from torchbisect.api.options import indexes_of, sandbox_of
from torchbisect.api.workbench import Workbench
from torchbisect.facts.switches import switch as read_switch
from torchbisect.model.progress import Progress
from torchbisect.readers.requirements import read_packages


def shell(
    spec: str,
    command: Sequence[str] = (),
    *,
    packages: Sequence[str] = (),
    requirements: Sequence[str] = (),
    switch: Sequence[str] = (),
    index: Sequence[str] = (),
    channel: Sequence[str] = (),
    find_links: Sequence[str] = (),
    offline: bool = False,
    variables: Sequence[str] = (),
    mount: Sequence[str] = (),
    network: bool = False,
    base_image: str | None = None,
    bake: bool = False,
    backend: str = "auto",
    device: str = "auto",
    progress: Progress | None = None,
) -> int:
    """Run a command, or a shell, inside one combination, beside the working folder's files. Returns its exit status."""
    switches = [read_switch(name) for name in switch]
    wanted = read_packages(packages, requirements)
    indexes = indexes_of(index, channel, find_links, offline)
    sandbox = sandbox_of(variables, mount, network, base_image, bake)
    with Workbench(progress or Progress(), wanted, indexes, sandbox, backend, device) as bench:
        _, lock = bench.lock(spec)
        with bench.store.use(lock, bench.runtime.finish) as environment:
            bench.progress.pause()
            return bench.runtime.shell(environment, Path.cwd(), command, next(iter(bench.gpus), None), switches)
