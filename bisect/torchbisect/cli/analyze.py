"""The command line of `bisect analyze`."""

import click

from torchbisect.cli import options
from torchbisect.cli.answers import exit_with_answer


@click.command("analyze")
@click.argument("results", nargs=-1, required=True, type=click.Path())
@options.as_json
def command(results: tuple[str, ...], as_json: bool) -> None:
    """Give the answer again, from logs alone.

    The first log asks the question. Any others add their trials. For the log of a matrix, it finds where each
    scenario starts to fail along each axis.

    \b
    Examples:
      bisect analyze results/runs/repro
      bisect analyze ours/log.jsonl theirs/log.jsonl --json
    """
    from torchbisect.api.analyze import analyze

    exit_with_answer(analyze(*results), as_json)
