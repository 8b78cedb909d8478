import json
from functools import partial

import litellm
from pydantic import BaseModel
from task import CITY, MODEL, QUESTION, WEATHER, expect, expect_weather, get_weather, user


class Capital(BaseModel):
    city: str


complete = partial(litellm.completion, model=f"openai/{MODEL}", num_retries=0)

expect("text", complete(messages=user(QUESTION)).choices[0].message.content)
chunks = complete(messages=user(QUESTION), stream=True)
expect("stream", "".join(chunk.choices[0].delta.content or "" for chunk in chunks))
reply = complete(messages=user(QUESTION), response_format=Capital)
expect("structured", Capital.model_validate_json(reply.choices[0].message.content).city)

messages = user(WEATHER)
tools = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]
message = complete(messages=messages, tools=tools).choices[0].message
[call] = message.tool_calls
result = get_weather(**json.loads(call.function.arguments))
messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
expect_weather("tools", complete(messages=messages, tools=tools).choices[0].message.content)
