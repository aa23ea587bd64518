// Tables sort by a click on a heading, and a search box filters one.
const naturally = new Intl.Collator(undefined, { numeric: true }).compare;

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const { dataset, textContent } = row.cells[heading.cellIndex];
    const number = Number(dataset.value);
    return [row, "value" in dataset ? (Number.isNaN(number) ? Number.MAX_VALUE : number) : textContent];
  });
  keyed.sort(([, a], [, b]) => sign * (typeof a === "number" ? a - b : naturally(a, b)));
  table.tBodies[0].replaceChildren(...keyed.map(([row]) => row));
}

for (const heading of document.querySelectorAll(".sortable th")) heading.onclick = () => sortBy(heading);

for (const box of document.querySelectorAll("[data-filters]")) {
  box.oninput = () => {
    const wanted = box.value.trim().toLowerCase();
    for (const row of document.getElementById(box.dataset.filters).tBodies[0].rows) {
      row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
  };
}
