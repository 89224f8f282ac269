"""The command line of `bisect matrix`."""

import sys
from typing import Any

import click

from torchbisect.cli import options
from torchbisect.cli.answers import call_with_progress, print_result
from torchbisect.model.options import MatrixOptions


@click.command(
    name="matrix", cls=options.passing_the_rest_as("command"), short_help="Run scenarios over a matrix of combinations."
)
@click.argument("file", required=False, metavar="[FILE.toml] [-- COMMAND]", type=click.Path())
@options.of(MatrixOptions)
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Run a matrix file's scenarios, or a command after --, in every combination. The same command resumes.

    \b
    Examples:
      bisect matrix nightly.toml --dry-run
      bisect matrix --torch 2.4..2.8 --with '.[test]' -- pytest
      bisect matrix nightly.toml --baseline ci/baseline --fail-on regression
    """
    from torchbisect.api.matrix import matrix

    result = call_with_progress(matrix, **arguments)
    print_result(result.json, result.text, as_json)
    sys.exit(0 if result.accepted else 1)
