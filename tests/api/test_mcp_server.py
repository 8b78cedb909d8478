"""The MCP endpoint `/mcp`, tested with the official `mcp` package as the client."""

import asyncio
import contextlib

import httpx2
import pytest
from autonomy import complete, verified, write
from harness import KEY, as_key, error_of, key, node, table, until
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from scripted import HANG, Gate, Response, by_turn, calling, vote

# The mode `legacy` uses the handshake, and `auto` uses the 2026 protocol, which has none.
BOTH = pytest.mark.parametrize("mode", ["legacy", "auto"])
WORK = ["ask_swarm", "start_goal", "get_run", "cancel_run", "read_artifact"]
MEMORY = ["search_memory", "remember", "state_fact", "forget"]
pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextlib.asynccontextmanager
async def connect(ghost, mode="auto", headers=None, user=None):
    headers = (headers or {"X-Ghost-Key": KEY}) | ({"X-Ghost-User": user} if user else {})
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        transport = streamable_http_client(f"{ghost.url}/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield client


async def call(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.structured_content or result.content[0].text


async def refusal(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result
    return result.content[0].text


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


@BOTH
async def test_a_client_lists_the_tools_and_follows_a_vote(ghost, model, mode):
    model.script, news = vote(42), []

    async def note(count, _, message):
        news.append((count, message))

    async with connect(ghost.serve(node(model)), mode) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        arguments = {"task": "6 * 7?", "samples": 5}
        run = (await client.call_tool("ask_swarm", arguments, None, note)).structured_content
    assert list(tools) == WORK + MEMORY and all(tool.description for tool in tools.values())
    assert tools["ask_swarm"].input_schema["required"] == ["task"]
    assert "debate" in tools["ask_swarm"].input_schema["properties"]["strategy"]["enum"]
    assert tools["get_run"].annotations.read_only_hint
    assert (run["answer"], run["stop_reason"], run["usage"]["calls"]) == ("42", "decided", 3)
    assert [count for count, _ in news] == [1, 2, 3, 4, 5] and "42 ×3" in news[-1][1]


async def test_long_work_is_polled_even_across_a_crash_and_can_be_cancelled(ghost, model):
    model.script = Response([HANG])
    async with connect(ghost.serve(node(model))) as client:
        kept, dropped = [await call(client, "ask_swarm", task="?", wait_seconds=0) for _ in "ab"]
        assert "get_run" in kept["next"]
        assert (await call(client, "cancel_run", run_id=dropped["id"]))["status"] == "cancelled"
    model.script = gate = Gate(vote(7))
    ghost.crash_and_restart()
    async with connect(ghost) as client:
        assert (await call(client, "get_run", run_id=kept["id"], wait_seconds=0))["next"]
        gate.release()
        assert (await call(client, "get_run", run_id=kept["id"]))["answer"] == "7"
        assert "cancelled" in await refusal(client, "get_run", run_id=dropped["id"])


@BOTH
async def test_abandoning_a_call_that_starts_a_run_cancels_it_but_abandoning_a_poll_does_not(
    ghost, model, mode
):
    async def give_up(client, tool, **arguments):
        heard = asyncio.Event()

        async def note(*_):
            heard.set()

        calling = asyncio.create_task(client.call_tool(tool, arguments, None, note))
        await heard.wait()
        calling.cancel()

    model.script = gate = Gate(vote(1))
    ghost.serve(node(model))
    lasting = ghost.job(samples=1)["id"]
    async with connect(ghost, mode) as client:
        await give_up(client, "get_run", run_id=lasting)
        await give_up(client, "ask_swarm", task="?", wait_seconds=600)
        newest = ghost.get("/api/runs")["data"][0]["id"]
        assert (await asyncio.to_thread(ghost.ended, newest))["status"] == "cancelled"
    gate.release()
    assert ghost.ended(lasting)["status"] == "done"


@pytest.mark.parametrize("files", [None, {"a.txt": "alpha"}])
async def test_a_goal_waits_for_a_person_and_its_files_can_be_read(ghost, model, files):
    text = "a" + "é" * 40_000
    model.script = verified(by_turn(calling(write("out.txt")), complete("Wrote it.")))
    ghost.serve(node(model), table("[tools]", approve=["write_file"]))
    async with connect(ghost) as client:
        run = await call(client, "start_goal", goal="Write", files=files, wait_seconds=0)
        run = {"run_id": run["id"]}
        [approval] = until(lambda: ghost.get("/api/approvals")["data"])
        assert "approve" in (await call(client, "get_run", **run, wait_seconds=0))["next"]
        ghost.post(f"/api/approvals/{approval['id']}", approve=True)
        ended = await call(client, "get_run", **run)
        assert (ended["result"], ended["artifacts"][0]["path"]) == ("Wrote it.", "out.txt")
        assert await call(client, "read_artifact", **run, path="out.txt") == "x"
        ghost.http.put(ended["artifacts"][0]["url"], content=text)
        start, more = (await client.call_tool("read_artifact", run | {"path": "out.txt"})).content
        assert "offset 65535" in more.text
        rest = await call(client, "read_artifact", **run, path="out.txt", offset=65535)
        assert start.text + rest == text
        ghost.put("image.png", b"\x89PNG\0")
        assert "not UTF-8" in await refusal(client, "read_artifact", **run, path="image.png")


async def test_memory_and_runs_stay_with_their_owner(ghost, model):
    model.script = vote(1)
    ghost.serve(node(model), key("mute", memory=False))
    async with connect(ghost, user="ann") as ann, connect(ghost, user="bob") as bob:
        note = (await call(ann, "remember", text="We chose Postgres.")).split()[-1].rstrip(".")
        for place in ["Lyon", "Porto"]:
            await call(ann, "state_fact", predicate="lives in", object=place)
        assert "We chose Postgres." in await call(ann, "search_memory", query="postgres")
        assert ghost.facts(user="ann") == ["Porto"]
        run = (await call(ann, "ask_swarm", task="?"))["id"]

        assert "Nothing" in await call(bob, "search_memory", query="postgres")
        assert "no such" in await refusal(bob, "forget", id=note)
        for tool, more in [("get_run", {}), ("cancel_run", {}), ("read_artifact", {"path": "a"})]:
            assert "not_found" in await refusal(bob, tool, run_id=run, **more)
        await call(ann, "forget", id=note)
        assert "Nothing" in await call(ann, "search_memory", query="postgres")
    async with connect(ghost, headers=as_key("mute")) as client:
        assert await names(client) == WORK
        with pytest.raises(MCPError, match="the tools are: ask_swarm"):
            await client.call_tool("remember", {"text": "x"})


async def test_mistakes_and_spent_budgets_are_results_that_a_model_can_read(ghost, model):
    ghost.serve(node(model), key("poor", daily_tokens=10))
    async with connect(ghost, headers=as_key("poor")) as client:
        for arguments, cause in [
            ({}, "`task` is required"),
            ({"task": "?", "sample": 3}, "The nearest is `samples`"),
            ({"task": "?", "strategy": "bees"}, "vote"),
            ({"task": "?", "answer_file": "a.py"}, "check_command"),
            ({"task": "?", "check_command": "true"}, "sandbox"),
            ({"task": "?", "wait_seconds": 10**6}, "at most"),
            ({"task": "?", "budget_usd": 1}, "no_price"),
            ({"task": "?"}, "budget_exceeded"),
        ]:
            assert cause in await refusal(client, "ask_swarm", **arguments)
    assert not model.calls


def test_the_transport_enforces_keys_origins_and_limits(ghost, model):
    def post(headers=None, **fields):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"} | fields
        return ghost.http.post("/mcp", json=message, headers=headers)

    server = table("[server]", cors_origins=["https://app.example"], max_body="2KB")
    keys = key("family", require_user=True), key("slow", requests_per_minute=1)
    ghost.serve(node(model), server, *keys)
    assert post({"Origin": "https://app.example"}).json()["result"]["tools"]
    assert error_of(post({"Origin": ghost.url}), 403)["code"] == "origin_not_allowed"
    assert error_of(post(as_key("family")), 400)["code"] == "user_required"
    assert [post(as_key("slow")).status_code for _ in "ab"] == [200, 429]
    error_of(post(params={"filler": "x" * 3000}), 413)
    error_of(ghost.http.get("/mcp"), 405)
    assert ghost.http.post("/mcp", content="{").status_code in (400, 415)

    meta = {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    headers = {"MCP-Protocol-Version": "2099-01-01", "Mcp-Method": "tools/list"}
    refused = post(headers, params={"_meta": meta})
    assert (refused.status_code, refused.json()["jsonrpc"]) == (400, "2.0")
