// Verifies each line of stdin as an upstream would, with jose. It fetches the keys once and keeps
// them, until a line says `fetch`. Usage: node verify-assertion.mjs KEYS_URL AUDIENCE
import { createInterface } from "node:readline";
import { createRemoteJWKSet, jwtVerify } from "jose";

const [url, audience] = process.argv.slice(2);
const keys = createRemoteJWKSet(new URL(url), { cooldownDuration: Infinity, cacheMaxAge: Infinity });
for await (const line of createInterface({ input: process.stdin })) {
  const checked = line === "fetch" ? keys.reload() : jwtVerify(line, keys, { issuer: "animus-gate", audience });
  console.log(`= ${JSON.stringify(await checked.then((it) => it ?? {}, ({ code }) => ({ code })))}`);
}
