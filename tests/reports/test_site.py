"""On simulated logs, in Chromium."""

import os
import shutil
import socket
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from simulated_logs import PASSED, SKIPPED, Simulated, every_status, large, raised, two_libraries
from torchbisect.api.publish import publish
from torchbisect.model.combination import Combination
from torchbisect.model.outcome import Attestation
from torchbisect.pytorch.lean.form import lean


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("BISECT_REQUIRE_CHROMIUM") else pytest.skip)("no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a log's site from the disk, and fails on any error, and on any request beyond the page."""
    trouble, pages = [], []

    def visit(log, **settings):
        index = publish(log.save(tmp_path / "log"), output=tmp_path / "site")
        page = browser.new_page(offline=True, **settings)
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on("request", lambda request: request.url.startswith(index.as_uri()) or trouble.append(request.url))
        page.goto(index.as_uri())
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not trouble


def test_each_of_several_libraries_has_its_requirement_in_its_row(browser, tmp_path):
    page = browser.new_page(offline=True)
    page.goto(publish(*two_libraries(tmp_path), output=tmp_path / "site").as_uri())
    expect(page.locator("#grid tbody th span")).to_have_text(["loose 0.9", "no torch", "strict 2.0", "torch>=2.4"])
    expect(page.locator("#declared li").last).to_have_text("strict[torch] 2.0 declares torch>=2.4, passes 2.4.1.")
    page.close()


def test_every_status_looks_different_without_colour(visit):
    cells = visit(every_status()).locator("#grid td")
    assert cells.all_text_contents() == ["✓", "✕", "1/3", "?", "", "\N{EN DASH}", "·"]
    assert "gradient" in cells.nth(4).evaluate("cell => getComputedStyle(cell).backgroundImage")


def test_a_lean_cell_is_marked_and_explained(visit):
    log = Simulated().run("2.0.0", PASSED).run("2.1.0", PASSED)
    question, *_, locked, seen = log.records
    packages = (replace(locked.lock.packages[0], filename="torch-linux_x86_64.whl"),)
    full = replace(locked.lock, cuda="12.1", packages=packages)
    form = lean(full, compiles=False)
    log.records[0] = replace(question, trust_lean=True)
    log.records[-2:] = [replace(locked, lock=lock) for lock in (full, form)]
    log.records.append(replace(seen, trial=replace(seen.trial, lean=True), lock=form.id))
    page = visit(log)
    assert page.locator("#grid td[class]").all_text_contents() == ["✓", "✓†"]
    expect(page.locator("#hint")).to_contain_text("†: in a lean environment")
    page.get_by_label("pass (lean)").click()
    expect(page.get_by_role("dialog")).to_contain_text("bisect shell 2.1.0 --lean")


def test_a_click_shows_the_evidence_and_the_address_keeps_it(visit):
    page = visit(every_status())
    page.locator("td.fail").click()
    page.reload()
    panel = page.get_by_role("dialog")
    for text in ('File "repro.py", line 3', "bisect shell 2.1.0 -- python repro.py", "3.11.9", "abababababab"):
        expect(panel).to_contain_text(text)


def test_filters_survive_a_reload(visit):
    page = visit(large(12, 10))
    page.get_by_role("searchbox").fill("case_1")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("torch", exact=True).select_option("2.1.0")
    page.locator("#legend [value=fail]").click()
    page.reload()
    assert page.locator("tbody th").all_text_contents() == ["case_1", "case_10", "case_11"]
    expect(page.locator("#grid td")).to_have_count(3)
    page.get_by_role("button", name="Reset").click()
    page.get_by_role("button", name="Swap axes").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    assert page.url.endswith("#swap=yes")


def test_the_keyboard_reaches_opens_and_closes_a_cell(visit):
    page = visit(large(3, 10))
    page.locator("#legend button").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_be_focused()
    expect(page.get_by_role("dialog")).to_contain_text("bisect shell 2.2.0 -- python case_1.py")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator("tbody tr").nth(1).locator("td").nth(2)).to_be_focused()


def test_a_metrics_line_never_joins_two_machines(visit):
    log = Simulated()
    for minor in range(4):
        log.run(f"2.{minor}.0", PASSED, metrics=(("seconds", 10.0**minor),), node=f"node-{minor // 2}")
    page = visit(log)
    expect(page.locator("#plot circle")).to_have_count(4)
    expect(page.locator("#plot path")).to_have_count(2)
    expect(page.locator("#plot")).to_contain_text("Logarithmic")


def test_a_dark_phone_scrolls_the_table_and_not_the_page(visit):
    page = visit(large(5, 40), viewport={"width": 360, "height": 740}, color_scheme="dark")
    page.locator("td.fail").last.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.get_by_role("dialog").bounding_box()["width"] == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 17, 22)"


def test_markup_in_names_and_messages_stays_text(visit):
    markup = "</script><img src=x>"
    page = visit(Simulated(markup, title=markup).run("2.0.0", raised(markup)))
    page.locator("td.fail").click()
    expect(page.locator("h1")).to_have_text(markup)
    expect(page.locator("#detail pre")).to_contain_text(markup)
    expect(page.locator("img")).to_have_count(0)


@pytest.mark.slow
def test_ten_thousand_cells_are_drawn_and_opened_quickly(visit):
    page = visit(large(200, 50))
    expect(page.locator("#grid td")).to_have_count(10_000)
    timed = (
        "() => {{ const start = performance.now(); {}; document.body.offsetHeight; return performance.now() - start }}"
    )
    assert min(page.evaluate(timed.format("drawAll()")) for _ in range(3)) < 1500
    assert min(page.evaluate(timed.format(f"openCell(table.cells[{n}])")) for n in range(3)) < 500


def test_nothing_of_the_machine_is_published(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu-box-7")
    monkeypatch.setenv("DEPLOY", "v4lue-0f-a-variable")
    told = "on gpu-box-7, /home/ada/data/x.pt, v4lue-0f-a-variable, https://bob:hunter2@wheels.corp.example/simple"
    log = Simulated().plan("2.0.0", "2.1.0", Combination("env:/home/ada/venv")).refuse("2.1.0", told)
    log.run("2.0.0", raised(told, stdout="printed-secret"), node="node-name", metrics=(("wall", 1.0),))
    log.run("env:/home/ada/venv", PASSED, attestation=Attestation(strays=("/home/ada/lib/libcudnn.so",)))
    site = publish(log.save(tmp_path / "log"), output=tmp_path / "site").parent
    assert sorted(path.name for path in site.glob("[!.]*")) == ["badge.svg", "data.json", "index.html"]
    published = "".join(path.read_text() for path in site.iterdir())
    assert "x.pt" in published
    for private in (
        "gpu-box",
        "/ada",
        "v4lue",
        "hunter2",
        "corp.example",
        "printed-secret",
        "node-name",
        str(tmp_path),
    ):
        assert private not in published


@pytest.mark.parametrize(
    ("outcomes", "words"),
    [
        ([PASSED, PASSED], "2 releases pass, 2.0.0 to 2.1.0"),
        ([PASSED, raised()], "1 of 2 releases pass"),
        ([PASSED, SKIPPED], "1 of 2 releases pass"),
        ([SKIPPED], "not measured"),
    ],
)
def test_the_badge_claims_only_measured_passes(tmp_path, outcomes, words):
    log = Simulated().plan("1.0.0").refuse("1.0.0", rule="metadata")
    for minor, outcome in enumerate(outcomes):
        log.run(f"2.{minor}.0", outcome)
    publish(log.save(tmp_path), output=tmp_path)
    assert ElementTree.parse(tmp_path / "badge.svg").findtext("{*}title") == f"torch: {words}"


def test_only_its_own_page_is_replaced(tmp_path):
    results = every_status().save(tmp_path / "log")
    publish(results, output=tmp_path)
    publish(results, output=tmp_path).write_text("my home page")
    assert publish(results, output=tmp_path).name == "index_2.html"
    assert (tmp_path / "index.html").read_text() == "my home page"


def test_the_users_data_and_badge_stay_and_the_page_links_to_ours(tmp_path):
    results = every_status().save(tmp_path / "log")
    for name in ("data.json", "badge.svg"):
        (tmp_path / name).write_text("mine")
    page = publish(results, output=tmp_path).read_text()
    assert (tmp_path / "data.json").read_text() == (tmp_path / "badge.svg").read_text() == "mine"
    assert 'href="data_2.json"' in page
    assert 'href="badge_2.svg"' in page


def test_a_site_without_its_manifest_is_replaced_in_place_and_the_old_one_kept(tmp_path):
    results = every_status().save(tmp_path / "log")
    site = tmp_path / "site"
    old_page = publish(results, output=site).read_text() + "my footer"
    (site / "index.html").write_text(old_page)
    (site / ".bisect-site.json").unlink()
    publish(results, output=site)
    assert sorted(path.name for path in site.glob("[!.]*")) == ["badge.svg", "data.json", "index.html"]
    assert (site / ".bisect-kept" / "index.html").read_text() == old_page
