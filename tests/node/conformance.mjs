// Runs the conformance suite's scenarios through a loopback proxy that adds the token, and only that.
// Usage: node conformance.mjs SERVER TOKEN SCENARIO...
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { fileURLToPath } from "node:url";

const [server, token, ...scenarios] = process.argv.slice(2);
const { hostname, port } = new URL(server);
const proxy = createServer((incoming, outgoing) => {
  const headers = { ...incoming.headers, authorization: `Bearer ${token}` };
  const onward = request({ hostname, port, path: incoming.url, method: incoming.method, headers }, (answer) => {
    outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.pipe(outgoing);
  });
  onward.on("error", () => outgoing.destroy());
  outgoing.on("close", () => onward.destroy());
  incoming.pipe(onward);
});
await once(proxy.listen(0, "127.0.0.1"), "listening");

const suite = fileURLToPath(new URL("node_modules/.bin/conformance", import.meta.url));
const url = `http://127.0.0.1:${proxy.address().port}/mcp`;
let failed = false;
for (const scenario of scenarios) {
  const run = spawn(process.execPath, [suite, "server", "--url", url, "--scenario", scenario], { stdio: "inherit" });
  failed = (await once(run, "exit"))[0] !== 0 || failed;
}
process.exit(failed ? 1 : 0);
