// OpenAI's Responses API, for Codex. See scripted-model.mjs.
import { LAST_WORDS, nextCall, serve } from "./scripted-model.mjs";

const flat = (tools, namespace) =>
  tools.flatMap((tool) => (tool.type === "namespace" ? flat(tool.tools, tool.name) : tool.name ? [{ ...tool, namespace }] : []));

const itemFor = (call) => {
  if (!call) return { type: "message", role: "assistant", content: [{ type: "output_text", text: LAST_WORDS }] };
  const { id: call_id, name, namespace, input } = call;
  if (name === "tool_search") return { type: "tool_search_call", call_id, execution: "client", arguments: input };
  return typeof input === "string"
    ? { type: "custom_tool_call", call_id, name, namespace, input }
    : { type: "function_call", call_id, name, namespace, arguments: JSON.stringify(input) };
};

serve(/\/responses$/, ({ tools = [], input }) => {
  const offered = flat([...tools, ...input.flatMap((item) => item.tools ?? [])]);
  const call = nextCall(offered, input.filter(({ type }) => type?.endsWith("_output")).length);
  const id = `resp_${input.length}`;
  return [
    { type: "response.created", response: { id } },
    { type: "response.output_item.done", item: itemFor(call) },
    { type: "response.completed", response: { id, usage: { input_tokens: 1000, output_tokens: 100, total_tokens: 1100 } } },
  ];
});
