import asyncio

from agents import Agent, Runner, function_tool, set_default_openai_api
from pydantic import BaseModel
from task import MODEL, QUESTION, WEATHER, expect, expect_weather, get_weather


class Capital(BaseModel):
    city: str


async def main():
    for api in ("responses", "chat_completions"):
        set_default_openai_api(api)
        agent = Agent(name="Guide", instructions="Be brief.", model=MODEL)
        expect("text", (await Runner.run(agent, QUESTION)).final_output)
        structured = await Runner.run(agent.clone(output_type=Capital), QUESTION)
        expect("structured", structured.final_output.city)

        agent = agent.clone(tools=[function_tool(get_weather)])
        expect_weather("tools", (await Runner.run(agent, WEATHER)).final_output)
        deltas = [
            event.data.delta
            async for event in Runner.run_streamed(agent, WEATHER).stream_events()
            if event.type == "raw_response_event"
            and event.data.type == "response.output_text.delta"
        ]
        expect_weather("stream", "".join(deltas))


asyncio.run(main())
