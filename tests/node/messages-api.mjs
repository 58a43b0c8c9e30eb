// Anthropic's Messages API, for Claude Code. See scripted-model.mjs.
import { LAST_WORDS, nextCall, serve } from "./scripted-model.mjs";

serve(/^\/v1\/messages$/, ({ model, tools = [], messages }) => {
  const results = messages.flatMap(({ content }) => content).filter(({ type }) => type === "tool_result");
  const call = nextCall(tools, results.length);
  const [block, delta] = call
    ? [{ type: "tool_use", id: call.id, name: call.name, input: {} }, { type: "input_json_delta", partial_json: JSON.stringify(call.input) }]
    : [{ type: "text", text: "" }, { type: "text_delta", text: LAST_WORDS }];
  const usage = { input_tokens: 1000, output_tokens: 100 };
  return [
    { type: "message_start", message: { id: `msg_${messages.length}`, type: "message", role: "assistant", model, content: [], usage } },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage },
    { type: "message_stop" },
  ];
});
