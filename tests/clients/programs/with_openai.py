import json

from openai import OpenAI
from pydantic import BaseModel
from task import CITY, MODEL, QUESTION, WEATHER, expect, expect_weather, get_weather, user


class Capital(BaseModel):
    city: str


client = OpenAI(max_retries=0)
chat, responses = client.chat.completions, client.responses
function = {"name": "get_weather", "parameters": CITY, "strict": True}

expect("text", chat.create(model=MODEL, messages=user(QUESTION)).choices[0].message.content)
with chat.stream(model=MODEL, messages=user(QUESTION)) as stream:
    expect("stream", "".join(event.delta for event in stream if event.type == "content.delta"))
reply = chat.parse(model=MODEL, messages=user(QUESTION), response_format=Capital)
expect("structured", reply.choices[0].message.parsed.city)

messages, tools = user(WEATHER), [{"type": "function", "function": function}]
with chat.stream(model=MODEL, messages=messages, tools=tools) as stream:
    message = stream.get_final_completion().choices[0].message
[call] = message.tool_calls
result = get_weather(**json.loads(call.function.arguments))
messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
reply = chat.create(model=MODEL, messages=messages, tools=tools)
expect_weather("tools", reply.choices[0].message.content)

expect("text", responses.create(model=MODEL, input=QUESTION).output_text)
with responses.stream(model=MODEL, input=QUESTION) as stream:
    deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
    assert "".join(deltas) == stream.get_final_response().output_text
expect("stream", "".join(deltas))
reply = responses.parse(model=MODEL, input=QUESTION, text_format=Capital)
expect("structured", reply.output_parsed.city)

tools = [{"type": "function"} | function]
first = responses.create(model=MODEL, input=WEATHER, tools=tools)
[call] = [item for item in first.output if item.type == "function_call"]
result = get_weather(**json.loads(call.arguments))
output = [{"type": "function_call_output", "call_id": call.call_id, "output": result}]
reply = responses.create(model=MODEL, input=output, tools=tools, previous_response_id=first.id)
expect_weather("tools", reply.output_text)
