import datetime

import pytest

from standins import releases
from standins.packages import wheel
from torchbisect.catalog.builds.release import ShippedLibraries
from torchbisect.model.combination import Combination, Source
from torchbisect.model.errors import InputError, UnbuildableError

PIP, CONDA = Source.PIP, Source.CONDA
BASE = Combination("2.5.1")


def test_releases_are_the_final_ones_in_order_with_pythons_and_dates(catalog):
    found = catalog.releases(PIP, False)
    assert [one.version for one in found] == list(releases.TORCH)
    assert (found[1].pythons, found[1].date) == (("3.10", "3.11"), datetime.date(2023, 10, 4))
    assert tuple(one.version for one in catalog.releases(CONDA, True)) == releases.CONDA_TORCH


def test_a_python_that_no_channel_has_is_not_offered(open_catalog, own_index):
    own_index.add(*(wheel("torch", "3.0.0", tag=f"{tag}-{tag}-linux_x86_64") for tag in ("cp312", "cp313")))
    assert open_catalog(own_index).release("3.0.0", PIP, False).pythons == ("3.12",)


def test_a_release_that_came_out_after_the_cache_was_filled_is_found(open_catalog, own_index):
    open_catalog(own_index).releases(PIP, False)
    own_index.add(wheel("torch", "3.0.0"))
    assert open_catalog(own_index).select("torch", "3.0.0", None, PIP, False) == ("3.0.0",)


def test_a_source_that_lacks_a_release_says_so(catalog):
    with pytest.raises(UnbuildableError, match=r"conda has no CPU build of torch 2\.5\.0"):
        catalog.release("2.5.0", CONDA, False)
    with pytest.raises(InputError, match=r"Nearest releases: 2\.4\.1, 2\.5\.0"):
        catalog.select("torch", "2.4.7", None, PIP, False)


@pytest.mark.parametrize(
    ("axis", "text", "expected"),
    [
        ("torch", "2.2..2.2", "2.2.0 2.2.2"),
        ("torch", "2.2.1", "2.2.1"),
        ("torch", "2.1.0+cu118", "2.1.0+cu118"),
        ("torch", "2.4.1+cpu..2.5.0+cpu", "2.4.1+cpu 2.5.0+cpu"),
        ("torch", "nightly", "2.8.0.dev20250408+cpu"),
        ("torch", "nightly+cu126", "2.8.0.dev20250408+cu126"),
        ("torch", "2.8.0.dev20250405..nightly", "2.8.0.dev20250405+cpu 2.8.0.dev20250407+cpu 2.8.0.dev20250408+cpu"),
        ("python", "all", "3.11 3.12"),
        ("python", "3.9.4", "3.9.4"),
        ("cuda", "all", "12.1 12.2 12.3 12.4 12.6 12.8"),
        ("cuda", "12.4.127", "12.4.127"),
        ("cuda", "11.8", "11.8"),
        ("cudnn", "all", " ".join(releases.CUDNN)),
        ("cudnn", "9.5", "9.5.1.17"),
        ("numpy", "1.26..2.0", "1.26.0 1.26.4 2.0.0"),
        ("numpy", "none", "none"),
    ],
)
def test_a_range_means_these_values(catalog, axis, text, expected):
    assert catalog.select(axis, text, BASE, PIP, False) == tuple(expected.split())


def test_with_a_gpu_a_nightly_is_a_cuda_build(catalog):
    assert catalog.select("torch", "2.8.0.dev20250402", None, PIP, True) == ("2.8.0.dev20250402+cu134",)


def test_conda_has_its_own_values(catalog):
    base = Combination("2.5.1", CONDA)
    assert catalog.select("cudnn", "9.4..9.5.0", base, CONDA, True) == ("9.4.0.58", "9.5.0.50")
    assert catalog.select("six", "1.16..", base, CONDA, False) == ("1.16.0", "1.17.0")
    with pytest.raises(InputError, match="No conda channel has nothing-such"):
        catalog.select("nothing-such", "all", base, CONDA, False)


def test_pytorchs_indexes_are_contacted_only_on_request(open_catalog, own_index, monkeypatch):
    monkeypatch.setenv("BISECT_PYTORCH_INDEX", own_index.pytorch_url)
    base = Combination("2.1.0")
    assert "11.8" not in open_catalog().select("cuda", "all", base, PIP, True)
    assert own_index.requests == []
    assert open_catalog(indexes=("pytorch",)).select("cuda", "all", base, PIP, True)[:2] == ("11.8", "12.1")


@pytest.mark.parametrize(
    ("axis", "one", "other", "expected"),
    [
        ("cudnn", "9.3.0.75", "9.1.0.70", "9.1.0.70 9.2.1.18 9.3.0.75"),
        ("cuda", "12.2.140", "12.4.127", "12.2.140 12.3.101 12.4.127"),
        ("cuda", "12.4", "12.8", "12.4 12.6 12.8"),
        ("numpy", "1.26.0", "2.0.0", "1.26.0 1.26.4 2.0.0"),
        ("numpy", "none", "2.0.0", "none 2.0.0"),
        ("torch", "2.2.0", "2.3.0", "2.2.0 2.2.2 2.3.0"),
        (
            "torch",
            "2.8.0.dev20250404+cpu",
            "2.8.0.dev20250407+cpu",
            "2.8.0.dev20250404+cpu 2.8.0.dev20250405+cpu 2.8.0.dev20250407+cpu",
        ),
    ],
)
def test_between_holds_both_ends_and_all_inside(catalog, axis, one, other, expected):
    assert catalog.between(axis, one, other, BASE) == tuple(expected.split())


def test_shipped_reads_the_libraries_and_sums_the_download(catalog, index):
    names = (
        "torch-2.6.0-cp311",
        "nvidia_cudnn_cu12-9.1.0.70",
        "nvidia_cuda_runtime_cu12-12.4",
        "numpy-2.2",
        "setuptools-75",
    )
    size = sum(len(one.data) for one in index.wheels if one.filename.startswith(names))
    assert catalog.shipped(catalog.release("2.6.0", PIP, False)) == ShippedLibraries("12.4.127", "9.1.0.70", size)
