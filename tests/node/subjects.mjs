// The official TypeScript client against `mcp serve`. It throws if a result, or a failure, does
// not match the tool's output schema. Usage: node subjects.mjs BINARY PROJECT
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [command, root] = process.argv.slice(2);
const args = ["--project-root", root, "mcp", "serve", "--require-actor", "--actor-json", '{"user_id":"alice"}'];
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

const { tools } = await client.listTools();
assert.ok(tools.every((tool) => tool.outputSchema));
const uncalled = new Set(tools.map((tool) => tool.name).filter((name) => name.startsWith("animus.subject.")));
assert.equal(uncalled.size, 8);

async function call(verb, input, isError = false) {
  const name = `animus.subject.${verb}`;
  uncalled.delete(name);
  const result = await client.callTool({ name, arguments: { kind: "task", ...input } });
  assert.equal(result.isError, isError, JSON.stringify(result));
  return isError ? result.structuredContent.error : result.structuredContent.result;
}

assert.equal((await call("next", {})).result, null);
const { id } = (await call("create", { title: "One", labels: ["a"], data: { n: 1 } })).result;
assert.equal((await call("get", { id })).result.title, "One");
assert.equal((await call("update", { id, priority: "p1" })).result.priority, "p1");
assert.equal((await call("status", { id, status: "done" })).result.status, "done");
assert.equal((await call("batch-create", { items: [{ title: "Two" }] })).summary.succeeded, 1);
assert.equal((await call("batch-update", { items: [{ id: "TASK-404", title: "x" }, { id, title: "x" }] })).summary.skipped, 1);
assert.equal((await call("list", {})).result.total, 2);
assert.equal((await call("get", { id: "TASK-404" }, true)).code, "not_found");
assert.equal((await call("create", { title: "" }, true)).code, "invalid_input");
assert.equal(uncalled.size, 0);
await client.close();
