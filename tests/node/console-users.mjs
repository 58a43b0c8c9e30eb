// A person in Chromium and their agent on the official MCP client, for the scripts that use a hosted
// console. Their first two arguments are its origin and the issuer.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { URLSearchParams } from "node:url";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { chromium } from "playwright-core";

export const [origin, issuer] = process.argv.slice(2);
const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
export const browser = await chromium.launch({ executablePath });

export async function agentOf(user) {
  const fields = { grant_type: "urn:example:sign-in", client_id: "tests", client_secret: "open sesame: 100%", user, resource: `${origin}/mcp` };
  const { access_token } = await (await fetch(`${issuer}/token`, { method: "POST", body: new URLSearchParams(fields) })).json();
  const client = new Client({ name: "typescript", version: "1" });
  const requestInit = { headers: { authorization: `Bearer ${access_token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(`${origin}/mcp`), { requestInit }));
  const call = (name, given = {}) => client.callTool({ name, arguments: given });
  return {
    call,
    ok: async (...what) => {
      const result = await call(...what);
      assert.ok(!result.isError, JSON.stringify(result));
    },
    /** Gives the link to the console that the refusal holds. */
    refused: async (...what) => {
      const result = await call(...what);
      const link = JSON.stringify(result).match(new RegExp(`${origin}/console/[a-zA-Z0-9/_-]+`));
      assert.ok(result.isError && link, JSON.stringify(result));
      return link[0];
    },
  };
}

export async function pageOf(user, device = {}) {
  const context = await browser.newContext(device);
  await context.addCookies([{ name: "user", value: encodeURIComponent(user), url: issuer }]);
  const page = await context.newPage();
  page.on("pageerror", (error) => assert.fail(error));
  page.on("request", (request) => assert.ok([origin, issuer].includes(new URL(request.url()).origin)));
  return page;
}

export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
export const sees = (page, text) => page.getByText(text).first().waitFor();
