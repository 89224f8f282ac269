// The rule for each scenario that fails.

const MAX_FINDINGS = 100;
const MAX_REMARKS = 4;

function drawFindings(cells) {
  const failing = new Set(cells.filter((cell) => cell.failures).map(rowName));
  const findings = table.findings.filter((finding) => failing.has(rowName(finding)));
  const more = findings.length - MAX_FINDINGS;
  byId("findings").hidden = !findings.length;
  byId("finding-list").replaceChildren(...findings.slice(0, MAX_FINDINGS).map(findingItem));
  if (more > 0) byId("finding-list").append(element("li", { class: "quiet" }, `${more} more: search to see them.`));
}

function findingItem(finding) {
  const link = (combination) => {
    const key = cellKey({ ...finding, combination });
    const click = () => {
      openCell(table.cells.find((cell) => cellKey(cell) === key));
      detail.focus();
    };
    return element("button", { type: "button", class: "link", click }, placeWords({ combination }));
  };
  const some = (all, remark) => [
    ...all.slice(0, MAX_REMARKS).map((one) => element("p", { class: "remark" }, ...remark(one))),
    all.length > MAX_REMARKS && element("p", { class: "remark" }, `and ${all.length - MAX_REMARKS} more`),
  ];
  return element("li", {},
    element("div", {}, element("h3", {}, rowName(finding)),
      element("p", { class: "quiet" }, `fails in ${finding.failing} of ${finding.measured} measured cells`)),
    element("div", {},
      element("code", { class: "rule" }, finding.rule),
      ...some(finding.exceptions, (one) => ["Except ", link(one.combination), one.status === "pass" ? ", which passes" : ", which fails"]),
      ...some(finding.signatures, (one) => ["From ", link(one.first), " ", element("code", {}, one.signature)]),
      ...some(finding.boundaries, (boundary) => [`Boundary: ${boundary.text}.`]),
      ...some(finding.cautions, (words) => [`Caution: ${words}.`])));
}
