"""The site's files. The page holds its own style, script and data, so that it also opens from a disk."""

import base64
import hashlib
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import jinja2
import msgspec

from torchbisect.execution.own_files import OwnFiles
from torchbisect.matrices.cells.places import in_order, values_at
from torchbisect.matrices.rules.summary import MatrixSummary
from torchbisect.model.errors import InputError
from torchbisect.reports.scrub import scrubber
from torchbisect.reports.site.badge import render_badge
from torchbisect.reports.tables.declared import declared_by_scenario, declared_sentences
from torchbisect.reports.tables.document import date_of, table_json
from torchbisect.reports.tables.layout import TableLayout
from torchbisect.reports.tables.words import boundary_caveat, count_words

_SCRIPTS = ("model.js", "grid.js", "detail.js", "plot.js", "findings.js", "controls.js")
"""The page's scripts, in the order in which they are joined."""
_GENERATOR = '<meta name="generator" content="bisect">'
_HOW_OURS_LOOK: dict[str, Callable[[bytes], bool]] = {
    "index.html": lambda content: _GENERATOR.encode() in content,
    "data.json": lambda content: content.startswith(b'{"format":') and b'"attestations":' in content,
    "badge.svg": lambda content: b'role="img"><title>' in content and b'<clipPath id="round">' in content,
}
"""For each file's name, a test of whether bisect wrote that content. It is for folders without a manifest."""


def write_site(summary: MatrixSummary, layout: TableLayout, folder: Path) -> Path:
    """Write `index.html`, `data.json` and `badge.svg`, and return the page's path.

    Other files in `folder` stay. So does a file of the user's with one of these names: ours is then `data_2.json`.
    """
    data = msgspec.json.encode(table_json(summary)).decode()
    own_files = OwnFiles(folder, "site")
    try:
        for name, looks_like_ours in _HOW_OURS_LOOK.items():
            # A file that looks like ours but is not in the manifest may have been edited, so it is moved aside.
            own_files.retire_unrecorded(name, looks_like_ours)
        data_name = own_files.write("data.json", data)
        badge_name = own_files.write("badge.svg", render_badge(summary))
        return folder / own_files.write("index.html", _page(summary, layout, data, data_name, badge_name))
    except OSError as error:
        raise InputError(f"Cannot write the site to {folder}: {error.strerror}.") from error


def _page(summary: MatrixSummary, layout: TableLayout, data: str, data_name: str, badge_name: str) -> str:
    """Fill in the page's template. `data` is the table as JSON, and the names are those of the files beside it."""
    # A place is a cell's value on each axis. The page needs each axis's values in order, and `naming`: the axes that it
    # takes to tell the cells apart.
    places = {cell.place for cell in summary.cells.cells}
    values = {}
    for axis in summary.cells.axes:
        ordered = in_order(values_at(place, [axis]) for place in places)
        values[axis] = [value for (value,) in ordered]
    scrub = scrubber()
    beside = [[scrub(name), *map(scrub, words)] for name, words in declared_by_scenario(summary).items()]
    view = {
        "rows": layout.rows,
        "columns": layout.columns,
        "naming": summary.naming,
        "values": values,
        "declared": beside,
    }
    style = _asset("style.css")
    script = '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    default_title = "PyTorch compatibility" if "torch" in summary.cells.axes else "Compatibility"
    template: jinja2.Template = jinja2.Template(_asset("index.html"), autoescape=True, undefined=jinja2.StrictUndefined)
    return template.render(
        generator=_GENERATOR,
        title=scrub(summary.cells.title) or default_title,
        counts=count_words(summary),
        declared=declared_sentences(summary, scrub),
        has_several_libraries=bool(beside),
        boundary_caveat=boundary_caveat(summary),
        measured=max(map(date_of, summary.cells.cells), default=""),
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
        data_name=data_name,
        badge_name=badge_name,
        style=style,
        script=script,
        # With every `<` escaped, no text in the data can end its script element.
        data=f'{{"view":{msgspec.json.encode(view).decode()},"table":{data}}}'.replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """Name a style or a script in the way that a Content-Security-Policy allows it."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
