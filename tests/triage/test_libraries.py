"""Which library triage varies, and what it installs beside it. Every release and requirement here is made up."""

from datetime import date

import pytest

from torchbisect.catalog.builds.release import TorchRelease
from torchbisect.catalog.wheels.metadata import WheelMetadata
from torchbisect.model.combination import Source
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import plan_attempts
from torchbisect.triage.case import Case
from torchbisect.triage.fingerprint import Fingerprint
from torchbisect.triage.reproduction import nearest_reproduction

DAYS = {"1.0.0": date(2022, 1, 1), "1.1.0": date(2023, 1, 1), "1.2.0": date(2024, 1, 1)}
TORCHES = [TorchRelease("2.1.0", Source.PIP, ("3.11",), date(2022, 6, 1), 0)]
REQUIRES = {
    "scipy": ("numpy", 'torch; extra == "test"'),
    "pandas": ("numpy",),
    "matplotlib": ("pandas>=0.1",),
    "seaborn": ("matplotlib",),
    "transformers": ('torch; extra == "torch"',),
    "timm": ("torch",),
    "diffusers": ("timm",),
    "tensordict": ("torch",),
    "torchrl": ("torch", "tensordict>={version}"),
}


def published(_project):
    return DAYS


def declared(project, version):
    if project not in REQUIRES:
        return None
    return WheelMetadata(tuple(line.format(version=version) for line in REQUIRES[project]))


def case_of(prose, *modules):
    script = "".join(f"import {module}\n" for module in modules) + f"{modules[0]}.go()"
    return Case(read_report(f"{prose}\n\n```python\n{script}\n```\n"), Fingerprint())


def attempts_for(prose, *modules):
    return plan_attempts(case_of(prose, *modules), TORCHES, published, declared, has_gpu=False)


def compared(library):
    return f"It works with {library} 1.0.0 but fails with {library} 1.1.0."


def test_a_library_with_no_use_for_torch_runs_without_it_in_its_time_and_then_as_of_today():
    first, last = attempts_for(compared("scipy"), "scipy")
    assert (first.spec("1.1.0"), first.held_torch) == ("torch=none,scipy=1.1.0,dated=yes", "none")
    assert first.remarks == ("Each release of scipy ran with the dependencies of its own time.",)
    assert (last.spec("1.1.0"), last.remarks) == ("torch=none,scipy=1.1.0", ())


def test_the_suggested_command_has_no_torch_either():
    case = case_of(compared("scipy"), "scipy").probable
    suggested = nearest_reproduction(case, TORCHES, published, declared, variants=False)
    assert suggested.good == "torch=none,scipy=1.0.0,dated=yes"


@pytest.mark.parametrize(
    "modules", [("timm",), ("diffusers",), ("transformers",), ("accelerate",), ("scipy", "torch"), ("scipy", "timm")]
)
def test_torch_stays_where_it_is_imported_required_offered_or_in_doubt(modules):
    assert attempts_for(compared(modules[0]), *modules)[0].rest.torch == "2.1.0"


@pytest.mark.parametrize(("library", "partner"), [("torchrl", "tensordict"), ("tensordict", "torchrl")])
def test_a_package_that_moves_in_step_follows_the_library_and_is_held_only_last(library, partner):
    attempts = attempts_for(f"{compared(library)}\n\n{partner}==1.1.0", library, partner)
    assert (attempts[0].packages, attempts[0].rest.dated) == ((partner,), True)
    assert (attempts[-1].package, attempts[-1].packages) == (library, (f"{partner}==1.1.0",))


def test_a_loosely_required_package_stays_as_reported():
    attempt = attempts_for(f"{compared('matplotlib')}\n\npandas==1.2.0", "matplotlib", "pandas")[0]
    assert attempt.packages == ("pandas==1.2.0",)


@pytest.mark.parametrize(
    "prose",
    [
        "Plotting breaks since the new `pandas` [version](https://example.org/v9.9.html) (`1.1.0`).",
        "It crashes after upgrading to [pandas](https://example.org) `1.1`.",
        "It fails with `pandas >= 1.1.0`.",
        "Plotting is broken.\n\n`pandas >= 1.1.0`",
        "Plotting is broken. I have pandas 1.1.0 here.",
    ],
)
def test_a_dependency_that_the_prose_names_is_varied_under_the_library_of_its_day(prose):
    attempt = attempts_for(prose, "seaborn")[0]
    assert (attempt.package, attempt.bad, attempt.series_before("1.1.0")) == ("pandas", "1.1.0", "1.0.0")
    assert attempt.packages == ("seaborn==1.1.0",)


def test_a_blamed_dependency_comes_before_the_library_which_stays_as_reported():
    attempt = attempts_for("It fails since pandas 1.1.0.\n\nseaborn==1.0.0", "seaborn")[0]
    assert (attempt.package, attempt.packages) == ("pandas", ("seaborn==1.0.0",))


def test_a_package_that_the_script_has_no_use_for_is_not_varied():
    assert {attempt.package for attempt in attempts_for("It fails since pandas 1.1.0.", "scipy")} == {"scipy"}


def test_a_development_build_is_run_as_the_releases_on_both_sides_of_it():
    attempt = attempts_for("It fails with scipy 1.2.dev0.", "scipy")[0]
    assert (attempt.bad, attempt.named) == ("1.2.0", ("1.1.0", "1.2.0"))


@pytest.mark.parametrize(
    "prose", ["It works on scipy 1 but fails on scipy 2.", "BUG: sum is 3 on scipy 1 but 4 on scipy 2."]
)
def test_the_older_of_two_major_versions_is_its_last_release(prose):
    days = DAYS | {"2.0.0": date(2025, 1, 1), "2.1.0": date(2026, 1, 1)}
    attempt = plan_attempts(case_of(prose, "scipy"), TORCHES, lambda _: days, declared, has_gpu=False)[0]
    assert (attempt.named, attempt.bad, attempt.remarks[:-1]) == (("1.2.0", "2.0.0"), "2.0.0", ())


@pytest.mark.parametrize(
    ("prose", "modules", "varied"),
    [
        ("It stops.", ("numpy", "pandas", "seaborn"), ["seaborn"]),
        ("Pandas gives the wrong sum.", ("pandas", "seaborn"), ["pandas"]),
        ("It stops.", ("timm",), ["timm", "torch"]),
        ("It stops.", ("scipy", "torch"), ["torch"]),
        ("It stops.", ("somebodys",), ["torch"]),
    ],
)
def test_without_any_version_the_library_that_the_report_is_about_is_varied(prose, modules, varied):
    assert list(dict.fromkeys(attempt.package for attempt in attempts_for(prose, *modules))) == varied


def test_without_any_version_a_linked_library_runs_in_its_last_few_series():
    days = dict.fromkeys(["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "0.5.0", "0.5.1"], date(2024, 1, 1))
    case = case_of("With scipy it stops, see https://github.com/ann/widgets/pull/3.", "scipy", "widgets")

    def metadata(project, _version):
        return WheelMetadata((), (("Source", f"https://github.com/ann/{project}"),))

    attempt = plan_attempts(case, TORCHES, lambda _: days, metadata, has_gpu=False)[0]
    assert (attempt.package, attempt.held_torch) == ("widgets", "none")
    assert attempt.named == ("0.2.0", "0.3.0", "0.4.0", "0.5.0", "0.5.1")
    assert attempt.remarks[0] == "The report gives no version of widgets, so its last few series were tried."


def attempt_with_block(prose, *rows):
    block = "".join(f"# {row}\n" for row in ("/// script", *rows, "///"))
    report = read_report(f"{prose}\n\n```python\n{block}import pandas, seaborn\nseaborn.go()\n```\n")
    return plan_attempts(Case(report, Fingerprint()), TORCHES, published, declared, has_gpu=False)[0]


@pytest.mark.parametrize("requirement", ["pandas==1.1.0", "pandas >= 1.1", "pandas @ git+https://example.org/p@v1.1.0"])
def test_a_scripts_block_gives_versions_and_packages_and_no_options(requirement):
    dependencies = f'dependencies = ["{requirement}", "widgets>=0.1", "gadgets==1.0.0"]'
    attempt = attempt_with_block("It stops.", dependencies, "[tool.bisect]", 'good = "pandas=1.0.0"')
    assert (attempt.package, attempt.named) == ("pandas", ("1.1.0",))
    assert set(attempt.packages) == {"seaborn==1.1.0", "widgets", "gadgets==1.0.0"}
    assert attempt.script == "import pandas, seaborn\nseaborn.go()\n"


@pytest.mark.parametrize(("stated", "pin"), [("", "seaborn==1.1.0"), ("seaborn: 1.0.1.dev3", "seaborn==1.0.0")])
@pytest.mark.parametrize(
    "rows",
    [
        ['dependencies = ["seaborn[all]@git+https://example.org/s@main", "private @ https://example.org/p.zip"]'],
        ['dependencies = ["seaborn", "private"]', "[tool.uv.sources]", 'seaborn.git = "s"', 'private.path = "."'],
    ],
)
def test_the_release_of_its_time_stands_for_a_build_from_an_address(rows, stated, pin):
    assert attempt_with_block(f"It fails since pandas 1.1.0.\n\n{stated}", *rows).packages == (pin,)
