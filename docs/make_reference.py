"""Writes docs/reference.md from the declarations of the commands, their options and the variables."""

import inspect
from pathlib import Path

import click

from torchbisect.cli.main import main
from torchbisect.cli.options import options_by_section
from torchbisect.model.variables import OWN_VARIABLES

PAGE = Path(__file__).with_name("reference.md")

INTRODUCTION = """\
# Commands, options and variables

`bisect COMMAND --help` prints the same texts. `make reference` writes this page, so do not edit it.
An option marked + can be given several times.
"""

OTHER_TOOLS = """\
bisect also follows other tools' settings: pip's, uv's and conda's [indexes, proxies and certificates](sources.md),
`DOCKER_HOST`, `CUDA_VISIBLE_DEVICES` for [the choice of GPUs](gpus.md), `RAY_ADDRESS` for [a cluster](clusters.md), and
`NO_COLOR`.
"""


def reference() -> str:
    """Return the whole page, as Markdown."""
    root = click.Context(main, info_name="bisect")
    blocks = [INTRODUCTION]
    described: dict[str, str] = {}
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        blocks += _command_blocks(click.Context(command, root, info_name=name), described)
    rows = [f"| `{variable.name}` | {variable.help} |" for variable in OWN_VARIABLES]
    blocks += ["## Variables\n", _table("variable", rows), OTHER_TOOLS]
    return "\n".join(blocks)


def _command_blocks(context: click.Context, described: dict[str, str]) -> list[str]:
    """Describe one command. `described` has the rows that earlier commands printed, which are only named again."""
    command = context.command
    usage = " ".join(["bisect", context.info_name, *command.collect_usage_pieces(context)])
    description = inspect.cleandoc(command.help).partition("\b")[0].strip()
    blocks = [f"## {context.info_name}\n", f"`{usage}`\n", f"{description}\n"]
    shared: dict[str, list[str]] = {}
    for section, options in options_by_section(command).items():
        rows = []
        for option in options:
            row = _row(option, context)
            if row in described:
                shared.setdefault(described[row], []).append(f"`{option.opts[-1]}`")
            else:
                described[row] = context.info_name
                rows.append(row)
        if rows:
            blocks.append(_table(section, rows))
    for earlier, flags in shared.items():
        blocks.append(f"As for [{earlier}](#{earlier}): {', '.join(flags)}.\n")
    return blocks


def _row(option: click.Option, context: click.Context) -> str:
    """Describe one option as a row of a table."""
    spelling, _ = option.get_help_record(context)
    mark = " +" if option.multiple else ""
    cells = (f"`{spelling}`{mark}", option.help.replace("<", "&lt;"))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _table(heading: str, rows: list[str]) -> str:
    return "\n".join([f"| {heading} | |", "| --- | --- |", *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
