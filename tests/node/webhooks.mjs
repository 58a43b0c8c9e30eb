// Receives webhooks, and prints each that the Standard Webhooks library verifies.
// Usage: node webhooks.mjs PORT SECRET answer|hang
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";

const [port, secret, mode] = process.argv.slice(2);
const receive = async (request, response) => {
  const message = new Webhook(secret).verify(await text(request), request.headers);
  console.log(`got ${JSON.stringify({ id: request.headers["webhook-id"], ...message })}`);
  if (mode === "answer") response.end();
};
createServer(receive).listen(Number(port), "127.0.0.1", () => console.log("ready"));
