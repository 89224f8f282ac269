"""The `bisect` command."""

import importlib
import signal
import sys
from typing import Any

import click

from torchbisect.model.errors import BisectError
from torchbisect.reports.text import printable

_COMMANDS = ("run", "triage", "matrix", "analyze", "table", "publish", "build", "shell", "list", "doctor", "cache")
_INTERRUPTED = 130


class _Commands(click.Group):
    """Loads a command's module only when it is asked for, and turns our errors into one sentence."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"torchbisect.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except BisectError as error:
            click.echo(printable(f"Error: {error}"), err=True)
            sys.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("Interrupted. The same command resumes.", err=True)
            sys.exit(_INTERRUPTED)
        finally:
            signal.signal(signal.SIGTERM, previous)


@click.group(name="bisect", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="torchbisect", prog_name="bisect")
def main() -> None:
    """Find the change of environment that broke a PyTorch script.

    \b
    Examples:
      bisect run repro.py --good 2.3.1 --bad 2.6.0
      bisect triage report.txt
      bisect shell 2.5.0 -- python repro.py
    """
