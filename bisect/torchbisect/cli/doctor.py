"""The command line of `bisect doctor`."""

import sys
from typing import Any

import click

from torchbisect.cli import options
from torchbisect.cli.answers import call_with_progress, print_result
from torchbisect.model.errors import MachineryError
from torchbisect.model.options import DoctorOptions


@click.command("doctor", cls=options.SectionedCommand)
@click.argument("spec", required=False)
@options.of(DoctorOptions)
@click.option("--strict", is_flag=True, help="Exit with 3 if anything is broken, or no sandbox is ok.")
@options.as_json
def command(strict: bool, as_json: bool, **arguments: Any) -> None:
    """Check the sandboxes, the GPU, the disk and the indexes.

    It runs a tiny trial on each backend, says what works, and how to fix the rest. The first time, it fetches Python
    and the base files, which every search needs. With a SPEC, such as env:PATH, the trial runs in that environment.

    \b
    Examples:
      bisect doctor
      bisect doctor --strict
      bisect doctor env:.venv --offline --json
    """
    from torchbisect.api.doctor import doctor
    from torchbisect.reports.diagnosis import show_diagnosis

    diagnosis = call_with_progress(doctor, **arguments)
    print_result(diagnosis, show_diagnosis(diagnosis), as_json)
    if strict and not diagnosis.is_sound:
        sys.exit(MachineryError.exit_code)
