// The official TypeScript client waits for a person for longer than its own timeout, which each
// progress report starts again. Usage: node waiting.mjs BINARY PROJECT
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [command, root] = process.argv.slice(2);
const args = ["--project-root", root, "mcp", "serve", "--actor-json", '{"user_id":"alice"}'];
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

let reports = 0;
const question = { name: "animus.agent.ask", arguments: { question: "Go on?", wait: "block", timeout_secs: 21 } };
const patience = { timeout: 19_000, resetTimeoutOnProgress: true, onprogress: () => (reports += 1) };
const result = await client.callTool(question, undefined, patience);
assert.equal(result.structuredContent.tool, "animus.agent.ask");
assert.ok(reports >= 2);
await client.close();
