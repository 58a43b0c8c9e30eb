// What the three model APIs share: a server on loopback with a script in place of a model.
//
//   node API.mjs REQUESTS [SCRIPT]
//
// It prints its address, appends the body of each request to REQUESTS, and exits when its stdin closes.
// SCRIPT is a JSON list of `{tool, input}`, read anew for each request. Each answer makes the next of
// these calls, and the one after the last ends the conversation. `tool` is the end of a tool's name.
import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

export const LAST_WORDS = "All done.";

const [requests, scriptFile] = process.argv.slice(2);
const WITHOUT_A_SCRIPT = [
  { tool: "subject_list", input: {} },
  { tool: "subject_create", input: { title: "by the model" } },
];

// A request that offers no tools is a client's side question, such as for a title.
export const nextCall = (offered, callsMade) => {
  const step = (scriptFile ? JSON.parse(readFileSync(scriptFile, "utf8")) : WITHOUT_A_SCRIPT)[callsMade];
  if (!step || offered.length === 0) return undefined;
  const tool = offered.find(({ name }) => name === step.tool) ?? offered.find(({ name }) => name.endsWith(step.tool));
  return { ...(tool ?? { name: step.tool }), id: `call_${callsMade}`, input: step.input };
};

// `answer` gives the events that answer a POST to a path that matches.
export const serve = (path, answer) => {
  const server = createServer(async (request, response) => {
    const body = await text(request);
    if (request.method !== "POST" || !path.test(request.url.split("?")[0])) {
      return response.writeHead(404).end();
    }
    appendFileSync(requests, `${body}\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of answer(JSON.parse(body))) {
      response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
  process.stdin.on("end", () => process.exit()).resume();
};
