"use strict";
const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumber = heading.classList.contains("n");
  const descends = heading.ariaSort ? heading.ariaSort === "ascending" : isNumber;
  const compare = isNumber ? (a, b) => a.dataset.n - b.dataset.n : (a, b) => collator.compare(a.textContent, b.textContent);
  const cells = Array.from(body.rows, (row) => row.cells[heading.cellIndex]);
  cells.sort(descends ? (a, b) => compare(b, a) : compare);
  body.replaceChildren(...cells.map((cell) => cell.parentNode));
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = descends ? "descending" : "ascending";
}

document.addEventListener("click", ({ target }) => {
  const heading = target.closest("thead th");
  if (heading) sortBy(heading);
  const bar = target.closest(".chart a[href]");
  if (bar) document.querySelector(bar.hash).open = true;
});
