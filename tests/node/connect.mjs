// Connects a user's account from a local console, in Chromium. Usage: node connect.mjs LINK USER
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

const [link, user] = process.argv.slice(2);
const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage();
  await page.context().addCookies([{ name: "user", value: user, url: new URL(link).origin }]);
  await page.goto(link);
  await page.goto(new URL("/console/connections", link).href);
  await page.getByRole("button", { name: "Connect", exact: true }).click();
  await page.getByText("Last renewed").waitFor();
} finally {
  await browser.close();
}
