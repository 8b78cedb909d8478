import asyncio

from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from task import MODEL, QUESTION, WEATHER, expect, expect_weather, get_weather


class Capital(BaseModel):
    city: str


async def main():
    for model in (OpenAIChatModel(MODEL), OpenAIResponsesModel(MODEL)):
        expect("text", (await Agent(model).run(QUESTION)).output)
        async with Agent(model).run_stream(QUESTION) as stream:
            expect("stream", "".join([text async for text in stream.stream_text(delta=True)]))
        for output_type in (Capital, NativeOutput(Capital)):
            result = await Agent(model, output_type=output_type).run(QUESTION)
            expect("structured", result.output.city)
        expect_weather("tools", (await Agent(model, tools=[get_weather]).run(WEATHER)).output)


asyncio.run(main())
