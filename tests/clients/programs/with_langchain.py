from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from task import MODEL, QUESTION, WEATHER, expect, expect_weather, get_weather, user


class Capital(BaseModel):
    city: str


for use_responses_api in (False, True):
    model = ChatOpenAI(model=MODEL, max_retries=0, use_responses_api=use_responses_api)
    expect("text", model.invoke(QUESTION).text)
    expect("stream", "".join(chunk.text for chunk in model.stream(QUESTION)))
    for method in ("json_schema", "function_calling"):
        expect(
            "structured", model.with_structured_output(Capital, method=method).invoke(QUESTION).city
        )

    weather = tool(get_weather)
    model = model.bind_tools([weather])
    reply = model.invoke(WEATHER)
    [call] = reply.tool_calls
    expect_weather("tools", model.invoke([*user(WEATHER), reply, weather.invoke(call)]).text)
