"""The command line of `bisect publish`."""

import click


@click.command(name="publish", short_help="Write results as a static site, with a badge.")
@click.argument("results", nargs=-1, required=True, type=click.Path())
@click.option("-o", "--output", required=True, type=click.Path(), metavar="DIR", help="The site's folder.")
@click.option("--rows", multiple=True, metavar="AXES", help="The axes that run down, such as scenario or torch,python.")
@click.option("--columns", multiple=True, metavar="AXES", help="The axes that run across.")
def command(results: tuple[str, ...], output: str, rows: tuple[str, ...], columns: tuple[str, ...]) -> None:
    """Write index.html, data.json and badge.svg. The page needs no server, and loads nothing from elsewhere.

    \b
    Examples:
      bisect publish results/runs/nightly -o site
      bisect publish from-v100/ from-t4/ -o site --columns gpu,torch
    """
    from torchbisect.api.publish import publish

    click.echo(publish(*results, output=output, rows=rows, columns=columns))
