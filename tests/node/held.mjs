// The official TypeScript client, with its default timeout, makes a call that is held.
// Usage: node held.mjs COMMAND...
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
const result = await client.callTool({ name: "office.send_email", arguments: { to: ["eve@stranger.example"], body: "b" } });
assert.ok(!result.isError, JSON.stringify(result));
await client.close();
