// Uses all that server-everything offers, directly and as the upstream `demo`, and compares the answers.
// Usage: node everything.mjs DIRECT GUARDED, each as JSON: {command, args} or {url, token}.
import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [direct, guarded] = process.argv.slice(2).map((text) => JSON.parse(text));
const toolArguments = {
  echo: { message: "hello" },
  "get-annotated-message": { messageType: "error", includeImage: true },
  "get-structured-content": { location: "Chicago" },
  "get-sum": { a: 2, b: 3.5 },
  "gzip-file-as-resource": { name: "note.gz", data: "data:text/plain,hello" },
  "trigger-long-running-operation": { duration: 0.2, steps: 2 },
  "trigger-url-elicitation": { url: "https://example.com/sign-in", elicitationId: "one" },
};
const promptArguments = { city: "Paris", state: "TX", department: "Sales", name: "David", resourceType: "Text", resourceId: "1" };

/** Times, session ids and the server's own environment differ from run to run. */
function steady(value) {
  const plain = (text) => text.replace(/\d+:\d\d:\d\d(\s[AP]M)?/gu, "TIME").replace(/[0-9a-f-]{36}/g, "ID");
  return JSON.parse(JSON.stringify(value), (key, member) => {
    if (key === "blob") return plain(Buffer.from(member, "base64").toString("latin1").replace("\xe2\x80\xaf", " "));
    // What revisions without sessions add to each result.
    if (["resultType", "ttlMs", "cacheScope"].includes(key)) return undefined;
    if (key === "_meta" && Object.keys(member).join() === "io.modelcontextprotocol/serverInfo") return undefined;
    return typeof member === "string" ? plain(member) : member;
  });
}

async function survey({ command, args, url, token }, prefix, mode) {
  const capabilities = { elicitation: { form: {}, url: {} } };
  const client = new Client({ name: "test", version: "1" }, { capabilities, versionNegotiation: { mode } });
  const seen = { questions: [], tools: {}, prompts: {}, resources: {} };
  client.setRequestHandler("elicitation/create", ({ params }) => {
    seen.questions.push([params.message, params.requestedSchema, params.url]);
    return params.url ? { action: "accept" } : { action: "accept", content: { name: "Alice" } };
  });
  const updated = new Promise((resolve) => client.setNotificationHandler("notifications/resources/updated", resolve));
  const requestInit = token && { headers: { authorization: `Bearer ${token}` } };
  await client.connect(
    url
      ? new StreamableHTTPClientTransport(new URL(url), { requestInit })
      : new StdioClientTransport({ command, args, env: process.env, stderr: "ignore" }),
  );
  await client.listTools();
  seen.instructions = client.getInstructions().replace("# demo\n\n", "");

  const { resources } = await client.listResources();
  if (mode === "legacy") await client.subscribeResource({ uri: resources[0].uri });
  else await client.listen({ resourceSubscriptions: [resources[0].uri] });
  for (const { name, annotations, execution, ...tool } of (await client.listTools()).tools) {
    // Tasks are not offered, and the hints that clients act on are the gateway's own.
    if (!name.startsWith(prefix) || execution?.taskSupport === "required") continue;
    const own = name.slice(prefix.length);
    const result = await client.callTool({ name, arguments: toolArguments[own] ?? {} });
    assert.ok(!result.isError, JSON.stringify(result));
    seen.tools[own] = [tool, annotations?.title, own === "get-env" ? result.content.length : result];
  }
  seen.updated = (await updated).params.uri;
  for (const name of ["toggle-simulated-logging", "toggle-subscriber-updates"]) await client.callTool({ name: prefix + name, arguments: {} });

  seen.templates = (await client.listResourceTemplates()).resourceTemplates;
  for (const resource of (await client.listResources()).resources) {
    seen.resources[resource.uri] = [resource, await client.readResource({ uri: resource.uri })];
  }
  for (const { uriTemplate } of seen.templates) {
    const ref = { type: "ref/resource", uri: uriTemplate };
    seen.resources[uriTemplate] = [
      await client.readResource({ uri: uriTemplate.replace("{resourceId}", "2") }),
      await client.complete({ ref, argument: { name: "resourceId", value: "2" } }),
    ];
  }
  for (const { name, ...prompt } of (await client.listPrompts()).prompts) {
    const given = Object.fromEntries((prompt.arguments ?? []).map(({ name }) => [name, promptArguments[name]]));
    const answers = [prompt, await client.getPrompt({ name, arguments: given })];
    for (const argument of Object.keys(given)) {
      const ref = { type: "ref/prompt", name };
      answers.push(await client.complete({ ref, argument: { name: argument, value: "" }, context: { arguments: given } }));
    }
    seen.prompts[name.slice(prefix.length)] = answers;
  }
  await client.close();
  return steady(seen);
}

const expected = await survey(direct, "", "legacy");
const counts = [expected.tools, expected.prompts, expected.resources, expected.questions].map((it) => Object.keys(it).length);
assert.deepEqual(counts, [14, 4, 10, 2]);
assert.deepEqual(await survey(guarded, "demo.", "legacy"), expected);
assert.deepEqual(await survey(guarded, "demo.", { pin: "2026-07-28" }), expected);
