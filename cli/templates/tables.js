// Tables sort by a click on a heading, and a search box filters one. A long one starts folded: nothing scrolls but the page.
const naturally = new Intl.Collator(undefined, { numeric: true }).compare;
const ROWS_AT_FIRST = 16;

function matches(row, query) {
  const number = query.match(/^(?:episode[\s_]*)?(\d+)$/)?.[1];
  // A number means the episode with that number, as in "15", "train/15" or "episode_15.hdf5".
  if (number) return Number(row.cells[0].textContent.replace(/\.[a-z]\w*$/i, "").match(/(\d+)\D*$/)?.[1]) === Number(number);
  const texts = [...row.querySelectorAll("td:not(.number, .action)")].map((cell) => cell.textContent);
  return [`episode ${texts[0]}`, ...texts, row.dataset.words].some((text) => text.toLowerCase().includes(query));
}

// Turns the order round, and gives its sign.
function markSorted(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  return sign;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0], sign = markSorted(heading);
  const keyed = [...body.rows].map((row) => {
    const { dataset, textContent } = row.cells[heading.cellIndex];
    const number = Number(dataset.value);
    return [row, "value" in dataset ? (Number.isNaN(number) ? Number.MAX_VALUE : number) : textContent];
  });
  keyed.sort(([, a], [, b]) => sign * (typeof a === "number" ? a - b : naturally(a, b)));
  body.replaceChildren(...keyed.map(([row]) => row));
}

for (const table of document.querySelectorAll("table:not(.served)")) {
  const box = document.querySelector(`[data-filters="${table.id}"]`);
  const unfold = Object.assign(document.createElement("button"), { type: "button", className: "unfold" });
  let most = Number(table.dataset.rows ?? ROWS_AT_FIRST);

  const update = () => {
    const rows = [...table.tBodies[0].rows], query = box?.value.trim().toLowerCase();
    const found = query ? rows.filter((row) => matches(row, query)) : rows;
    const shown = new Set(found.slice(0, most));
    for (const row of rows) row.hidden = !shown.has(row);
    Object.assign(unfold, { hidden: found.length <= most, textContent: `Show all ${found.length.toLocaleString("en")}` });
    if (box) document.getElementById(box.dataset.counts).value = query ? `${found.length} of ${rows.length} episodes` : "";
  };
  unfold.onclick = () => { most = Infinity; update(); };
  if (box) box.oninput = update;
  for (const button of table.querySelectorAll("th button")) {
    button.parentElement.onclick = () => { sortBy(button.parentElement); update(); };
  }
  // A click anywhere on a row follows its link, unless the reader is selecting text.
  table.tBodies[0].onclick = ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a")?.click();
  };
  table.after(unfold);
  update();
}

for (const button of document.querySelectorAll("[data-copies]")) {
  button.onclick = async () => {
    const code = document.getElementById(button.dataset.copies);
    getSelection().selectAllChildren(code); // where the clipboard is closed to the page, the reader can still copy
    button.textContent = await navigator.clipboard?.writeText(code.textContent).then(() => "Copied", () => null) ?? "Selected";
    setTimeout(() => { button.textContent = "Copy"; getSelection().removeAllRanges(); }, 4000);
  };
}
