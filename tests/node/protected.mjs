// An MCP server on loopback that takes the tokens of one issuer, and says whose a token is.
// Usage: node protected.mjs ISSUER. Each line on stdin is another issuer for its metadata to name.
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { createRemoteJWKSet, jwtVerify } from "jose";

const issuer = process.argv[2];
const keys = createRemoteJWKSet(new URL(`${issuer}/jwks`));
let named = issuer;
let origin;
const RESULTS = {
  initialize: () => ({ protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "protected", version: "1" } }),
  "tools/list": () => ({ tools: [{ name: "whoami", inputSchema: { type: "object" } }] }),
  "tools/call": (user) => ({ content: [{ type: "text", text: `You are ${user}.` }] }),
};

const server = createServer(async (request, response) => {
  const send = (body) => response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body));
  if (request.url === "/metadata") return send({ resource: `${origin}/mcp`, authorization_servers: [named], scopes_supported: ["mcp"] });
  const token = await jwtVerify(request.headers.authorization?.slice(7) ?? "", keys, { issuer, audience: `${origin}/mcp` }).catch(() => undefined);
  if (!token) return response.writeHead(401, { "www-authenticate": `Bearer resource_metadata="${origin}/metadata"` }).end();
  if (request.method !== "POST") return response.writeHead(405).end();
  const { id, method } = await json(request);
  if (id === undefined) return response.writeHead(202).end();
  const result = RESULTS[method]?.(token.payload.sub);
  send({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: "no such method" } }) });
}).listen(0, "127.0.0.1", () => {
  origin = `http://127.0.0.1:${server.address().port}`;
  console.log(`url ${origin}/mcp`);
});
for await (named of createInterface({ input: process.stdin })) console.log("changed");
process.exit();
