// Google's Gemini API, for Gemini CLI. See scripted-model.mjs.
import { LAST_WORDS, nextCall, serve } from "./scripted-model.mjs";

serve(/:streamGenerateContent$/, ({ tools = [], contents }) => {
  const results = contents.flatMap(({ parts }) => parts).filter(({ functionResponse }) => functionResponse);
  const call = nextCall(tools.flatMap(({ functionDeclarations = [] }) => functionDeclarations), results.length);
  const part = call ? { functionCall: { id: call.id, name: call.name, args: call.input } } : { text: LAST_WORDS };
  const usageMetadata = { promptTokenCount: 1000, candidatesTokenCount: 100, totalTokenCount: 1100 };
  return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }], usageMetadata }];
});
