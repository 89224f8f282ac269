"""Commands that are given a nightly, which has no hash and comes in several CUDA variants."""

import pytest


@pytest.mark.parametrize(
    ("options", "variant"),
    [(["--driver", "535"], "cu126"), (["--driver", "595"], "cu134"), (["--gpu", "7.0"], "cu126"), ([], "cpu")],
)
def test_the_listed_nightly_fits_the_driver_and_the_gpu(bisect, options, variant):
    done = bisect.in_process("list", "--torch", "nightly", *options, "--json")
    assert [one["torch"] for one in done.json["builds"]] == [f"2.8.0.dev20250408+{variant}"], done.stderr


def test_a_build_context_holds_the_hash_that_the_index_does_not_give(bisect, index, tmp_path):
    done = bisect("build", "nightly", "--dockerfile", "context")
    assert done.returncode == 0, done.stderr
    name = "torch-2.8.0.dev20250408+cpu-cp311"
    [served] = [one for one in index.pytorch["nightly/cpu"] if one.filename.startswith(name)]
    assert f"torch=={served.version} --hash=sha256:{served.sha256}" in (tmp_path / "context/lock/wheel.txt").read_text()
