import click
import msgspec
import pytest

from torchbisect.cli.run import command
from torchbisect.model.digest import digest
from torchbisect.model.options import RunOptions, Sandbox

REPEATED = [
    "--no-lean",
    "--lean",
    "--backend local",
    "--bake",
    "--setup prepare",
    "--no-explain",
    "--with six --with numpy",
    "--timeout 2.5",
    "--good 2.3.1 --bad 2.6.0 --match nan",
]


def typed(words):
    given = command.make_context("run", ["repro.py", *words], parent=click.Context(command)).params
    return RunOptions(**{name: value for name, value in given.items() if name != "as_json"})


@pytest.mark.parametrize("line", REPEATED)
def test_the_command_that_repeats_a_search_keeps_each_option(line):
    assert " ".join(typed(line.split()).to_argv()) == line


def test_it_leaves_out_secrets_addresses_and_this_machines_business():
    line = "-e TOKEN=secret --index https://user:secret@example.org/simple --jobs 3 --fresh --results /somewhere"
    assert sorted(typed(line.split()).to_argv()) == ["--index", "-e", "TOKEN", "URL"]


def test_the_command_line_wins_over_a_scripts_block_and_packages_add_up():
    options = typed(["--good", "2.1.0", "--with", "six"]).with_script_block(
        {"good": "2.0.0", "bad": "2.2.0"}, ["numpy"]
    )
    assert (options.good, options.bad, options.packages) == ("2.1.0", "2.2.0", ("numpy", "six"))


def test_a_sandbox_has_the_identity_that_stored_logs_know_it_by():
    identity = Sandbox(variables=["A=b=c"], mount=["/"], bake=True).portable_sandbox().identity
    assert digest(msgspec.Raw(msgspec.json.encode(identity))) == "819e4895ca168722"
