// A Messages API with no model, on loopback. It prints its address, and appends the body of each
// request to the file that it is given. Its first answer in a conversation calls two of the gateway's
// tools, and its second ends the conversation. It exits when its stdin closes.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const CALLS = { subject_list: {}, subject_create: { title: "by the model" } };

const blocksFor = ({ tools = [], messages }) => {
  const calls = Object.entries(CALLS).flatMap(([suffix, input]) =>
    tools.filter(({ name }) => name.endsWith(suffix)).map(({ name }) => ({
      start: { type: "tool_use", id: `toolu_${suffix}`, name, input: {} },
      delta: { type: "input_json_delta", partial_json: JSON.stringify(input) },
    })));
  const done = { start: { type: "text", text: "" }, delta: { type: "text_delta", text: "All done." } };
  return calls.length > 0 && !messages.some(({ role }) => role === "assistant") ? calls : [done];
};

const server = createServer(async (request, response) => {
  const body = await text(request);
  if (request.method !== "POST" || request.url.split("?")[0] !== "/v1/messages") {
    return response.writeHead(404).end();
  }
  appendFileSync(process.argv[2], `${body}\n`);
  const asked = JSON.parse(body);
  const blocks = blocksFor(asked);
  const send = (type, fields) => response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`);
  const usage = { input_tokens: 1000, output_tokens: 100 };
  response.writeHead(200, { "content-type": "text/event-stream" });
  send("message_start", { message: { id: `msg_${asked.messages.length}`, type: "message", role: "assistant", model: asked.model, content: [], usage } });
  blocks.forEach(({ start, delta }, index) => {
    send("content_block_start", { index, content_block: start });
    send("content_block_delta", { index, delta });
    send("content_block_stop", { index });
  });
  send("message_delta", { delta: { stop_reason: blocks[0].start.type === "tool_use" ? "tool_use" : "end_turn" }, usage });
  send("message_stop", {});
  response.end();
});

server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.on("end", () => process.exit()).resume();
