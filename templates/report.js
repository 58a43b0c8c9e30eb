// @ts-check
// Filters the grid, moves through it by keyboard and opens a cell. It writes text, never markup.

/** @type {(selector: string) => HTMLInputElement} */
const field = (selector) => /** @type {HTMLInputElement} */ (document.querySelector(selector));
/** @type {(row: Element) => HTMLButtonElement[]} */
const cellsOf = (row) => [...row.querySelectorAll("button")];

const grid = /** @type {HTMLTableSectionElement} */ (document.querySelector("#grid tbody"));
const dialog = /** @type {HTMLDialogElement} */ (document.querySelector("#cell"));
/** @type {() => HTMLTableRowElement[]} */
const shownRows = () => [...grid.rows].filter((row) => !row.hidden);

/** The grid is one tab stop. @type {(stop: HTMLButtonElement | undefined) => void} */
const stopAt = (stop) => cellsOf(grid).forEach((cell) => (cell.tabIndex = cell === stop ? 0 : -1));

/** @returns {void} */
function filter() {
  const [text, answer, caller] = ["#text", "#answer", "#caller"].map((id) => field(id).value.trim().toLowerCase());
  /** @type {(cell: HTMLButtonElement) => boolean} */
  const fits = (cell) => (!answer || cell.className === answer) && (!caller || cell.dataset.caller === caller);
  for (const row of grid.rows) row.hidden = !(row.dataset.search?.toLowerCase().includes(text) && cellsOf(row).some(fits));
  field("#shown").value = `${shownRows().length} of ${grid.rows.length} actions`;
  stopAt(shownRows().flatMap(cellsOf)[0]);
}

/** @param {HTMLButtonElement} cell @returns {void} */
function openCell(cell) {
  /** @type {(title: string, positions: string | undefined) => (Node | string)[]} */
  const part = (title, positions) => {
    const policies = positions ? positions.split(" ").map((at) => field(`#policy-${at}`).cloneNode(true)) : [];
    policies.forEach((policy) => /** @type {Element} */ (policy).removeAttribute("id"));
    return policies.length ? [Object.assign(document.createElement("p"), { textContent: title }), ...policies] : [];
  };
  const deciding = part("Decided by:", cell.dataset.deciding);
  const otherwise = cell.className === "none" ? "There is no such call." : "No policy permits it.";
  field("#cell-title").textContent = cell.ariaLabel;
  field("#cell-body").replaceChildren(...(deciding.length ? deciding : [otherwise]), ...part("It may differ by:", cell.dataset.open));
  dialog.showModal();
}

/** @type {Record<string, [number, number]>} */
const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

grid.addEventListener("keydown", (event) => {
  const [cell, step, rows] = [/** @type {HTMLButtonElement} */ (event.target), steps[event.key], shownRows()];
  const at = rows.findIndex((row) => row.contains(cell));
  if (!step) return;
  event.preventDefault();
  const next = cellsOf(rows[at + step[0]] ?? rows[at])[cellsOf(rows[at]).indexOf(cell) + step[1]] ?? cell;
  stopAt(next);
  next.focus();
});
grid.addEventListener("click", (event) => event.target instanceof HTMLButtonElement && openCell(event.target));
field(".filters").addEventListener("input", filter);
filter();
