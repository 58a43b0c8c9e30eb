// Allows the one call that waits in a local console, in Firefox. Usage: node firefox.mjs LINK
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import puppeteer from "puppeteer-core";

const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "firefox-esr")).find(existsSync);
const browser = await puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox: { "network.proxy.type": 0 } });
try {
  const page = await browser.newPage();
  await page.goto(process.argv[2]);
  await page.locator("main a[href*='/interactions/']").click();
  await page.locator("button[name=decision][value=allow]").click();
  await page.waitForFunction(() => /You allowed/.test(document.body.innerText));
  for (const tab of ["approvals", "destinations", "connections", "activity", "conversation", ""]) {
    const response = await page.goto(new URL(`/console/${tab}`, process.argv[2]).href);
    if (!response.ok()) throw new Error(`${tab}: ${response.status()}`);
  }
  await page.waitForFunction(() => /Nothing is waiting/.test(document.body.innerText));
} finally {
  await browser.close();
}
