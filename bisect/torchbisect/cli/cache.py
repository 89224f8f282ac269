"""The command line of `bisect cache`."""

from typing import Literal

import click

from torchbisect.cli import options
from torchbisect.cli.answers import print_result


@click.command("cache")
@click.argument("action", type=click.Choice(["list", "prune"]), default="list")
@click.option("--keep", metavar="SIZE", help="With prune: keep this much of what was used last.")
@options.as_json
def command(action: Literal["list", "prune"], keep: str | None, as_json: bool) -> None:
    """List the stored environments, or remove those not in use.

    BISECT_CACHE chooses the store's folder, and BISECT_CACHE_LIMIT its size.

    \b
    Examples:
      bisect cache
      bisect cache prune --keep 10GB
      bisect cache prune
    """
    from torchbisect.api.cache import cache
    from torchbisect.reports.contents import show_contents

    contents = cache(action, keep=keep)
    print_result(contents, show_contents(contents), as_json)
