// Runs a tool loop in one of Node's SDKs until the model stops calling. Usage: agent.mjs SDK stream|whole
const [sdk, way] = process.argv.slice(2);
const stream = way === "stream";
const apiKey = "dummy";
const task = "Find the late orders.";
const found = "The order was late again. ".repeat(150);
const schema = { type: "object", properties: { query: { type: "string" } } };

const agents = {
  async openai() {
    const { default: OpenAI } = await import("openai");
    const search = { name: "search", description: "Look up.", parameters: schema, function: () => found };
    const request = { model: "gpt-5.6-terra", messages: [{ role: "user", content: task }], stream };
    const runner = new OpenAI({ apiKey }).chat.completions.runTools({ ...request, tools: [{ type: "function", function: search }] });
    return runner.finalContent();
  },

  async anthropic() {
    const { default: Anthropic } = await import("@anthropic-ai/sdk");
    const { messages: api } = new Anthropic({ apiKey });
    const messages = [{ role: "user", content: task }];
    const request = { model: "claude-sonnet-4-6", max_tokens: 100, messages, tools: [{ name: "search", input_schema: schema }] };
    for (;;) {
      const { content } = await (stream ? api.stream(request).finalMessage() : api.create(request));
      if (content[0].type === "text") return content[0].text;
      messages.push({ role: "assistant", content });
      messages.push({ role: "user", content: [{ type: "tool_result", tool_use_id: content[0].id, content: found }] });
    }
  },

  async gemini() {
    const { GoogleGenAI } = await import("@google/genai");
    const config = { tools: [{ functionDeclarations: [{ name: "search", parametersJsonSchema: schema }] }] };
    const { models } = new GoogleGenAI({ apiKey });
    const contents = [{ role: "user", parts: [{ text: task }] }];
    const request = { model: "gemini-3.5-flash", contents, config };
    for (let reply; ; ) {
      if (stream) for await (reply of await models.generateContentStream(request));
      else reply = await models.generateContent(request);
      if (!reply.functionCalls) return reply.text;
      contents.push(reply.candidates[0].content);
      contents.push({ role: "user", parts: [{ functionResponse: { name: "search", response: { output: found } } }] });
    }
  },

  async vercel() {
    const { generateText, streamText, jsonSchema, stepCountIs } = await import("ai");
    const { createOpenAI } = await import("@ai-sdk/openai");
    const tools = { search: { inputSchema: jsonSchema(schema), execute: async () => found } };
    const request = { model: createOpenAI({ apiKey }).chat("gpt-5.6-terra"), prompt: task, tools, stopWhen: stepCountIs(20) };
    return (await (stream ? streamText : generateText)(request)).text;
  },
};

console.log(await agents[sdk]());
