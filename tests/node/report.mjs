// Uses the policy report in Chromium. The report's site has the filesystem and read-only-tenant
// examples, forbids animus.subject.next with MARKUP as the reason, has denied a user whose id is
// MARKUP, and breaks its invariant nobody-deletes.
// Usage: node report.mjs verdict|desktop|phone|denials FILE MARKUP
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [scenario, file, markup] = process.argv.slice(2);
const address = pathToFileURL(file).href;
const PHONE = { viewport: { width: 390, height: 844 }, isMobile: true, hasTouch: true };
const DESKTOP = { viewport: { width: 1280, height: 800 } };

/** Runs `use` on the report, which must load nothing, raise no error and run no user's markup. */
async function withPage(options, use) {
  const page = await browser.newPage(options);
  const [requests, errors] = [new Set(), []];
  page.on("request", (request) => requests.add(request.url().split("#")[0]));
  page.on("pageerror", (error) => errors.push(error));
  await page.goto(address);
  await use(page);
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await page.title(), "Animus Gate policy report");
  assert.deepEqual([[...requests], errors], [[address], []]);
  await page.close();
}

const actions = (page) => page.locator("#grid tr[data-row]:visible th").allTextContents();
const cell = (page, action, caller) => page.locator(`#grid tr:has(th:text-is("${action}")) td[data-caller="${caller}"] button`);
const box = (page, selector) => page.evaluate((selector) => document.querySelector(selector).getBoundingClientRect().toJSON(), selector);
const showsRows = (page, count) => page.locator("#shown").filter({ hasText: new RegExp(`^${count} of`) }).waitFor();

async function assertFits(page, width) {
  const widths = await page.evaluate(() => [window.innerWidth, document.documentElement.scrollWidth]);
  assert.deepEqual(widths, [width, width]);
}

/** Goes far down the grid and back up, where the sticky header could cover the focused cell. */
async function assertFocusStaysInSight(page) {
  await page.locator("#caller").focus();
  for (const key of ["Tab", ...Array(5).fill("PageDown"), ...Array(40).fill("ArrowUp")]) {
    await page.keyboard.press(key);
    const [focused, header] = [await box(page, "#grid button:focus"), await box(page, "#grid thead")];
    assert.ok(focused.top >= header.bottom && focused.bottom <= page.viewportSize().height, JSON.stringify([key, focused, header]));
  }
}

/** The texts whose contrast with their background is below 4.5, which WCAG asks for. */
function faintTexts() {
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  const luminance = (colour) => [0.2126, 0.7152, 0.0722].reduce((sum, weight, at) => sum + weight * linear(channels(colour)[at] / 255), 0.05);
  const background = (element) => {
    const colour = window.getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? background(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeName === "#text" && node.data.trim());
  const isFaint = (element) => {
    const [ink, paper] = [window.getComputedStyle(element).color, background(element)].map(luminance);
    return Math.max(ink / paper, paper / ink) < 4.5;
  };
  const shown = [...document.querySelectorAll("body *")].filter((element) => element.checkVisibility() && hasText(element));
  return { paper: luminance(background(document.body)), faint: shown.filter(isFaint).map((element) => element.outerHTML) };
}

const scenarios = {
  async verdict() {
    for (const [colorScheme, device] of [["light", DESKTOP], ["dark", PHONE]]) {
      await withPage({ ...device, colorScheme }, async (page) => {
        const headings = await page.locator("main :is(h2, h3)").allTextContents();
        assert.match(headings[0], /^1 of \d+ invariants fails$/);
        assert.match(headings[1], /violated nobody-deletes/);
        assert.ok((await box(page, ".failure h3")).bottom < device.viewport.height);
        assert.match(await page.locator("#proved").textContent(), /no-cross-tenant/);
        assert.ok((await page.locator("#outside li").count()) > 2);
        await assertFits(page, device.viewport.width);
        const { paper, faint } = await page.evaluate(faintTexts);
        assert.deepEqual([paper < 0.2, faint], [colorScheme === "dark", []]);
      });
    }
  },

  desktop: () => withPage(DESKTOP, async (page) => {
    const [text, dialog, all] = [page.getByLabel("Action or policy"), page.getByRole("dialog"), await actions(page)];
    const queue = all.filter((action) => action.startsWith("animus.queue."));
    await text.fill("GAP-queue");
    assert.deepEqual(await actions(page), queue);
    assert.equal(await page.locator("#shown").textContent(), `7 of ${all.length} actions`);
    await cell(page, "animus.queue.drop", "agent").click();
    assert.match(await dialog.textContent(), /Queue entries have no owner.*forbid \(principal/s);
    await page.keyboard.press("Escape");

    // Back from another page, and a reload, keep the filter and its rows.
    await page.goto("about:blank");
    for (const comeBack of [() => page.goBack(), () => page.reload()]) {
      await comeBack();
      await showsRows(page, 7);
      assert.deepEqual([await text.inputValue(), await actions(page)], ["GAP-queue", queue]);
    }

    // A policy that decides no cell still finds the actions in its scope.
    await text.fill("read-only-tenant");
    const writes = await actions(page);
    assert.ok(writes.includes("animus.subject.update") && !writes.includes("animus.subject.get"));
    assert.match(await page.locator("#hint").textContent(), /--as TENANT\/USER/);

    // A denial leads to its policy, that to its actions, and Back undoes the filter.
    await page.locator("#denials").getByRole("link", { name: "no-next" }).first().click();
    assert.equal(await page.locator(".policy:target > p").textContent(), markup);
    await page.locator(".policy:target").getByRole("link", { name: "Show its actions" }).click();
    assert.deepEqual(await actions(page), ["animus.subject.next"]);
    await page.goBack();
    await showsRows(page, writes.length);
    assert.equal(await text.inputValue(), "read-only-tenant");

    // An approval policy is not blamed for what nothing permits.
    await text.fill("");
    await cell(page, "files.write_file", "operator").click();
    assert.match(await dialog.textContent(), /No policy permits it/);
    assert.doesNotMatch(await dialog.textContent(), /writes-need-approval/);
    await dialog.getByRole("button", { name: "Close" }).click();

    await page.locator("#caller").selectOption("agent");
    const columns = await page.locator("#grid [data-caller]:visible").evaluateAll((cells) => cells.map((cell) => cell.dataset.caller));
    assert.deepEqual(new Set(columns), new Set(["agent"]));
    await text.fill("animus.subject.");
    await page.locator("#answer").selectOption("deny");
    assert.deepEqual(await actions(page), ["animus.subject.next", "animus.subject.delete"]);

    await page.locator("#caller").selectOption("");
    await text.fill("animus.subject.next");
    await page.locator("#caller").focus();
    for (const key of ["Tab", "End", "ArrowDown", "Home", "ArrowRight", "ArrowLeft", "Enter"]) await page.keyboard.press(key);
    assert.match(await dialog.getByRole("heading", { level: 2 }).textContent(), /^animus.subject.next, owner.*: deny$/);
    assert.equal(await dialog.locator("article p").textContent(), markup);
    await page.keyboard.press("Escape");
    assert.equal(await page.locator("#grid button:focus").textContent(), "deny");

    await text.fill("");
    await page.locator("#answer").selectOption("");
    await assertFocusStaysInSight(page);
    assert.ok((await page.locator("#denials bdi").allTextContents()).includes(markup));
    for (const width of [1100, 800, 320]) {
      await page.setViewportSize({ width, height: 800 });
      await assertFits(page, width);
    }
  }),

  // Its report is of another site: one user, `me`, was denied once and then held 55 times.
  async denials() {
    for (const device of [DESKTOP, PHONE]) {
      await withPage(device, async (page) => {
        const calls = (heading) => page.locator(`#denials h3:text-is("${heading}") + ol > li:visible`).count();
        assert.deepEqual([await calls("Denied"), await calls("Held for approval")], [1, 50]);
        assert.match(await page.locator("#matrix > p").first().textContent(), /a record of \/me\./);
        await page.getByLabel("Tool, caller or reason").fill("ME queue");
        assert.deepEqual([await calls("Denied"), await calls("Held for approval")], [1, 0]);
        assert.equal(await page.locator("#denials-shown").textContent(), "1 of 51 calls");
        await assertFits(page, device.viewport.width);
      });
    }
  },

  phone: () => withPage(PHONE, async (page) => {
    await page.locator("details").evaluateAll((all) => all.forEach((details) => (details.open = true)));
    await assertFits(page, 390);
    const tapped = cell(page, "files.write_file", "agent");
    const target = await tapped.boundingBox();
    assert.ok(target.width >= 24 && target.height >= 24);
    const heading = await box(page, 'thead [data-caller="agent"]');
    assert.ok(Math.abs(heading.left - target.x) < 3 && Math.abs(heading.width - target.width) < 3, "a heading is over its column");
    await tapped.tap();
    assert.match(await page.getByRole("dialog").textContent(), /A person approves each change to a file/);
    const dialog = await box(page, "dialog");
    assert.ok(dialog.left >= 0 && dialog.right <= 390 && dialog.top >= 0 && dialog.bottom <= 844, JSON.stringify(dialog));
    await page.getByRole("button", { name: "Close" }).tap();
    await assertFocusStaysInSight(page);
    await page.locator("#caller").selectOption("agent");
    assert.match(await tapped.innerText(), /needs-approval/);
    await assertFits(page, 390);
  }),
};

const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({ executablePath });
try {
  await scenarios[scenario]();
} finally {
  await browser.close();
}
