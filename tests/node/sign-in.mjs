// The official TypeScript client: it registers, signs in, and creates four subjects for each line
// of stdin. Usage: node sign-in.mjs URL REVISION
import { strictEqual } from "node:assert";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const [url, revision] = process.argv.slice(2);
const callback = "http://127.0.0.1/callback";
const kept = {};

// What a browser would do. It stops short of the callback.
async function follow(start) {
  const cookies = new Map();
  let next = start;
  while (!next.href.startsWith(callback)) {
    const cookie = [...cookies].map((pair) => pair.join("=")).join("; ");
    const response = await fetch(next, { redirect: "manual", headers: { cookie } });
    response.headers.getSetCookie().forEach((line) => cookies.set(...line.split(";")[0].split("=")));
    if (!response.headers.has("location")) throw new Error(await response.text());
    next = new URL(response.headers.get("location"), next);
  }
  return next.searchParams;
}

const authProvider = {
  redirectUrl: callback,
  clientMetadata: { redirect_uris: [callback], token_endpoint_auth_method: "none" },
  redirectToAuthorization: async (start) => void (kept.answer = await follow(start)),
};
for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[name] = () => kept[name];
  authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (kept[name] = value);
}

const options =
  revision < "2026" ? { supportedProtocolVersions: [revision] } : { versionNegotiation: { mode: { pin: revision } } };
const connection = () => [
  new Client({ name: "typescript", version: "1" }, options),
  new StreamableHTTPClientTransport(new URL(url), { authProvider }),
];

const [anonymous, first] = connection();
await anonymous.connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError || kept.answer)) throw error;
});
await first.finishAuth(kept.answer);

const [client, transport] = connection();
await client.connect(transport);
strictEqual(client.getNegotiatedProtocolVersion(), revision);
for await (const title of createInterface({ input: process.stdin })) {
  strictEqual((await client.listTools()).tools.length, 29);
  for (let count = 0; count < 4; count++) {
    const created = await client.callTool({ name: "animus.subject.create", arguments: { title } });
    strictEqual(created.structuredContent.result.result.title, title);
  }
  console.log("done");
}
await transport.terminateSession();
await client.close();
