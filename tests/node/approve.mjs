// Allows the calls that wait in a local console, in Chromium. Usage: node approve.mjs LINK COUNT
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

const [link, count] = process.argv.slice(2);
const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage();
  await page.goto(link);
  for (let left = Number(count); left > 0; left--) {
    await page.getByRole("link", { name: /^\w+\.\w+/ }).first().click();
    await page.getByRole("button", { name: "Allow once", exact: true }).click();
    await page.getByText("You allowed").first().waitFor();
    await page.goto(new URL("/console", link).href);
  }
  await page.getByText("Nothing is waiting").waitFor();
} finally {
  await browser.close();
}
