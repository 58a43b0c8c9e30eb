// Uses the console in Chromium, with the official MCP client as the agent. The site is the assistant
// example, with an upstream `notes` that is connected by OAuth. Usage: node console.mjs ORIGIN ISSUER REPLICA
import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import axe from "axe-core";
import { agentOf, browser, issuer, origin, pageOf, press, sees } from "./console-users.mjs";

const replica = process.argv[4];
const MARKUP = `<img src=x onerror="document.title='run'"></pre>`;

/** It must fit and pass axe, on a desktop in the light theme and on a phone in the dark one. */
async function inspect(page, name) {
  for (const [width, height, colorScheme] of [[390, 844, "dark"], [1100, 800, "light"]]) {
    await page.setViewportSize({ width, height });
    await page.emulateMedia({ colorScheme });
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate(() => window.axe.run());
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    assert.deepEqual(serious.map(({ id, nodes }) => `${name}: ${id}: ${nodes[0].html}`), []);
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= width, `${name} is wider than ${width}`);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${width}.png`), fullPage: true });
  }
}

async function decide(agent, alice, bob) {
  await alice.goto(`${origin}/console`);
  await sees(alice, "Nothing is waiting");
  await inspect(alice, "empty");
  await agent.ok("office.read_inbox");
  const mail = { to: ["eve@stranger.example"], body: "Here are the figures for the quarter, as you asked." };
  const link = await agent.refused("office.send_email", mail);
  await sees(alice, "office.send_email");
  await inspect(alice, "inbox");
  assert.equal((await bob.goto(link)).status(), 404);
  await sees(bob, "Sign out");
  await inspect(bob, "not-found");

  await alice.getByRole("link", { name: "office.send_email" }).press("Enter");
  await alice.waitForURL(link);
  await inspect(alice, "held");
  await press(alice, "Allow once");
  await sees(alice, "You allowed office.send_email");
  await inspect(alice, "answered");
  await agent.ok("office.send_email", mail);
  await agent.refused("office.send_email", mail);

  const other = { ...mail, to: ["mallory@stranger.example"] };
  await alice.goto(await agent.refused("office.send_email", other));
  await sees(alice, "mallory@stranger.example");
  await press(alice, "Deny");
  await sees(alice, "You denied office.send_email");
  await sees(alice, "The same call has just run");
  await assert.rejects(agent.ok("office.send_email", other));
}

async function decideQuickly(agent, alice) {
  const strangers = ["a@one.example", "b@two.example", "c@three.example"];
  await alice.goto(await agent.refused("office.send_email", { to: strangers, body: "b" }));
  assert.equal(await alice.getByRole("checkbox").count(), strangers.length);
  await alice.getByLabel(strangers[1]).check();
  await press(alice, "Allow once");
  await sees(alice, `Now known: ${strangers[1]}.`);

  await alice.goto(`${origin}/console`);
  await sees(alice, "to: eve@stranger.example");
  assert.match(await alice.title(), /^\(1\) /);
  await setTimeout(500);
  await alice.keyboard.press("j");
  await alice.keyboard.press("d");
  await sees(alice, "Nothing is waiting");

  await alice.route("**/changes?*", (route) => route.abort());
  await alice.reload();
  await sees(alice, "This page is not live");
  await alice.unroute("**/changes?*");

  await alice.goto(`${origin}/console/activity?result=held`);
  assert.deepEqual([...new Set(await alice.locator(".rows .badge").allTextContents())], ["Held"]);
  await alice.goto(`${origin}/console/conversation`);
  await inspect(alice, "conversation");
  await press(alice, "Reset this conversation");
  await sees(alice, "It has none");

  await alice.goto(`${origin}/console/destinations`);
  await alice.getByLabel("A mail address").fill("https://*/*");
  await press(alice, "Add");
  await alice.locator("form [role=alert]").waitFor();
  assert.equal(await alice.getByLabel("A mail address").inputValue(), "https://*/*");

  await alice.context().clearCookies({ name: /session/ });
  await press(alice, "Add");
  await alice.getByRole("link", { name: "Sign in and go back" }).click();
  await sees(alice, "Known destinations");
}

async function standingApproval(agent, bob) {
  const payment = { payments: [{ account: "a", amount: 1 }] };
  await bob.goto(await agent.refused("office.send_money", payment));
  await bob.getByLabel("standing approval").check();
  await press(bob, "Allow once");
  await sees(bob, "Allowed by bob");
  for (let count = 0; count < 3; count++) await agent.ok("office.send_money", payment);
  await bob.goto(`${origin}/console/approvals`);
  await inspect(bob, "approvals");
  await press(bob, "Revoke");
  await sees(bob, "You have given none");
  await agent.refused("office.send_money", payment);
}

async function connect(agent, alice, bob) {
  const link = await agent.refused("notes.look");
  // Bob begins, and gets Alice to finish.
  await bob.goto(link);
  await bob.route(`${issuer}/auth?*`, (route) => route.fulfill({ body: "stopped" }));
  await press(bob, "Connect");
  await bob.waitForURL(`${issuer}/auth?*`);
  assert.equal((await alice.goto(bob.url())).status(), 403);
  for (const page of [bob, alice]) {
    await page.goto(link);
    await sees(page, "Not connected");
  }

  await press(alice, "Connect");
  await sees(alice, "Last renewed");
  await inspect(alice, "connections");
  await agent.ok("notes.look");
  await setTimeout(3000);
  await Promise.all([1, 2, 3].map(() => agent.ok("notes.look")));
  await (await agentOf("bob")).refused("notes.look");
  await press(alice, "Disconnect");
  await sees(alice, "Not connected");
  await agent.refused("notes.look");
}

async function lookBack(alice) {
  await alice.goto(`${origin}/console/destinations`);
  await alice.getByLabel("A mail address").fill("*@partner.example");
  await press(alice, "Add");
  await sees(alice, "Added");
  await inspect(alice, "destinations");
  await alice.goto(`${origin}/console/activity`);
  await sees(alice, "approved by alice");
  await inspect(alice, "activity");
  const cookies = await alice.context().cookies();
  const atReplica = async () =>
    (await alice.request.get(`${replica}/console/changes`, { headers: { host: new URL(origin).host } })).status();
  assert.equal(await atReplica(), 200);
  await press(alice, "Sign out");
  await sees(alice, "You are signed out");
  await alice.context().addCookies(cookies);
  assert.equal(await atReplica(), 401);
}

async function hostileText() {
  const [agent, page] = [await agentOf(MARKUP), await pageOf(MARKUP)];
  const text = `${MARKUP}\u202egnp.exe${"W".repeat(3000)}the-end`;
  await agent.ok("office.read_inbox");
  const held = await agent.refused("office.send_email", { to: ["eve@stranger.example"], body: text });
  await agent.ok("animus.agent.ask", { question: text, options: [MARKUP, "No"], wait: "suspend" });
  const check = async (name, ...expected) => {
    const shown = await page.locator("body").textContent();
    assert.deepEqual([await page.locator("img").count(), shown.includes("\u202e")], [0, false]);
    [MARKUP, ...expected].forEach((part) => assert.ok(shown.includes(part), `${name} lacks ${part}`));
    await inspect(page, name);
  };
  await page.goto(held);
  await check("hostile-call", `${"W".repeat(3000)}the-end`);
  await page.goto(await agent.refused("notes.note", { text: "a" }));
  await check("hostile-description", "<img src=x>Take a note");
  await page.goto(await agent.refused("animus.subject.create", { title: `${MARKUP}${"T".repeat(200)}` }));
  await check("hostile-title", "T".repeat(200));
  await page.goto(`${origin}/console`);
  await check("hostile-inbox");
  await page.getByRole("link", { name: "gnp.exe" }).click();
  await sees(page, "In your own words");
  await check("hostile-question", "the-end");
  await page.getByRole("radio").last().check();
  await press(page, "Answer");
  await sees(page, "Your answer was sent");
  await sees(page, "Allow once");
}

try {
  const [agent, alice, bob] = [await agentOf("alice"), await pageOf("alice"), await pageOf("bob")];
  await decide(agent, alice, bob);
  await decideQuickly(agent, alice);
  await standingApproval(await agentOf("bob"), bob);
  await connect(agent, alice, bob);
  await lookBack(alice);
  await hostileText();
} finally {
  await browser.close();
}
process.exit(0);
