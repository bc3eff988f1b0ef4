"use strict";
const ROWS_WITHOUT_A_FILTER = 8;
const collator = new Intl.Collator("en", { numeric: true });

// Gives the function that applies it. `narrowed` says what else a row must be, and in what words.
function filterOf(table, input, count, narrowed = () => ({})) {
  let rows;
  function filter() {
    rows ??= Array.from(table.tBodies[0].rows, (row) => [row, row.textContent.toLowerCase()]);
    const wanted = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const { passes = () => true, words } = narrowed();
    let shown = 0;
    for (const [row, text] of rows) {
      row.hidden = !(passes(row) && wanted.every((word) => text.includes(word)));
      shown += !row.hidden;
    }
    // It stays on a printout, which must not pass for the whole table.
    const by = [words, ...wanted].filter(Boolean).join(" ");
    count.textContent = by ? `Showing ${shown} of ${rows.length} rows, filtered by: ${by}` : "";
  }
  input.addEventListener("input", filter);
  return filter;
}

function addFilter(table, narrowed) {
  const [box, input, count] = ["div", "input", "p"].map((tag) => document.createElement(tag));
  Object.assign(input, { type: "search", placeholder: "Filter", ariaLabel: "Filter this table" });
  Object.assign(count, { className: "note", role: "status" });
  box.className = "filter";
  box.append(input);
  table.before(box, count);
  return { box, input, filter: filterOf(table, input, count, narrowed) };
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const isNumber = header.classList.contains("n");
  const down = header.ariaSort ? header.ariaSort === "ascending" : isNumber;
  const keyed = Array.from(body.rows, (row) => {
    const cell = row.cells[header.cellIndex];
    const key = cell.dataset.key ?? cell.textContent.trim();
    return [isNumber ? parseFloat(key.replaceAll(",", "")) || 0 : key, row];
  });
  keyed.sort(([a], [b]) => (down ? -1 : 1) * (isNumber ? a - b : collator.compare(a, b)));
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = down ? "descending" : "ascending";
  body.replaceChildren(...keyed.map(([, row]) => row));
}

for (const header of document.querySelectorAll("table.sorts th:not(:empty)")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  button.addEventListener("click", () => sortBy(header));
  header.append(button);
}

const kind = document.getElementById("filter-kind");
const filterEvents = filterOf(
  document.querySelector(".events"),
  document.getElementById("filter-text"),
  document.getElementById("filter-count"),
  () => ({ words: kind.value, passes: (row) => !kind.value || row.dataset.kind === kind.value }),
);
kind.addEventListener("change", filterEvents);
document.querySelector("#events .filter").hidden = false;

for (const table of document.querySelectorAll("table.sorts:not(.events, .runs)")) {
  if (table.tBodies[0].rows.length > ROWS_WITHOUT_A_FILTER) addFilter(table);
}

// A link with `data-runs` shows only those runs. It has their places, such as 0-40,43.
const runs = document.querySelector("table.sorts.runs");
if (runs) {
  let chosen = {};
  const { box, input, filter } = addFilter(runs, () => chosen);
  const all = Object.assign(document.createElement("button"), { textContent: "All runs" });
  function choose(which) {
    [chosen, input.value] = [which, ""];
    filter();
  }
  all.addEventListener("click", () => choose({}));
  box.append(all);
  document.addEventListener("click", ({ target }) => {
    const link = target.closest("a[data-runs]");
    if (!link) return;
    const spans = link.dataset.runs.split(",").map((span) => span.split("-").map(Number));
    const passes = ({ dataset: { place } }) => spans.some(([a, b = a]) => a <= place && place <= b);
    choose({ passes, words: link.dataset.of ?? link.textContent });
  });
}
