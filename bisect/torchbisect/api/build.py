"""`bisect build`."""

from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from torchbisect.api.signatures import taking
from torchbisect.api.workbench import Workbench
from torchbisect.model.errors import InputError
from torchbisect.model.options import BuildOptions
from torchbisect.reports.context import write_context
from torchbisect.runtimes.docker.backend import DockerRuntime
from torchbisect.runtimes.docker.baking.image import bake
from torchbisect.runtimes.docker.baking.pushing import name_image, push_image, split_name
from torchbisect.runtimes.docker.engine import connect
from torchbisect.runtimes.docker.images import base_image as find_base


@taking(BuildOptions)
def build(options: BuildOptions) -> str:
    """Bake one combination into an image, and return its name.

    With `dockerfile`, write a build context into that folder instead, and return the folder.
    """
    spec, tag, push, dockerfile = options.spec, options.tag, options.push, options.dockerfile
    if dockerfile is not None and (tag or push or options.base_image):
        raise InputError("--dockerfile builds nothing, so --tag, --push and --base-image belong to `docker build`.")
    if push and not tag:
        raise InputError("--push needs --tag REGISTRY/NAME, which says where the image goes.")
    if tag is not None:
        split_name(tag)
    with Workbench(options) as bench:
        if bench.wanted.checkout:
            bench.progress.say("The image gets your project's dependencies, but not the project.")
        if dockerfile is not None:
            _, lock = bench.lock(spec)
            lock = replace(lock, packages=tuple(map(bench.catalog.hashed, lock.packages)))
            write_context(lock, Path(dockerfile), bench.local_files(lock))
            if options.index or options.channel:
                bench.progress.say("The context holds no address: give `docker build` your EXTRA_INDEXES and CHANNELS.")
            return str(dockerfile)
        return _image(bench, spec, tag, push)


def _image(bench: Workbench, spec: str, tag: str | None, push: bool) -> str:
    engine = connect()
    _, lock = bench.lock(spec)
    base = find_base(engine.client, bench.store, bench.resolver, bench.progress, bench.sandbox.base_image)
    with (
        closing(DockerRuntime(engine, bench.equipment)) as runtime,
        bench.store.use(lock, runtime.finish) as environment,
    ):
        image = bake(engine.client, environment, base, bench.progress)
    if tag:
        image = name_image(engine.client, image, tag)
    if push:
        push_image(engine.client, image, bench.progress)
    return image
