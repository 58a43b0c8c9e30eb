// Bob's client, the official one, offers Alice's folder as a root and tries to reach her data. It
// throws if a result or a refusal contradicts a tool's output schema.
// Usage: node upstream-roots.mjs BINARY PROJECT ALICES_FOLDER
// @ts-check
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, root, alices] = process.argv.slice(2);
const args = ["--project-root", root, "mcp", "serve", "--actor-json", '{"user_id":"bob","tenant_id":"acme"}'];
const client = new Client({ name: "test", version: "1" }, { capabilities: { roots: { listChanged: true } } });
client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: pathToFileURL(alices).href }] }));
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
const { tools } = await client.listTools();
assert.ok(tools.find((tool) => tool.name === "filesystem.read_text_file")?.outputSchema);

/** @type {(name: string, input: Record<string, unknown>, fails?: boolean) => Promise<string>} */
async function call(name, input, fails = false) {
  const result = await client.callTool({ name, arguments: input });
  const text = JSON.stringify(result);
  assert.equal(result.isError ?? false, fails, text);
  assert.ok(!text.includes("alice's own"), text);
  return text;
}

await call("filesystem.write_file", { path: "bobs.txt", content: "bob's own" });
await client.sendRootsListChanged();
assert.ok(!(await call("filesystem.list_allowed_directories", {})).includes(alices));
assert.ok(!(await call("filesystem.list_directory", { path: "." })).includes("diary"));
assert.match(await call("filesystem.read_text_file", { path: "diary.txt" }, true), /ENOENT/);
assert.match(await call("filesystem.read_text_file", { path: `${alices}/diary.txt` }, true), /outside its base/);
await call("memory.create_entities", { entities: [{ name: "bob's own", entityType: "note", observations: [] }] });
assert.match(await call("memory.read_graph", {}), /bob's own/);
await client.close();
