"""The command line of `bisect table`."""

import click


@click.command(name="table", short_help="Print results as a compatibility table.")
@click.argument("results", nargs=-1, required=True, type=click.Path())
@click.option(
    "--format",
    type=click.Choice(["md", "csv", "json", "junit"]),
    default="md",
    help="Markdown, CSV, JSON, or JUnit XML for a CI service. Default: md.",
)
@click.option("--rows", multiple=True, metavar="AXES", help="The axes that run down, such as scenario or torch,python.")
@click.option("--columns", multiple=True, metavar="AXES", help="The axes that run across.")
def command(results: tuple[str, ...], format: str, rows: tuple[str, ...], columns: tuple[str, ...]) -> None:
    """Print the results of `matrix` or `run` as a compatibility table. Several machines' results are merged.

    \b
    Examples:
      bisect table results/runs/nightly
      bisect table results/runs/cudnn --rows torch --columns cudnn
      bisect table from-v100/ from-t4/ --format csv > cells.csv
    """
    from torchbisect.api.table import table

    click.echo(table(*results, rows=rows, columns=columns).render(format), nl=False)
