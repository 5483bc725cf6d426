// The same calls as client.py, with OpenAI's client for Node.
const OpenAI = require("/npm/node_modules/openai");

const client = new OpenAI({ baseURL: "http://localhost:8080/v1", apiKey: "unused", maxRetries: 0 });

function ofChat({ choices: [{ message }], usage }) {
  const calls = message.tool_calls.map((call) => [
    call.function.name,
    JSON.parse(call.function.arguments),
  ]);
  return [message.content, calls, usage.completion_tokens];
}

function ofResponse({ output: [message, ...rest], usage }) {
  const calls = rest.map((item) => [item.name, JSON.parse(item.arguments)]);
  return [message.content[0].text, calls, usage.output_tokens];
}

async function main(input) {
  const model = (await client.models.list()).data[0].id;
  const asked = { model, messages: [{ role: "user", content: input }] };
  const withUsage = { ...asked, stream_options: { include_usage: true } };
  const seen = [
    ofChat(await client.chat.completions.create(asked)),
    ofChat(await client.chat.completions.stream(withUsage).finalChatCompletion()),
    ofResponse(await client.responses.create({ model, input })),
    ofResponse(await client.responses.stream({ model, input }).finalResponse()),
    await client.chat.completions
      .stream(asked)
      .finalChatCompletion()
      .catch((error) => (error.cause ?? error).code),
  ];
  console.log(JSON.stringify(seen));
}

main("hello");
