// The console works without this script. It adds local times, keys, notifications and live pages.
"use strict";

/** @param {ParentNode} root */
function localizeTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  }
}

/**
 * Loads the page again, and shows it only if it has changed, so that nothing typed is lost.
 * @param {HTMLElement} main
 */
async function refresh(main) {
  const response = await window.fetch(window.location.href, { redirect: "error" });
  const fresh = new window.DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (!response.ok || !fresh) throw new Error("The page did not load.");
  if (fresh.dataset.state === main.dataset.state) {
    main.dataset.version = fresh.dataset.version;
    return;
  }
  const focused = document.activeElement?.closest(".item")?.id ?? "";
  const arrived = [...fresh.querySelectorAll(".item")].filter((item) => !document.getElementById(item.id));
  main.replaceWith(fresh);
  prepare();
  document.getElementById(focused)?.focus();
  if (arrived.length > 0 && document.hidden && window.Notification?.permission === "granted") {
    // Only the tool's name, since a notification may show on a locked screen.
    const body = arrived[0].querySelector(".gist") ? (arrived[0].querySelector(".open")?.textContent ?? "") : "A question";
    new window.Notification("An agent is waiting for you", { body, tag: "animus" }).onclick = () => window.focus();
  }
  document.getElementById("news")?.replaceChildren("This page has been updated.");
}

/** Makes the page's current content ready. */
function prepare() {
  localizeTimes(document);
  shownAt = Date.now();
  const waiting = document.querySelector("main")?.dataset.waiting ?? "0";
  document.title = waiting === "0" ? title : `(${waiting}) ${title}`;
  document.querySelector(".keys")?.removeAttribute("hidden");
  const notify = document.getElementById("notify");
  if (notify && window.Notification?.permission === "default") {
    notify.hidden = false;
    notify.onclick = () => window.Notification.requestPermission().then(() => notify.remove());
  }
}

async function follow() {
  const offline = document.getElementById("offline");
  for (let main; (main = document.querySelector("main"))?.dataset.version; ) {
    try {
      const { status } = await window.fetch(`/console/changes?version=${offline?.hidden ? window.encodeURIComponent(main.dataset.version) : ""}`);
      if (status === 200) await refresh(main);
      else if (status !== 204) throw new Error("The server did not answer.");
      offline?.setAttribute("hidden", "");
    } catch {
      offline?.removeAttribute("hidden");
      await new Promise((resolve) => window.setTimeout(resolve, 5000));
    }
  }
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const focused = document.activeElement;
  if (event.ctrlKey || event.metaKey || event.altKey || focused?.matches("input, textarea, select")) return;
  const items = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".item")]);
  const place = items.findIndex((item) => item.contains(focused));
  if (event.key === "j" || event.key === "k") items[Math.max(0, place + (event.key === "j" ? 1 : -1))]?.focus();
  const control = { a: "[value=allow]", d: "[value=deny]", o: ".open" }[event.key];
  // A key that is held down, or was meant for the page before, must not answer what nobody has read.
  if (!control || event.repeat || Date.now() - shownAt < 400) return;
  const target = (items[place] ?? document.querySelector(".decide"))?.querySelector(control);
  if (target instanceof window.HTMLElement) target.click();
}

/** @param {SubmitEvent} event */
function giveTimeZone({ target }) {
  if (!(target instanceof window.HTMLFormElement) || !target.zone || !target.day.value) return;
  const minutes = -new Date(`${target.day.value}T00:00`).getTimezoneOffset();
  target.zone.value = (minutes < 0 ? "-" : "+") + new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
}

const title = document.title;
let shownAt = 0;
document.addEventListener("keydown", onKey);
document.addEventListener("submit", giveTimeZone);
// The second click of a double click would land on whatever has taken the first one's place.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target instanceof window.HTMLButtonElement) event.preventDefault();
});
prepare();
follow();
