// The official client, which checks results against output schemas, searches the CRM.
// Usage: node crm.mjs URL TOKEN
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, token] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } }));
await client.listTools();
console.log(JSON.stringify((await client.callTool({ name: "crm.search", arguments: {} })).structuredContent));
await client.close();
