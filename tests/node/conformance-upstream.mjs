// An upstream with all that the MCP conformance suite's server scenarios use.
import { setTimeout as pause } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const data = Buffer.from("bytes").toString("base64");
const text = { type: "text", text: "Some text." };
const image = { type: "image", mimeType: "image/png", data };
const resource = { type: "resource", resource: { uri: "test://note", mimeType: "text/plain", text: "A note." } };

const results = {
  test_simple_text: { content: [text] },
  test_image_content: { content: [image] },
  test_audio_content: { content: [{ type: "audio", mimeType: "audio/wav", data }] },
  test_embedded_resource: { content: [resource] },
  test_multiple_content_types: { content: [text, image, resource] },
  test_error_handling: { content: [text], isError: true },
  test_tool_with_progress: { content: [text] },
  test_reconnection: { content: [text] },
  json_schema_2020_12_tool: { content: [text] },
  test_elicitation: { content: [text] },
  test_elicitation_sep1034_defaults: { content: [text] },
  test_elicitation_sep1330_enums: { content: [text] },
};
const options = { type: "string", enum: ["option1", "option2"] };
const titled = ["value1", "value2"].map((value) => ({ const: value, title: value }));
const forms = {
  test_elicitation: { username: { type: "string" }, email: { type: "string" } },
  test_elicitation_sep1034_defaults: {
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  },
  test_elicitation_sep1330_enums: {
    untitledSingle: options,
    titledSingle: { type: "string", oneOf: titled },
    legacyEnum: { type: "string", enum: ["opt1"], enumNames: ["One"] },
    untitledMulti: { type: "array", items: options },
    titledMulti: { type: "array", items: { anyOf: titled } },
  },
};
const prompts = {
  test_simple_prompt: { names: [], content: () => text },
  test_prompt_with_arguments: { names: ["arg1", "arg2"], content: (given) => ({ ...text, text: JSON.stringify(given) }) },
  test_prompt_with_embedded_resource: { names: ["resourceUri"], content: () => resource },
  test_prompt_with_image: { names: [], content: () => image },
};
const schemas = {
  test_elicitation: { type: "object", properties: { message: { type: "string" } } },
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    type: "object",
    $defs: { address: { type: "object", properties: { town: { type: "string" } } } },
    properties: { home: { $ref: "#/$defs/address" } },
    additionalProperties: false,
  },
};

const capabilities = { tools: {}, prompts: {}, completions: {}, resources: { subscribe: true } };
const server = new Server({ name: "fixture", version: "1" }, { capabilities });
server.setRequestHandler(types.ListResourcesRequestSchema, () => ({
  resources: [{ uri: "test://static-text", name: "text", description: "Some text." }],
}));
server.setRequestHandler(types.ReadResourceRequestSchema, ({ params: { uri } }) => ({
  contents: [uri.endsWith("binary") ? { uri, mimeType: "image/png", blob: data } : { uri, mimeType: "text/plain", text: uri }],
}));
server.setRequestHandler(types.SubscribeRequestSchema, () => ({}));
server.setRequestHandler(types.UnsubscribeRequestSchema, () => ({}));
server.setRequestHandler(types.CompleteRequestSchema, () => ({ completion: { values: ["tested"] } }));
server.setRequestHandler(types.ListPromptsRequestSchema, () => ({
  prompts: Object.entries(prompts).map(([name, { names }]) => ({
    name,
    description: name,
    arguments: names.map((name) => ({ name, required: true })),
  })),
}));
server.setRequestHandler(types.GetPromptRequestSchema, ({ params }) => ({
  messages: [{ role: "user", content: prompts[params.name].content(params.arguments) }],
}));
server.setRequestHandler(types.ListToolsRequestSchema, () => ({
  tools: Object.keys(results).map((name) => ({ name, description: name, inputSchema: schemas[name] ?? { type: "object" } })),
}));
server.setRequestHandler(types.CallToolRequestSchema, async ({ params }, { sendNotification }) => {
  if (params.name in forms) {
    await server.elicitInput({ message: "Who are you?", requestedSchema: { type: "object", properties: forms[params.name] } });
  }
  if (params.name === "test_tool_with_progress") {
    for (const progress of [0, 50, 100]) {
      const report = { progressToken: params._meta.progressToken, progress, total: 100 };
      await sendNotification({ method: "notifications/progress", params: report });
      await pause(50);
    }
  }
  return results[params.name];
});
await server.connect(new StdioServerTransport());
