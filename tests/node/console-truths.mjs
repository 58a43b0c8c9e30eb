// What the console must say and keep when things go wrong, on a desktop and on a phone. Each scenario
// has a user of its own. Usage: node console-truths.mjs ORIGIN ISSUER
// It prints `need WHAT` for what only the test can do, and goes on after a line on stdin.
import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { agentOf, browser, issuer, origin, pageOf, press, sees } from "./console-users.mjs";

const DEVICES = {
  desktop: { viewport: { width: 1280, height: 800 } },
  phone: { viewport: { width: 390, height: 844 }, isMobile: true, hasTouch: true },
};
const payment = (account) => ["office.send_money", { payments: [{ account, amount: 1 }] }];
const textOf = (page) => page.locator("main").innerText();

async function need(what) {
  console.log(`need ${what}`);
  await once(process.stdin, "data");
}

async function allow(page, link) {
  await page.goto(link);
  await press(page, "Allow once");
  await sees(page, "You allowed");
}

async function assertKeepsItsFrame(page, user) {
  await page.getByRole("navigation").getByRole("link", { name: "Inbox" }).waitFor();
  assert.ok((await page.locator(".who").innerText()).includes(user));
  assert.doesNotMatch(await textOf(page), /--[a-z]|jsonrpc/);
}

const scenarios = {
  async anApprovalIsShownAsUsedOrLapsed(agent, page) {
    const used = await agent.refused(...payment("used"));
    await page.goto(used);
    await page.getByLabel("A message for the agent").fill("Only this once.");
    await press(page, "Allow once");
    await sees(page, "may now be made once");
    assert.match(JSON.stringify(await agent.call(...payment("used"))), /Only this once\./);
    await sees(page, "The call was made.");

    const lapsed = await agent.refused(...payment("lapsed"));
    await allow(page, lapsed);
    await need(`lapse ${lapsed.split("/").pop()}`);
    await page.goto(lapsed);
    await sees(page, "was not made in time");
    assert.doesNotMatch(await textOf(page), /may now be made|animus\./);
    await sees(page, "It had used office.send_money.");
  },

  async twentyHoldsDifferAndTakeOneClickEach(agent, page) {
    for (let number = 0; number < 20; number++) await agent.refused(...payment(`account-${number}`));
    await page.goto(`${origin}/console`);
    assert.equal(new Set(await page.locator(".gist").allTextContents()).size, 20);
    for (let left = 20; left > 0; left--) {
      await page.locator(`main[data-waiting="${left}"] .item`).first().getByRole("button", { name: "Allow" }).click();
    }
    await sees(page, "Nothing is waiting");
  },

  async anEndedSignInLeadsBackToTheSamePlace(agent, page) {
    const links = [await agent.refused(...payment("a")), await agent.refused(...payment("b"))];
    const signOut = () => page.context().clearCookies({ name: /session/ });
    await page.goto(links[0]);
    await signOut();
    await press(page, "Allow once");
    await page.getByRole("link", { name: "Sign in and go back" }).click();
    await page.waitForURL(links[0]);
    await page.getByRole("button", { name: "Allow once" }).waitFor();

    await signOut();
    const paged = `${origin}/console?cursor=${links[1].split("/").pop()}&all=1`;
    await page.goto(paged);
    assert.deepEqual([page.url(), await page.locator(".item").count()], [paged, 1]);

    // Both sign-ins begin before either ends.
    await page.goto("about:blank");
    await signOut();
    const begun = [];
    for (const link of links) begun.push((await page.request.get(link, { maxRedirects: 0 })).headers().location);
    for (const [place, link] of begun.entries()) {
      assert.ok(link.startsWith(issuer));
      await page.goto(link);
      assert.equal(page.url(), links[place]);
    }

    await page.goto(`${origin}/console`);
    await signOut();
    await agent.refused(...payment("c"));
    await sees(page, "This page is not live");
  },

  async activityGivesTheReasonAndShowsAFailure(agent, page) {
    assert.ok((await agent.call("mock.look")).isError);
    await agent.call("mock.say", { answer: { result: { content: [], isError: true } } });
    await page.goto(`${origin}/console/activity`);
    const row = (tool) => page.locator(".rows li", { hasText: tool }).innerText();
    assert.match(await row("mock.look"), /Nobody looks here\..*Denied/s);
    assert.match(await row("mock.say"), /Failed/);
    await page.getByLabel("Result").selectOption("failed");
    await press(page, "Filter");
    await page.waitForURL(/result=failed/);
    assert.equal(await page.locator(".rows li").count(), 1);
  },

  async eachQuestionKeepsItsAnswer(agent, page, user) {
    const question = (header) => ({ question: "Which?", header, options: [{ label: "a" }, { label: "b" }] });
    await agent.ok("animus.agent.ask", { questions: ["Left", "Middle", "Right"].map(question), wait: "suspend" });
    await page.goto(`${origin}/console`);
    await page.locator(".open").click();
    await press(page, "Answer");
    await page.locator("form [role=alert]", { hasText: "Choose an answer" }).waitFor();
    await assertKeepsItsFrame(page, user);
    const choice = (header, label) => page.getByRole("group", { name: `${header}: Which?` }).getByLabel(label, { exact: true });
    await choice("Left", "a").check();
    await press(page, "Answer");
    await page.locator("form [role=alert]", { hasText: "Some questions have no answer" }).waitFor();
    assert.ok(await choice("Left", "a").isChecked());
    await choice("Right", "b").check();
    await press(page, "Answer");
    await sees(page, "Your answer was sent");
    assert.match(await textOf(page), /"Left": "a",\s+"Right": "b"/);
  },

  async aStandingApprovalGivenTwiceIsRevokedOnce(agent, page) {
    await page.goto(`${origin}/console/approvals`);
    for (let count = 0; count < 2; count++) {
      await page.getByLabel("Tool").fill("office.send_money");
      await page.getByLabel("Agent").fill("tests");
      await Promise.all([page.waitForEvent("load"), press(page, "Give")]);
    }
    await agent.ok(...payment("a"));
    await press(page, "Revoke");
    await sees(page, "You have given none");
    await agent.refused(...payment("a"));
  },

  async anExpiredConnectionIsAskedForAgain(agent, page) {
    await page.goto(`${origin}/console/connections`);
    await press(page, "Connect");
    await page.waitForResponse(/\/console\/connections$/);
    // Its token lasts three seconds, and cannot be refreshed.
    await setTimeout(3000);
    await page.goto(await agent.refused("notes.look"));
    await sees(page, "Not connected");
    await page.getByRole("button", { name: "Connect", exact: true }).waitFor();
  },

  async aDoubleClickRemovesOneDestination(_, page, user) {
    await page.goto(`${origin}/console/destinations`);
    for (const address of ["one.example", "two.example", "three.example", "https://*/*"]) {
      await page.getByLabel("A mail address").fill(address);
      await Promise.all([page.waitForEvent("load"), press(page, "Add")]);
    }
    await page.locator("form [role=alert]").waitFor();
    assert.equal(await page.getByLabel("A mail address").inputValue(), "https://*/*");
    await assertKeepsItsFrame(page, user);

    // The second click comes when the next page is there, and has another button in that place.
    const box = await page.getByRole("button", { name: "Remove" }).first().boundingBox();
    await page.mouse.move(box.x + box.width / 2, box.y + box.height / 2);
    const click = (clickCount) => page.mouse.down({ clickCount }).then(() => page.mouse.up({ clickCount }));
    await Promise.all([page.waitForEvent("load"), click(1)]);
    await click(2);
    await setTimeout(500);
    await page.goto(`${origin}/console/destinations`);
    assert.equal(await page.getByRole("button", { name: "Remove" }).count(), 2);
  },

  async eachStrangerHasABoxThatCanBeSeen(agent, page) {
    const strangers = ["a@one.example", "b@two.example", "c@three.example"];
    await agent.ok("office.read_inbox");
    await page.goto(await agent.refused("office.send_email", { to: strangers, body: "b" }));
    const buttons = await page.locator(".decide").boundingBox();
    for (const stranger of strangers) {
      const box = await page.getByLabel(stranger).boundingBox();
      assert.ok(box.y + box.height <= buttons.y, `${stranger} is not above the buttons`);
    }
    await page.getByLabel(strangers[2]).check();
    await press(page, "Allow once");
    await sees(page, `Now known: ${strangers[2]}.`);
  },

  async aWrongAddressOrAccountHasAWayBack(_, page, user) {
    await page.goto(origin);
    await page.waitForURL(`${origin}/console`);
    const anothers = await (await agentOf("somebody")).refused(...payment("a"));
    for (const link of [anothers, `${origin}/console/nothing`]) {
      assert.equal((await page.goto(link)).status(), 404);
      await assertKeepsItsFrame(page, user);
    }
  },
};

try {
  const open = [];
  for (const [name, device] of Object.entries(DEVICES)) {
    for (const [number, scenario] of Object.values(scenarios).entries()) {
      const user = `${name}-${number}`;
      const page = await pageOf(user, device);
      console.log(name, scenario.name);
      await scenario(await agentOf(user), page, user);
      await page.context().close();
    }
    open.push(await pageOf("dana", device));
    await open.at(-1).goto(`${origin}/console`);
    await sees(open.at(-1), "Dana Example");
  }
  await need("stop");
  for (const page of open) await sees(page, "This page is not live");
} finally {
  await browser.close();
}
console.log("need nothing");
process.exit(0);
