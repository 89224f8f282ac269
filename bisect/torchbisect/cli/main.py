"""The `bisect` command: it finds a subcommand, and turns whatever ends that early into a sentence and an exit code."""

import atexit
import gc
import importlib
import sys
import traceback
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import click

from torchbisect.cli.answers import error_document
from torchbisect.cli.interrupts import interruptible
from torchbisect.cli.streams import tolerant_streams
from torchbisect.model.errors import EXIT_INTERRUPTED, INTERRUPTED, BisectError, InputError
from torchbisect.readers.credentials import without_credentials
from torchbisect.reports.text import printable
from torchbisect.runtimes.backends import check_platform

_COMMANDS = ("run", "triage", "matrix", "analyze", "table", "publish", "build", "shell", "list", "doctor", "cache")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""How many objects are made before the garbage collector runs. Python's default is some hundreds."""


class _EarlyEnd(NamedTuple):
    """Why a subcommand ended without its result."""

    sentence: str
    exit_code: int


class _LazyGroup(click.Group):
    """The subcommands. Each one's module is imported only when it is asked for, which keeps `--help` quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Name the subcommands, the most used first."""
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import one subcommand. Return None if there is no such name."""
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"torchbisect.cli.{cmd_name}").command
        return command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run the program, on streams whose failure cannot stop it."""
        _collect_garbage_rarely()
        with tolerant_streams():
            return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand. If it raises, say why, also as JSON where that was asked for, and exit."""
        # Read before parsing, since a usage error must be given as JSON too.
        wants_json = _asks_for_json(ctx.args)
        with interruptible():
            try:
                if sys.platform == "win32":  # Most commands could not even be imported.
                    check_platform()
                return super().invoke(ctx)
            except click.exceptions.Exit:  # How click ends after `--help`, which is no error.
                raise
            except (Exception, KeyboardInterrupt) as error:
                end = _report(error)
        if wants_json:
            # A search that was cut short has an answer's keys. Refused input began no search, and has only the error.
            as_answer = ctx.invoked_subcommand in ("run", "analyze") and end.exit_code != InputError.exit_code
            click.echo(error_document(end.sentence, as_answer=as_answer))
        sys.exit(end.exit_code)


def _collect_garbage_rarely() -> None:
    """Keep the collector from walking all that pandas and bisect import, again and again and once more at the exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _asks_for_json(arguments: list[str]) -> bool:
    """Tell whether a subcommand's own arguments, those before `--`, ask for JSON."""
    words = list(takewhile(lambda word: word != "--", arguments))
    return "--json" in words or "--format=json" in words or ("--format", "json") in pairwise(words)


def _report(error: BaseException) -> _EarlyEnd:
    """Print the error that is being handled on standard error, and choose the exit code for it."""
    if isinstance(error, click.UsageError):
        error.show()
        return _EarlyEnd(error.format_message(), InputError.exit_code)
    if isinstance(error, KeyboardInterrupt):
        click.echo(INTERRUPTED, err=True)
        return _EarlyEnd(INTERRUPTED, EXIT_INTERRUPTED)
    if isinstance(error, BisectError):
        end = _EarlyEnd(str(error), error.exit_code)
    elif isinstance(error, OSError):
        end = _EarlyEnd(without_credentials(str(error)), BisectError.exit_code)
    else:
        # A bug of ours. Python would exit with 1, which here means that there is no boundary.
        click.echo(printable(without_credentials(traceback.format_exc())), err=True, nl=False)
        sentence = f"bisect itself failed, with {type(error).__name__}: {error}"
        end = _EarlyEnd(without_credentials(sentence), BisectError.exit_code)
    click.echo(printable(f"Error: {end.sentence}"), err=True)
    return end


@click.group(name="bisect", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="torchbisect", prog_name="bisect")
def main() -> None:
    """Find the change of environment that broke a PyTorch script.

    \b
    Examples:
      bisect run repro.py --good 2.3.1 --bad 2.6.0
      bisect triage report.txt
      bisect shell 2.5.0 -- python repro.py
    """
