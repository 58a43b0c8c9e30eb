// @ts-check
// Filters the grid, moves through it by keyboard and opens a cell. It writes text, never markup.

/** @type {(selector: string, within?: ParentNode) => HTMLElement[]} */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);
/** @type {(selector: string) => HTMLInputElement} */
const one = (selector) => /** @type {HTMLInputElement} */ (document.querySelector(selector));
/** @type {(tag: string, textContent: string, className?: string) => HTMLElement} */
const element = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });

const grid = one("#grid");
const header = one("#grid thead");
const rows = all("tr[data-row]");
const policies = all(".policy");
const fields = all("#matrix .filters :is(input, select)").map((field) => /** @type {HTMLInputElement} */ (field));
const dialog = /** @type {HTMLDialogElement} */ (document.querySelector("#cell"));

/** @type {(row: HTMLElement) => HTMLElement[]} */
const cellsOf = (row) => all("td:not([hidden]) button", row);
const shownRows = () => rows.filter((row) => !row.hidden);
/** The ids of the elements of a cell's policies. @type {(cell: HTMLElement, part: string) => string[]} */
const cited = (cell, part) => cell.dataset[part]?.split(" ").filter(Boolean).map((position) => `policy-${position}`) ?? [];

/** The grid is one tab stop. @param {HTMLElement | undefined} stop */
function stopAt(stop) {
  for (const cell of all("button", grid)) cell.tabIndex = cell === stop ? 0 : -1;
}

// Filtering

/** The policy with exactly this id, or else those whose ids hold the text. @param {string} text */
function policiesNamed(text) {
  const holding = policies.filter((policy) => text && policy.dataset.id?.toLowerCase().includes(text));
  const exact = holding.filter((policy) => policy.dataset.id?.length === text.length);
  return exact.length ? exact : holding;
}

function filter() {
  const text = one("#text").value.trim().toLowerCase();
  const answer = one("#answer").value;
  const caller = one("#caller").value;
  const named = policiesNamed(text);
  const ids = new Set(named.map((policy) => policy.id));
  /** @type {(cell: HTMLElement) => boolean} */
  const citesNamed = (cell) => [...cited(cell, "deciding"), ...cited(cell, "open")].some((id) => ids.has(id));
  /** @type {(row: HTMLElement) => boolean} */
  const hasName = (row) => row.firstElementChild?.textContent?.toLowerCase().includes(text) ?? false;
  /** @type {(row: HTMLElement) => boolean} */
  const isInScope = (row) => named.some((policy) => policy.dataset.scope?.[Number(row.dataset.row)] === "1");
  /** @type {(cell: HTMLElement) => boolean} */
  const hasAnswer = (cell) => (answer ? cell.dataset.answer === answer : cell.dataset.answer !== "none");

  for (const column of all("[data-caller]", grid)) column.hidden = caller !== "" && column.dataset.caller !== caller;
  grid.classList.toggle("one-caller", caller !== "");
  for (const title of all(".group th")) title.setAttribute("colspan", String(all("th:not([hidden])", header).length));
  for (const row of rows) {
    const cells = cellsOf(row);
    row.hidden = !((hasName(row) || isInScope(row) || cells.some(citesNamed)) && cells.some(hasAnswer));
  }
  for (const group of all("tbody", grid)) group.hidden = all("tr[data-row]:not([hidden])", group).length === 0;

  const shown = shownRows();
  const decidesNothing = named.length > 0 && !shown.some((row) => hasName(row) || cellsOf(row).some(citesNamed));
  let hint = "";
  if (shown.length === 0) hint = "No action matches these filters.";
  else if (decidesNothing) hint = "These actions are in that policy's scope, but it decides none of the cells shown. If it is about another account or tenant, write the report with --as TENANT/USER.";
  Object.assign(one("#hint"), { textContent: hint, hidden: hint === "" });
  one("#shown").value = `${shown.length} of ${rows.length} actions`;
  stopAt(shown.flatMap(cellsOf)[0]);
}

function filterDenials() {
  const words = one("#denial-text").value.toLowerCase().split(/\s+/);
  const denials = all("#denials li:has(.why)");
  for (const denial of denials) denial.hidden = !words.every((word) => denial.textContent?.toLowerCase().includes(word));
  one("#denials-shown").value = `${denials.filter((denial) => !denial.hidden).length} of ${denials.length} calls`;
}

/** The filters are kept in the history entry, so that Back and Reload find them again. */
function remember() {
  history.replaceState(fields.map((field) => field.value), "");
}

function restore() {
  if (Array.isArray(history.state)) fields.forEach((field, position) => (field.value = history.state[position]));
  filter();
  remember();
}

// Opening a cell

/** @type {Record<string, string>} */
const withoutPolicy = {
  none: "There is no such call.",
  "needs-approval": "It is permitted only with a person's approval.",
  "not-found": "No policy permits reading the record.",
};

/** @type {(title: string, ids: string[]) => HTMLElement[]} */
function titledPolicies(title, ids) {
  const copies = ids.map((id) => /** @type {HTMLElement} */ (one(`#${id}`).cloneNode(true)));
  for (const copy of copies) {
    copy.removeAttribute("id");
    copy.querySelector(".its-actions")?.remove();
    copy.querySelector("details")?.setAttribute("open", "");
  }
  return copies.length ? [element("h3", title), ...copies] : [];
}

/** @param {HTMLElement} cell */
function openCell(cell) {
  const caller = cell.parentElement?.dataset.caller;
  const column = all("th", header).find((title) => title.dataset.caller === caller);
  const deciding = titledPolicies("Decided by", cited(cell, "deciding"));
  const further = cell.dataset.further ? [element("p", `The call also decides ${cell.dataset.further}, and that gives the answer.`)] : [];
  one("#cell-title").textContent = cell.ariaLabel;
  one("#cell-body").replaceChildren(
    element("p", cell.closest("tr")?.dataset.about ?? "", "soft"),
    element("p", `The caller: ${column?.title}.`, "soft"),
    ...further,
    ...(deciding.length ? deciding : [element("h3", withoutPolicy[cell.dataset.answer ?? ""] ?? "No policy permits it.")]),
    ...titledPolicies("Other calls may be decided by", cited(cell, "open")),
  );
  stopAt(cell);
  dialog.showModal();
  dialog.scrollTop = 0;
}

// Moving by keyboard

/** Rows and columns to move by. @type {Record<string, [number, number]>} */
const steps = {
  ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
  PageUp: [-10, 0], PageDown: [10, 0], Home: [0, -Infinity], End: [0, Infinity],
};
/** @type {(items: HTMLElement[], position: number) => HTMLElement} */
const nearest = (items, position) => items[Math.max(0, Math.min(items.length - 1, position))];

/** @param {KeyboardEvent} event */
function move(event) {
  const step = steps[event.key];
  // Alt with an arrow is the browser's Back and Forward.
  if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const cell = /** @type {HTMLElement} */ (event.target);
  const shown = shownRows();
  const row = shown.findIndex((row) => row.contains(cell));
  const next = nearest(cellsOf(nearest(shown, row + step[0])), cellsOf(shown[row]).indexOf(cell) + step[1]);
  stopAt(next);
  next.focus({ preventScroll: true });
}

// Colouring Cedar

const token = /("(?:[^"\\]|\\.)*"|\/\/.*|@\w+|\b(?:permit|forbid|when|unless|if|then|else|in|is|has|like)\b)/;
/** @type {Record<string, string>} */
const tokenKinds = { '"': "string", "/": "aside", "@": "aside" };

/** @param {HTMLElement} code */
function colour(code) {
  const parts = (code.textContent ?? "").split(token);
  code.replaceChildren(...parts.map((part, at) => (at % 2 ? element("span", part, tokenKinds[part[0]] ?? "keyword") : part)));
}

document.querySelector("#denial-text")?.addEventListener("input", filterDenials);
one("#matrix .filters").addEventListener("input", () => {
  filter();
  remember();
});
one("#policies").addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement && target.matches(".its-actions"))) return;
  for (const field of fields) field.value = "";
  one("#text").value = target.parentElement?.dataset.id ?? "";
  filter();
});
grid.addEventListener("keydown", move);
grid.addEventListener("click", ({ target }) => {
  const cell = target instanceof HTMLElement && target.closest("button");
  if (cell) openCell(cell);
});
// A browser takes a cell under the sticky header to be in view, and would not scroll to it.
grid.addEventListener("focusin", ({ target }) => {
  if (target instanceof HTMLElement && target.matches(":focus-visible")) target.scrollIntoView({ block: "nearest" });
});
new ResizeObserver(() => grid.style.setProperty("--header", `${header.offsetHeight}px`)).observe(header);
dialog.addEventListener("click", (event) => {
  const box = dialog.getBoundingClientRect();
  const isOutside = event.x < box.left || event.x > box.right || event.y < box.top || event.y > box.bottom;
  if (event.target === dialog && isOutside) dialog.close();
});
window.addEventListener("popstate", restore);
window.addEventListener("hashchange", () => document.querySelector(".policy:target details")?.setAttribute("open", ""));
all(".cedar").forEach(colour);
restore();
