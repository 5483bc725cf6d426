"""Makes each kind of call with the real clients, and prints what they understood, as JSON."""

import json

import anthropic
import openai

client = openai.OpenAI(base_url="http://localhost:8080/v1", api_key="unused", max_retries=0)
claude = anthropic.Anthropic(base_url="http://localhost:8080", api_key="unused", max_retries=0)
name = client.models.list().data[0].id
asked = {"model": name, "messages": [{"role": "user", "content": "hello"}]}


def of_chat(completion):
    message = completion.choices[0].message
    calls = [
        [call.function.name, json.loads(call.function.arguments)] for call in message.tool_calls
    ]
    return [message.content, calls, completion.usage.completion_tokens]


def of_response(response):
    calls = [[item.name, json.loads(item.arguments)] for item in response.output[1:]]
    return [response.output_text, calls, response.usage.output_tokens]


def of_message(message):
    calls = [[block.name, block.input] for block in message.content[1:]]
    return [message.content[0].text, calls, message.usage.output_tokens]


seen = [of_chat(client.chat.completions.create(**asked))]
with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
    seen.append(of_chat(stream.get_final_completion()))
seen.append(of_response(client.responses.create(model=name, input="hello")))
with client.responses.stream(model=name, input="hello") as stream:
    seen.append(of_response(stream.get_final_response()))
seen.append(of_message(claude.messages.create(**asked, max_tokens=9)))
with claude.messages.stream(**asked, max_tokens=9) as stream:
    seen.append(of_message(stream.get_final_message()))
try:
    list(client.chat.completions.create(**asked, stream=True))
except openai.APIError as error:
    seen.append(error.code)
print(json.dumps(seen))
