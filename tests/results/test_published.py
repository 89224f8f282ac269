"""The committed tables, against boundaries that were measured without this project's code."""

import json
import tomllib
from pathlib import Path

import pytest

from torchbisect.api.table import table
from torchbisect.readers.matrix import Axis, read_matrix

RESULTS = Path(__file__).parents[2] / "results"
NEVER = "never"

# The scenario, a release that passes, the next one, which fails, and the first to pass again. None is unknown.
BOUNDARIES = [
    ("module_children_reorder", "2.4.1", "2.5.0", NEVER),
    ("load_numpy_scalar_checkpoint", "2.5.1", "2.6.0", NEVER),
    ("mha_sliding_window_nan", "2.2.2", "2.3.0", "2.4.1"),
    ("sdpa_nan_query", "2.4.1", "2.5.0", "2.6.0"),
    ("collate_bytes", "1.13.1", "2.0.0", "2.0.1"),
    ("half_times_empty_segfault", "2.0.1", "2.1.0", "2.1.2"),
    ("plateau_verbose_kwarg", "2.6.0", "2.7.0", None),
    ("batched_solve_two_threads", "1.13.1", "2.0.0", None),
    ("poisson_fractional_log_prob", "1.7.1", "1.8.0", None),
    ("upsample_old_pickle", "1.10.2", "1.11.0", "2.1.0"),
    ("backward_pre_hook_gradient", None, "2.0.0", "2.0.1"),
    ("cosine_similarity_memory", "2.1.1", "2.1.2", None),
    ("von_mises_sample_hang", None, "2.0.1", "2.2.0"),
    ("legacy_cholesky", "2.13.0", "2.14.0", NEVER),
    ("compile_raise_in_autocast", "2.6.0", "2.7.0", "2.7.1"),
]


@pytest.fixture(scope="module")
def regressions():
    cells = table(RESULTS / "regressions").cells
    return {name: dict(zip(own["torch"], own["status"], strict=True)) for name, own in cells.groupby("scenario")}


def span(statuses, first, before):
    releases = list(statuses)
    return {statuses[release] for release in releases[releases.index(first) : before and releases.index(before)]}


@pytest.mark.parametrize(("scenario", "last_good", "first_bad", "fixed_in"), BOUNDARIES)
def test_the_regression_table_agrees_with_a_known_boundary(regressions, scenario, last_good, first_bad, fixed_in):
    statuses = regressions[scenario]
    assert statuses[first_bad] == "fail"
    if last_good:
        assert span(statuses, last_good, first_bad) == {"pass"}
    if fixed_in == NEVER:
        assert span(statuses, first_bad, None) == {"fail"}
    elif fixed_in:
        assert (span(statuses, first_bad, fixed_in), statuses[fixed_in]) == ({"fail"}, "pass")


def test_the_regression_table_agrees_where_there_is_no_boundary(regressions):
    assert span(regressions["collate_bytes"], "2.2.0", "2.4.0") == {"pass"}
    assert span(regressions["floor_divide_negative"], "1.11.0", "1.13.0") == {"fail"}


def test_the_shipped_facts_are_those_of_the_builds_table():
    logs = sorted((RESULTS / "builds").glob("*.jsonl"))
    attested = json.loads(table(*logs).render("json"))["attestations"].values()
    shipped = tomllib.loads((RESULTS.parent / "bisect/torchbisect/pytorch/measured.toml").read_text())["builds"]
    kernels = [
        {(build["built_for_cuda"], *build["architectures"]) for build in builds if build.get("architectures")}
        for builds in (attested, shipped)
    ]
    assert kernels[0] == kernels[1]
    assert ("10.2", "sm_37", "sm_50", "sm_60", "sm_70") in kernels[0]


@pytest.mark.parametrize("path", sorted(RESULTS.glob("*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_each_matrix_file_names_scripts_that_exist(path):
    scenarios = read_matrix(path).scenarios
    assert scenarios
    assert all(Path(scenario.target).is_file() for scenario in scenarios)


def test_each_library_of_the_ecosystem_is_alone_and_on_the_same_releases():
    matrices = [read_matrix(path) for path in (RESULTS / "ecosystem").glob("*.toml")]
    assert len({matrix.library for matrix in matrices} - {""}) == len(matrices) >= 12
    assert {(matrix.packages, matrix.axes) for matrix in matrices} == {((), (Axis("torch", "2.0..", minors=True),))}
    # An edit to any file in a scenario's folder sets its trials aside.
    assert len({Path(matrix.scenarios[0].target).parent for matrix in matrices}) == len(matrices)


def test_the_ecosystem_table_has_a_result_for_every_library_on_every_release():
    folder = RESULTS / "ecosystem"
    cells = table(*sorted(folder.glob("*.jsonl"))).cells
    libraries = {path.stem for path in folder.glob("*.toml")}
    assert set(cells["scenario"]) == libraries
    assert len(cells) == len(libraries) * cells["torch"].nunique()
    assert set(cells["status"]) == {"pass", "fail", "excluded"}
