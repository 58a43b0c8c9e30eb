// The console works without this script. It shows times in the reader's zone, and keeps a page current.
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
  const focused = document.activeElement?.getAttribute("href");
  localizeTimes(fresh);
  main.replaceWith(fresh);
  [...fresh.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
  document.getElementById("news")?.replaceChildren("This page has been updated.");
}

async function follow() {
  for (let main; (main = document.querySelector("main"))?.dataset.version; ) {
    try {
      const { status } = await window.fetch(`/console/changes?version=${main.dataset.version}`);
      if (status === 401) return;
      if (status === 200) await refresh(main);
      else if (status !== 204) throw new Error("The server is busy.");
    } catch {
      await new Promise((resolve) => window.setTimeout(resolve, 5000));
    }
  }
}

localizeTimes(document);
follow();
