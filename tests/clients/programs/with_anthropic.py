from anthropic import Anthropic
from pydantic import BaseModel
from task import CITY, MODEL, QUESTION, WEATHER, expect, expect_weather, get_weather, user


class Capital(BaseModel):
    city: str


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


messages = Anthropic(max_retries=0).messages
options = {"model": MODEL, "max_tokens": 1000}

expect("text", text_of(messages.create(messages=user(QUESTION), **options)))
with messages.stream(messages=user(QUESTION), **options) as stream:
    expect("stream", "".join(stream.text_stream))
reply = messages.parse(messages=user(QUESTION), output_format=Capital, **options)
expect("structured", reply.parsed_output.city)
assert messages.count_tokens(model=MODEL, messages=user(QUESTION)).input_tokens > 0

history, tools = user(WEATHER), [{"name": "get_weather", "input_schema": CITY}]
with messages.stream(messages=history, tools=tools, **options) as stream:
    reply = stream.get_final_message()
assert reply.stop_reason == "tool_use"
[call] = [block for block in reply.content if block.type == "tool_use"]
result = {"type": "tool_result", "tool_use_id": call.id, "content": get_weather(**call.input)}
history += [{"role": "assistant", "content": reply.content}, *user([result])]
expect_weather("tools", text_of(messages.create(messages=history, tools=tools, **options)))
