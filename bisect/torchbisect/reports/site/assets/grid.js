// The heat map. It is one stop for the Tab key, and the arrow keys move inside it.

const PAGE_OF_CELLS = 12000;
const grid = byId("grid");
const someLean = table.cells.some((cell) => cell.lean);
const declaredFor = new Map(view.declared.map(([scenario, ...words]) => [scenario, words]));
let cellAt = new Map();
let nodeOf = new Map();

function drawGrid(cells, pages = 1) {
  const [rowAxes, columnAxes] = sides();
  const columns = pointsOf(cells, columnAxes);
  const rows = pointsOf(cells, rowAxes);
  const shown = rows.slice(0, pages * Math.ceil(PAGE_OF_CELLS / columns.length));
  cellAt = new Map();
  nodeOf = new Map();
  const body = element("tbody");
  shown.forEach((row, index) => body.append(gridRow(row, shown[index - 1], rowAxes, columns, columnAxes)));
  grid.className = columns.length * 76 + 300 < byId("scroller").clientWidth || columns.length < 4 ? "roomy" : "dense";
  grid.style.setProperty("--columns", columns.length);
  grid.replaceChildren(element("thead", {}, ...columnAxes.map((_, level) => headRow(columns, level))), body);
  grid.hidden = !cells.length;
  byId("empty").hidden = cells.length > 0;
  cellAt.keys().next().value?.setAttribute("tabindex", 0);
  const more = byId("more-rows");
  more.hidden = shown.length === rows.length;
  more.textContent = `Show more rows (${shown.length} of ${rows.length})`;
  more.onclick = () => drawGrid(cells, pages + 1);
  showHint();
}

function headRow(columns, level) {
  const [rowAxes, columnAxes] = sides();
  const last = level === columnAxes.length - 1;
  const corner = element("th", { class: "corner", scope: "col" }, element("span", {}, `${columnAxes[level]} →`));
  if (last) corner.prepend(element("span", {}, `${rowAxes.join(", ")} ↓`));
  const line = element("tr", { class: last ? "leaves" : "groups" }, corner);
  let previous;
  for (const { values, cells } of columns) {
    const card = columnAxes[level] === "gpu" && !view.naming.includes("card") && cells[0].combination.card;
    const label = element("span", {}, values[level], card && element("small", {}, card));
    const group = JSON.stringify(values.slice(0, level + 1));
    if (group === previous) line.lastChild.colSpan += 1;
    else line.append(element("th", { scope: last ? "col" : "colgroup" }, label));
    previous = group;
  }
  return line;
}

function gridRow(row, above, rowAxes, columns, columnAxes) {
  const { test } = row.cells[0];
  const label = element("div", { title: row.values.join(", ") });
  row.values.forEach((value, level) => {
    const repeated = row.values.slice(0, level + 1).every((own, i) => own === above?.values[i]);
    const underSuite = test && rowAxes[level] === "scenario" && above?.cells[0].scenario === row.cells[0].scenario;
    const kind = repeated ? "repeated" : underSuite ? "test" : "";
    label.append(element("span", { class: kind }, element("bdi", {}, underSuite ? test : value)));
  });
  const [release, requirement] = (rowAxes.includes("scenario") && declaredFor.get(rowName(row.cells[0]))) || [];
  if (requirement) {
    label.children[rowAxes.indexOf("scenario")].append(` ${release}`);
    label.append(element("span", { class: "declares", title: `It declares ${requirement}` }, requirement));
  }
  const line = element("tr", {}, element("th", { scope: "row" }, label));
  const own = new Map(row.cells.map((cell) => [pointKey(cell, columnAxes), cell]));
  for (const column of columns) {
    const node = line.appendChild(document.createElement("td"));
    const cell = own.get(column.key);
    if (!cell) continue;
    node.className = cell.status;
    node.textContent = cell.status === "intermittent" ? `${cell.failures}/${cell.trials}` : STATUSES[cell.status].glyph;
    if (cell.lean) node.append(element("sup", {}, "†"));
    node.ariaLabel = resultWords(cell);
    cellAt.set(node, cell);
    nodeOf.set(cell, node);
  }
  return line;
}

function showHint(cell) {
  const words = cell && [`${cellKey(cell)}: ${resultWords(cell)}`, cell.reason].filter(Boolean).join(". ");
  const advice = "Choose a cell for its traceback, what it loaded, and the command that repeats it.";
  byId("hint").textContent = words ?? (someLean ? `†: in a lean environment. ${advice}` : advice);
}

function focusCell(node) {
  grid.querySelector("td[tabindex]")?.removeAttribute("tabindex");
  node.tabIndex = 0;
  node.focus({ preventScroll: true });
  node.scrollIntoView({ block: "nearest", inline: "nearest" });
}

// Marks the open cell, and fades the failures in its row that have another signature.
function markCell(cell) {
  for (const node of grid.querySelectorAll(".open, .unlike")) node.classList.remove("open", "unlike");
  const open = nodeOf.get(cell);
  open?.classList.add("open");
  if (!open || !cell.failures) return;
  for (const node of open.parentNode.cells) {
    const other = cellAt.get(node);
    if (other?.failures && other.reason !== cell.reason) node.classList.add("unlike");
  }
}

function neighbour(node, key) {
  const across = [...node.parentNode.cells].filter((other) => cellAt.has(other));
  const down = [...grid.tBodies[0].rows].map((row) => row.cells[node.cellIndex]).filter((other) => cellAt.has(other));
  const step = (line, by) => line[Math.max(0, Math.min(line.length - 1, line.indexOf(node) + by))];
  const moves = {
    ArrowLeft: [across, -1], ArrowRight: [across, 1], Home: [across, -Infinity], End: [across, Infinity],
    ArrowUp: [down, -1], ArrowDown: [down, 1], PageUp: [down, -10], PageDown: [down, 10],
  };
  return moves[key] && step(...moves[key]);
}

grid.addEventListener("keydown", (event) => {
  if (!cellAt.has(event.target) || event.altKey || event.metaKey) return;
  const next = neighbour(event.target, event.key);
  if (next) {
    focusCell(next);
    if (state.has("cell")) openCell(cellAt.get(next));
  } else if (event.key === "Enter" || event.key === " ") {
    openCell(cellAt.get(event.target));
    byId("detail").focus();
  } else return;
  event.preventDefault();
});
grid.addEventListener("click", ({ target }) => {
  if (!cellAt.has(target)) return;
  openCell(cellAt.get(target));
  focusCell(target);
});
for (const name of ["mouseover", "focusin"]) grid.addEventListener(name, ({ target }) => showHint(cellAt.get(target)));
grid.addEventListener("mouseleave", () => showHint());
