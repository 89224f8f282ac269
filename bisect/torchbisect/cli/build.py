"""The command line of `bisect build`."""

from typing import Any

import click

from torchbisect.cli import options
from torchbisect.cli.answers import call_with_progress
from torchbisect.model.options import BuildOptions


@click.command("build", cls=options.SectionedCommand)
@click.argument("spec")
@options.of(BuildOptions)
def command(spec: str, **arguments: Any) -> None:
    """Make a self-contained Docker image, and print its name.

    \b
    Examples:
      docker run --rm -v "$PWD:/work" $(bisect build 2.5.0) python repro.py
      bisect build torch=2.5.1,source=conda,cudnn=9.3 --tag localhost:5000/torch --push
      bisect build 2.5.0 --with torchvision --dockerfile context/
    """
    from torchbisect.api.build import build

    click.echo(call_with_progress(build, spec=spec, **arguments))
