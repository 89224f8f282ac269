"""The command line of `bisect list`."""

from typing import Any

import click

from torchbisect.cli import options
from torchbisect.cli.answers import call_with_progress, print_result
from torchbisect.model.options import ListOptions


@click.command("list", cls=options.SectionedCommand)
@options.of(ListOptions)
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """List the builds of torch, and which fit a GPU and driver.

    \b
    Examples:
      bisect list
      bisect list --source pip,conda --torch 2.4..
      bisect list --gpu "RTX 3090" --driver 535
    """
    from torchbisect.api.list import list_builds
    from torchbisect.reports.builds import show_builds

    builds = call_with_progress(list_builds, **arguments)
    asks_for_fit = bool(arguments["gpu"] or arguments["driver"])
    print_result({"format": 1, "builds": builds}, show_builds(builds, asked=asks_for_fit), as_json)
