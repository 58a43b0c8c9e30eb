// Uses the policy report in Chromium, by mouse and by keyboard. The report's site forbids
// animus.subject.next with MARKUP as the reason, and has denied a user whose id is MARKUP.
// Usage: node report.mjs FILE MARKUP
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [file, markup] = process.argv.slice(2);
const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage();
  const [requests, errors] = [[], []];
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => errors.push(error));
  await page.goto(pathToFileURL(file).href);
  const actions = () => page.locator("#grid tbody tr:visible th").allTextContents();
  const dialog = page.getByRole("dialog");
  const all = await actions();

  await page.getByLabel("Action or policy").fill("GAP-queue");
  assert.deepEqual(await actions(), all.filter((action) => action.startsWith("animus.queue.")));
  assert.equal(await page.locator("#shown").textContent(), `7 of ${all.length} actions`);
  await page.getByRole("button", { name: "animus.queue.drop, agent: deny" }).click();
  assert.match(await dialog.textContent(), /Queue entries have no owner.*forbid \(principal/s);
  await page.keyboard.press("Escape");

  await page.getByLabel("Action or policy").fill("animus.subject.");
  await page.locator("#answer").selectOption("deny");
  await page.locator("#caller").selectOption("agent");
  assert.deepEqual(await actions(), ["animus.subject.next", "animus.subject.delete"]);

  await page.locator("#caller").focus();
  for (const key of ["Tab", "ArrowDown", "ArrowRight", "ArrowUp", "ArrowLeft", "Enter"]) await page.keyboard.press(key);
  assert.equal(await dialog.getByRole("heading", { level: 2 }).textContent(), "animus.subject.next, owner: deny");
  assert.equal(await dialog.locator("article p").textContent(), markup);
  await page.keyboard.press("Escape");
  assert.equal(await page.locator("#grid button:focus").textContent(), "deny");

  assert.ok((await page.locator("#denials td").allTextContents()).includes(markup));
  assert.ok((await page.locator("#proofs .proved").allTextContents()).some((text) => text.includes("no-cross-tenant")));
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await page.title(), "Animus Gate policy report");
  assert.deepEqual([requests, errors], [[pathToFileURL(file).href], []]);
} finally {
  await browser.close();
}
