"""The command line of `bisect run`."""

from typing import Any

import click

from torchbisect.cli import options
from torchbisect.cli.answers import call_with_progress, exit_with_answer
from torchbisect.model.options import RunOptions


@click.command("run", cls=options.passing_the_rest_as("arguments"))
@click.argument("scenario", required=False, metavar="[SCENARIO] [-- ARGS]", type=click.Path())
@options.of(RunOptions)
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Find the first failing combination, then explain it.

    SCENARIO is a script or a notebook; without one, ARGS is a command. It passes with exit 0, and says "cannot test
    here" with 125. One run of it is a trial.

    A SPEC is a torch release (2.4.1), a combination (torch=2.4.1,cudnn=9.1), your own environment (env:PATH), a day
    (2025-01-15), a commit's lock file (git:REV), or a file: a lock, environment.yml, or the output of pip freeze,
    conda list or collect_env.

    \b
    Examples:
      bisect run repro.py
      bisect run repro.py --good 2.3.1 --bad 2.6.0 -- --epochs 1
      bisect run repro.py --torch 2.5.1 --cudnn all
      bisect run repro.py --good old-freeze.txt --bad new-freeze.txt
      bisect run repro.py --good git:HEAD~1 --bad uv.lock
      bisect run repro.ipynb --with transformers --good 2025-01-15
      bisect run --with pytest --bad 2.6.0 -- pytest tests/test_model.py
    """
    from torchbisect.api.answer import SearchInterrupt
    from torchbisect.api.run import run

    try:
        answer = call_with_progress(run, **arguments)
    except SearchInterrupt as interrupt:
        click.echo(str(interrupt), err=True)
        answer = interrupt.answer
    exit_with_answer(answer, as_json)
