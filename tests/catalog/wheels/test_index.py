"""Indexes as they are met, beside what the simple index API prescribes."""

import json
from datetime import UTC, datetime

import pytest

from standins.packages import wheel
from torchbisect.catalog.builds.pip_builds import bundled_libraries
from torchbisect.catalog.wheels import uv
from torchbisect.model.combination import Source
from torchbisect.model.errors import MachineryError, UnbuildableError

JSON = "application/vnd.pypi.simple.v1+json"


def serve_page(index, monkeypatch, path, text, media_type="text/html"):
    content = index.content
    page = (media_type, text.encode())
    monkeypatch.setattr(index, "content", lambda asked, accept: page if asked == path else content(asked, accept))


def test_what_pytorchs_index_forbids_is_absent_and_any_other_refusal_is_a_fault(open_catalog, own_index, monkeypatch):
    monkeypatch.setenv("BISECT_PYTORCH_INDEX", own_index.pytorch_url)
    with pytest.raises(UnbuildableError, match="No index has"):
        open_catalog(own_index).release("2.5.1+cu999", Source.PIP, True)
    own_index.fail(403)
    with pytest.raises(MachineryError, match="403"):
        open_catalog(own_index).index.wheels("six")
    monkeypatch.setenv("BISECT_PYTORCH_INDEX", own_index.pytorch_url.replace("://", "://me:wrong@"))
    with pytest.raises(MachineryError, match="403"):
        open_catalog(own_index).release("2.5.1+cpu", Source.PIP, True)


def test_a_yanked_file_gives_way_to_another_of_its_release(open_catalog, own_index):
    kept = wheel("one", "1.0")
    own_index.add(kept, wheel("one", "1.0", tag="cp311-none-any", yanked=True))
    assert [one.filename for one in uv.resolve(open_catalog(own_index).index, uv.WheelRequest("3.11", ("one",)))] == [
        kept.filename
    ]


@pytest.mark.parametrize("text", ["one-1.0+cpu-py3-no..&gt;", "cpu/one-1.0%2Bcpu-py3-none-any.whl"])
def test_a_link_is_known_by_its_address_where_its_text_is_no_file_name(open_catalog, own_index, monkeypatch, text):
    built = wheel("one", "1.0+cpu")
    anchor = f'<a href="/files/one-1.0%2Bcpu-py3-none-any.whl#sha256={built.sha256.upper()}">{text}</a>'
    serve_page(own_index, monkeypatch, "/links", anchor)
    [found] = open_catalog(own_index, find_links=(f"{own_index.root}/links?key=1",)).index.wheels("one")
    assert (found.filename, found.sha256) == (built.filename, built.sha256)


def test_a_json_page_may_have_relative_links_an_empty_reason_and_unknown_fields(open_catalog, own_index, monkeypatch):
    name = "one-1.0-py3-none-any.whl"
    file = {"filename": name, "url": f"../../files/{name}", "hashes": {"sha256": "AB"}, "yanked": "", "size": 7}
    file |= {"upload-time": "2024-05-06T07:08:09.123456Z", "requires-python": None, "_mirrored": True}
    page = {"meta": {"api-version": "1.9"}, "name": "one", "files": [file]}
    serve_page(own_index, monkeypatch, "/simple/one/", json.dumps(page), JSON)
    [found] = open_catalog(own_index).index.wheels("one")
    assert (found.url, found.sha256, found.yanked, found.size) == (f"{own_index.root}/files/{name}", "ab", True, 7)
    assert found.uploaded == datetime(2024, 5, 6, 7, 8, 9, 123456, UTC)


@pytest.mark.parametrize("text", ['{"error": "log in"}', '{"meta": {"api-version": "2.0"}, "files": []}', "{"])
def test_json_of_another_kind_is_not_taken_for_an_empty_page(open_catalog, own_index, monkeypatch, text):
    serve_page(own_index, monkeypatch, "/simple/one/", text, JSON)
    with pytest.raises(MachineryError, match="is not a page of a package index"):
        open_catalog(own_index).index.wheels("one")


def test_a_wheel_that_is_listed_without_a_hash_is_measured_even_after_a_cut(open_catalog, own_index, monkeypatch):
    built = wheel("one", "1.0")
    own_index.add(built)
    serve_page(own_index, monkeypatch, "/simple/one/", f'<a href="/files/{built.filename}">{built.filename}</a>')
    own_index.cut("whl$", times=1)
    index = open_catalog(own_index).index
    package = index.package(index.wheels("one")[0])
    assert (package.sha256, package.size) == (built.sha256, len(built.data))


def test_a_wheels_names_are_read_from_a_host_that_counts_no_range_from_the_end(open_catalog, own_index):
    own_index.add(wheel("one", "1.0", {"torch/lib/libcudnn.so.8": "", "torch/version.py": ""}))
    own_index.ranges_from_end = False
    catalog = open_catalog(own_index)
    assert bundled_libraries(catalog, catalog.index.wheels("one")[0].package()) == ("libcudnn.so.8",)


def test_a_private_project_with_no_wheel_that_fits_still_hides_the_public_one(open_catalog, own_index):
    own_index.add(wheel("six", "9.0", tag="py3-none-win_amd64"))
    own_index.wheels = own_index.wheels[-1:]
    catalog = open_catalog(indexes=(own_index.url,))
    assert (catalog.index.wheels("six"), bool(catalog.index.wheels("numpy"))) == ((), True)
    with pytest.raises(UnbuildableError):
        uv.resolve(catalog.index, uv.WheelRequest("3.11", ("six",)))


def test_a_command_that_resolves_often_stops_reading_the_same_pages(open_catalog, own_index):
    index = open_catalog(own_index).index
    for number in range(12):
        own_index.requests.clear()
        assert [one.name for one in uv.resolve(index, uv.WheelRequest("3.11", (f"six!={number}",)))] == ["six"]
    assert own_index.requests == []


def test_an_index_that_gives_no_sizes_is_asked_for_them(open_catalog, own_index):
    own_index.add(built := wheel("one", "1.0"))
    own_index.json = own_index.ranges = False
    index = open_catalog(own_index).index
    assert index.package(index.wheels("one")[0]).size == len(built.data)
