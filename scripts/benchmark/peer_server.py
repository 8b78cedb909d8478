"""Serve one peer framework on loopback: `peer_server.py PEER --port P --upstream URL`.

URL is the model's OpenAI base URL, ending in /v1. Every route takes an OpenAI chat
request, whose `user` field names the conversation.

    POST /v1/chat/completions   one agent turn, with one tool that is never called
    POST /swarm                 `n` model calls at once (default 16), majority vote

Each peer imports its framework itself, so that none pays for another's imports.
"""

import argparse
import asyncio
import operator
import os
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, TypedDict

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from upstream import API_KEY, CHAT_PATH, HOST, MODEL

INSTRUCTIONS = "You are a helpful assistant."
OFFLINE = {
    "AGNO_TELEMETRY": "false",
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "NO_PROXY": HOST,
    "OTEL_SDK_DISABLED": "true",
}

Chat = Callable[[str, str], Awaitable[str]]  # (conversation, prompt) -> answer
Swarm = Callable[[str, str, int], Awaitable[str]]  # (conversation, prompt, n) -> answer


class Message(BaseModel):
    role: str
    content: str


class ChatRequest(BaseModel):
    messages: list[Message]
    user: str
    n: int = 16


async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def majority(answers: Iterable[str]) -> str:
    return Counter(answers).most_common(1)[0][0]


def gathered(worker: Chat) -> Swarm:
    async def swarm(conversation: str, prompt: str, n: int) -> str:
        runs = (worker(f"{conversation}-{i}", prompt) for i in range(n))
        return majority(await asyncio.gather(*runs))

    return swarm


@asynccontextmanager
async def langgraph(upstream: str, db: Path) -> AsyncIterator[tuple[Chat, Swarm]]:
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from langgraph.types import Send
    from pydantic import SecretStr

    model = ChatOpenAI(model=MODEL, base_url=upstream, api_key=SecretStr(API_KEY))
    model_with_tools = model.bind_tools([add])

    class Vote(TypedDict, total=False):
        prompt: str
        n: int
        answers: Annotated[list[str], operator.add]
        winner: str

    async def call_model(state: MessagesState) -> dict[str, Any]:
        reply = await model_with_tools.ainvoke([("system", INSTRUCTIONS), *state["messages"]])
        return {"messages": [reply]}

    async def fan_out(state: Vote) -> list[Send]:
        return [Send("worker", {"prompt": state["prompt"]}) for _ in range(state["n"])]

    async def worker(state: Vote) -> Vote:
        reply = await model.ainvoke([("system", INSTRUCTIONS), ("user", state["prompt"])])
        return {"answers": [str(reply.content)]}

    async def vote(state: Vote) -> Vote:
        return {"winner": majority(state["answers"])}

    turn = StateGraph(MessagesState)
    turn.add_node("model", call_model).add_node("tools", ToolNode([add]))
    turn.add_edge(START, "model").add_edge("tools", "model")
    turn.add_conditional_edges("model", tools_condition)

    ballot = StateGraph(Vote)
    ballot.add_node("worker", worker).add_node("vote", vote)
    ballot.add_conditional_edges(START, fan_out, ["worker"]).add_edge("worker", "vote")

    async with AsyncSqliteSaver.from_conn_string(str(db)) as saver:
        chat_graph: Any = turn.compile(checkpointer=saver)
        swarm_graph: Any = ballot.compile(checkpointer=saver)

        async def chat(conversation: str, prompt: str) -> str:
            config = {"configurable": {"thread_id": conversation}}
            state = await chat_graph.ainvoke({"messages": [("user", prompt)]}, config)
            return str(state["messages"][-1].content)

        async def swarm(conversation: str, prompt: str, n: int) -> str:
            config = {"configurable": {"thread_id": conversation}}
            state = await swarm_graph.ainvoke({"prompt": prompt, "n": n}, config)
            return str(state["winner"])

        yield chat, swarm


@asynccontextmanager
async def agno(upstream: str, db: Path) -> AsyncIterator[tuple[Chat, Swarm]]:
    from agno.agent import Agent
    from agno.db.sqlite import SqliteDb
    from agno.models.openai import OpenAIChat

    model = OpenAIChat(id=MODEL, base_url=upstream, api_key=API_KEY)
    store = SqliteDb(db_file=str(db))

    def runner(**options: Any) -> Chat:
        agent = Agent(model=model, db=store, instructions=INSTRUCTIONS, telemetry=False, **options)

        async def run(conversation: str, prompt: str) -> str:
            output = await agent.arun(prompt, session_id=conversation, user_id=conversation)
            return str(output.content)

        return run

    yield runner(tools=[add], add_history_to_context=True), gathered(runner())


@asynccontextmanager
async def autogen(upstream: str, _db: Path) -> AsyncIterator[tuple[Chat, Swarm]]:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core.tools import FunctionTool
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model=MODEL, base_url=upstream, api_key=API_KEY)

    def runner(**options: Any) -> Chat:
        async def run(_conversation: str, prompt: str) -> str:
            # An AssistantAgent holds one conversation, so each run needs its own.
            agent = AssistantAgent("assistant", client, system_message=INSTRUCTIONS, **options)
            return str((await agent.run(task=prompt)).messages[-1].to_text())

        return run

    yield runner(tools=[FunctionTool(add, "Add two integers.")]), gathered(runner())
    await client.close()


FRAMEWORKS = {"langgraph": langgraph, "agno": agno, "autogen": autogen}


def completion(answer: str) -> dict[str, Any]:
    message = {"role": "assistant", "content": answer}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"object": "chat.completion", "model": MODEL, "choices": [choice]}


def serve_framework(peer: str, port: int, upstream: str, directory: Path) -> None:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with FRAMEWORKS[peer](upstream, directory / "state.db") as handlers:
            app.state.chat, app.state.swarm = handlers
            yield

    app = FastAPI(lifespan=lifespan, telemetry={"tracing": False, "metrics": False, "logs": False})

    async def chat(request: ChatRequest) -> dict[str, Any]:
        return completion(await app.state.chat(request.user, request.messages[-1].content))

    async def swarm(request: ChatRequest) -> dict[str, Any]:
        prompt = request.messages[-1].content
        return completion(await app.state.swarm(request.user, prompt, request.n))

    app.add_api_route(CHAT_PATH, chat, methods=["POST"])
    app.add_api_route("/swarm", swarm, methods=["POST"])
    uvicorn.run(app, host=HOST, port=port, loop="uvloop", log_level="warning", access_log=False)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve one peer framework on loopback.")
    parser.add_argument("peer", choices=FRAMEWORKS)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--upstream", required=True, help="base URL, ending in /v1")
    parser.add_argument("--disk", required=True, help="a folder for the database")
    args = parser.parse_args()
    os.environ.update(OFFLINE)
    # uvicorn raises SIGTERM again after it shuts down; exit so that the directory is removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(dir=args.disk) as directory:
        serve_framework(args.peer, args.port, args.upstream, Path(directory))


if __name__ == "__main__":
    main()
