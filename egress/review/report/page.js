"use strict";
const text = document.getElementById("filter-text");
const kind = document.getElementById("filter-kind");
const count = document.getElementById("filter-count");
const rows = Array.from(document.querySelectorAll(".events tbody tr"), (row) => ({
  row,
  words: row.textContent.toLowerCase(),
}));

function filter() {
  const wanted = text.value.toLowerCase().split(/\s+/).filter(Boolean);
  let shown = 0;
  for (const { row, words } of rows) {
    const ofKind = !kind.value || row.dataset.kind === kind.value;
    row.hidden = !(ofKind && wanted.every((word) => words.includes(word)));
    shown += !row.hidden;
  }
  // It stays on a printout, which must not pass for the whole table.
  const by = [kind.value, ...wanted].filter(Boolean).join(" ");
  count.textContent = by ? `Showing ${shown} of ${rows.length} rows, filtered by: ${by}` : "";
}

text.addEventListener("input", filter);
kind.addEventListener("change", filter);
document.querySelector(".filter").hidden = false;
filter();
