// An upstream with the tools that the MCP conformance suite's server scenarios call.
import { setTimeout as pause } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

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
};
const schemas = {
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    type: "object",
    $defs: { address: { type: "object", properties: { town: { type: "string" } } } },
    properties: { home: { $ref: "#/$defs/address" } },
    additionalProperties: false,
  },
};

const server = new Server({ name: "fixture", version: "1" }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, () => ({
  tools: Object.keys(results).map((name) => ({ name, description: name, inputSchema: schemas[name] ?? { type: "object" } })),
}));
server.setRequestHandler(CallToolRequestSchema, async ({ params }, { sendNotification }) => {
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
