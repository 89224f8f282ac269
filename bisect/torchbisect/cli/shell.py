"""The command line of `bisect shell`."""

import sys
from typing import Any

import click

from torchbisect.cli import options
from torchbisect.cli.answers import call_with_progress
from torchbisect.model.options import ShellOptions


@click.command("shell", cls=options.SectionedCommand)
@click.argument("spec")
@click.argument("command", nargs=-1)
@options.of(ShellOptions)
def command(**arguments: Any) -> None:
    """Open a shell, or run a command, inside one combination.

    \b
    Examples:
      bisect shell 2.5.0
      bisect shell --lean 2.5.0 -- python repro.py
      bisect shell torch=2.5.1,cudnn=9.3 -- python repro.py
    """
    from torchbisect.api.shell import shell

    sys.exit(call_with_progress(shell, **arguments))
