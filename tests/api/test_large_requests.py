"""Bodies within `server.max_body` that are costly to hold, sent to a server that may use 1 GB."""

import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from harness import error_of, node, table, until, user
from scripted import HANG, Gate, Response, say, vote

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("large_requests")]


SIZE = 15_000_000
CHAT, RESPONSES, JOBS = "/v1/chat/completions", "/v1/responses", "/api/swarm/jobs"
# In a body, this text stands for the costly part.
PLACEHOLDER = "<costly>"


def repeated(item, count):
    return "[" + ",".join([item] * count) + "]"


SHAPES = {
    "lists": lambda: repeated("[1]", SIZE // 4),
    # These are just within the limits on shape, inside messages and elsewhere.
    "in messages": lambda: repeated('{"a":1,"b":2,"c":3}', 249_000),
    "elsewhere": lambda: repeated('{"a":' * 9 + "{}" + "}" * 9, 19_900),
}


def function(parameters):
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


def formatted(schema):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}


def with_image(url):
    return user([{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": url}])


def called(arguments="{}", **extra):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}} | extra
    result = {"role": "tool", "tool_call_id": "c", "content": "ok"}
    return [*user("Hi"), {"role": "assistant", "tool_calls": [call]}, result]


HI = {"messages": user("Hi"), "user": "ann"}
PLACES = {
    "a tool": (CHAT, HI | {"tools": [function({"enum": PLACEHOLDER})]}),
    "a schema": (CHAT, HI | {"response_format": formatted({"enum": PLACEHOLDER})}),
    "a swarm's logit_bias": (CHAT, HI | {"model": "ghost-swarm", "logit_bias": PLACEHOLDER}),
    "an image": (
        CHAT,
        {"messages": with_image({"url": "data:image/png;base64,AA==", "a": PLACEHOLDER})},
    ),
    "a call": (CHAT, {"messages": called(more=PLACEHOLDER)}),
    "a response's tool": (
        RESPONSES,
        {
            "input": "Hi",
            "stream": True,
            "tools": [{"type": "function", "name": "f", "a": PLACEHOLDER}],
        },
    ),
    "a response's format": (
        RESPONSES,
        {"input": "Hi", "text": {"format": {"type": "text", "a": PLACEHOLDER}}},
    ),
    "a job": (JOBS, {"task": "Hi", "response_format": formatted({"enum": PLACEHOLDER})}),
    "a batch": (
        "/api/swarm/batches",
        {
            "rows": [{"id": 1, "task": "Hi"}],
            "job": {"response_format": {"type": "text", "a": PLACEHOLDER}},
        },
    ),
    "a schedule": (
        "/api/schedules",
        {
            "every": "1d",
            "job": {"task": "Hi", "response_format": {"type": "text", "a": PLACEHOLDER}},
        },
    ),
    "a tool's arguments": ("/api/tools/think", {"arguments": {"thought": "Hm", "a": PLACEHOLDER}}),
    "an imported message": (
        "/api/memory/episodes",
        {"messages": [user("Hi")[0] | {"id": PLACEHOLDER}]},
    ),
    "an export": ("/api/memory/import", {"a": PLACEHOLDER, "type": "note"}),
    "MCP": (
        "/mcp",
        {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "get_run", "arguments": {"a": PLACEHOLDER}},
        },
    ),
}


def words(size=SIZE):
    return "b c " * (size // 4)


def picture(size=SIZE):
    return with_image({"url": "data:image/png;base64," + "A" * size})


def with_pattern(pattern):
    return CHAT, HI | {"response_format": formatted({"pattern": pattern})}


def chained(link, count):
    parts = {f"{at}": link({"$ref": f"#/$defs/{at + 1}"}) for at in range(count)}
    schema = {"$ref": "#/$defs/0", "$defs": parts | {f"{count}": {}}}
    return CHAT, HI | {"response_format": formatted(schema)}


def rows(count):
    return [{"id": at, "task": "Hi"} for at in range(count)]


COSTLY = {
    "one long message": lambda: (CHAT, HI | {"messages": user(words())}),
    "many messages": lambda: (CHAT, HI | {"messages": user("a") * 240_000}),
    "many system messages": lambda: (
        CHAT,
        {"messages": [{"role": "system", "content": "a"}] * 240_000},
    ),
    "a call's arguments": lambda: (CHAT, {"messages": called(SHAPES["lists"]())}),
    "a long task": lambda: (JOBS, {"task": words(), "memory": True, "wait": True}),
    "a long goal with many tasks": lambda: (
        "/api/goals",
        {"goals": [words()], "tasks": [{"title": f"t{at}"} for at in range(64)], "parallel": 64},
    ),
    "a batch with a large job": lambda: (
        "/api/swarm/batches",
        {
            "rows": rows(64),
            "job": {"samples": 1, "tools": ["read_file"], "files": {"a": words()}},
            "wait": True,
        },
    ),
    "a long note": lambda: ("/api/tools/remember", {"arguments": {"text": words()}}),
    "a long query": lambda: ("/api/tools/recall", {"arguments": {"query": words()}}),
    "a pattern of many parts": lambda: with_pattern("(?=a)[^a]{5000}" * 1000),
    "a pattern of many classes": lambda: with_pattern(r"(?i)" + r"\pL" * 15_000),
    "a long chain of references": lambda: chained(lambda ref: {"items": ref}, 1500),
    "references that double": lambda: chained(
        lambda ref: {"properties": {"a": ref, "b": ref}, "unevaluatedProperties": ref}, 200
    ),
}


@pytest.fixture
def capped(ghost, model):
    model.script = vote("42")
    ghost.serve(node(model, vision=True), table("[server]", drain="1ms"))
    resource.prlimit(ghost.process.pid, resource.RLIMIT_DATA, (10**9, 10**9))
    ghost.http.timeout = 300
    yield ghost
    assert ghost.process.poll() is None, ghost.log[-500:]
    model.script = say("Alive")
    assert ghost.answer() == "Alive"


def send(ghost, path, body, costly="", encoding="utf-8"):
    content = (
        json.dumps(body, separators=(",", ":")).replace(f'"{PLACEHOLDER}"', costly).encode(encoding)
    )
    assert len(content) <= 16_000_000
    return ghost.http.post(path, content=content, headers={"Idempotency-Key": os.urandom(8).hex()})


@pytest.mark.parametrize("place", PLACES)
def test_json_that_would_parse_into_a_huge_tree_is_refused_in_every_field(capped, place):
    refused = send(capped, *PLACES[place], SHAPES["lists"]())
    assert refused.is_client_error and "may hold" in refused.text
    for shape in ["in messages", "elsewhere"]:
        assert send(capped, *PLACES[place], SHAPES[shape]()).status_code < 500


def test_utf_16_does_not_evade_the_limits_on_json(capped):
    # In UTF-16, one byte of the first string is that of a quotation mark.
    refused = send(capped, *PLACES["a tool"], '["∀",' + "[1]," * 1_900_000 + "1]", "utf-16")
    assert error_of(refused, 413)["code"] == "body_too_large"


@pytest.mark.parametrize("what", COSTLY)
def test_a_costly_request_gets_an_answer_or_a_refusal(capped, what):
    response = send(capped, *COSTLY[what]())
    assert response.status_code < 500 or error_of(response, 502)["code"] == "no_answer"


def test_ordinary_patterns_with_lookaheads_are_still_taken(capped, model):
    pattern = r"^(?=.*\p{Lu})(?=.*\d)(?!.*(.)\1)[\p{L}\d]{6,32}$"
    model.script = say('"Heron42"')
    assert send(capped, *with_pattern(pattern)).status_code == 200


def test_a_long_task_is_not_copied_for_all_its_parts_at_once(capped):
    job = send(capped, JOBS, {"task": words(), "parts": ["a"] * 1000}).json()["id"]
    assert len(until(lambda: capped.get("/api/runs", parent=job)["data"], 120)) < 32
    capped.post(f"/api/runs/{job}/cancel")


def test_a_large_picture_reaches_every_worker_of_a_swarm(capped, model):
    seen = []
    model.script = lambda body: seen.append(len(str(model.calls.pop()))) or vote("42")
    swarm = {"strategy": "vote", "samples": 32, "stop": "never"}
    assert send(capped, CHAT, {"messages": picture(), "ghost": swarm}).status_code == 200
    assert len(seen) == 32 and min(seen) > SIZE


def test_many_large_requests_at_once_take_turns_and_small_ones_pass(capped, model):
    gate = Gate(say("Hi"))
    model.script = lambda body: (
        say("Hi") if body["messages"][-1] == user("Hello")[0] else gate(body)
    )
    content = json.dumps({"messages": picture(), "stream": True}).encode()
    options = {"base_url": capped.url, "headers": capped.http.headers, "trust_env": False}
    clients = [httpx.Client(timeout=300, verify=False, **options) for _ in range(16)]
    # A busy machine could otherwise miss the time limit on a connection's first request.
    assert all(client.get("/health").is_success for client in clients)
    with ThreadPoolExecutor(len(clients)) as pool:
        sent = [pool.submit(client.post, CHAT, content=content) for client in clients]
        until(lambda: model.waiting and any(each.done() for each in sent), 120)
        assert capped.answer("Hello") == "Hi"
        gate.release()
        responses = [each.result() for each in sent]
    refused = [each for each in responses if each.status_code != 200]
    assert 0 < len(refused) < len(responses)
    for response in refused:
        assert error_of(response, 429)["code"] == "server_busy" and response.headers["Retry-After"]
    assert capped.http.post(CHAT, content=content).status_code == 200


def test_unfinished_work_is_refused_before_it_fills_the_memory(capped, model):
    model.script = Response([HANG])
    busy = capped.job(samples=200, stop="never")
    until(lambda: model.calls)
    task, accepted = "a" * SIZE, []

    def post(number):
        headers = {"Idempotency-Key": f"job-{number}"}
        return capped.http.post(JOBS, json={"task": task}, headers=headers)

    while (response := post(len(accepted))).status_code == 202:
        accepted.append(response.json()["id"])
        assert len(accepted) < 10
    assert error_of(response, 429)["code"] == "server_busy"
    for path, body in [
        ("/api/goals", {"goals": [task]}),
        ("/api/swarm/batches", {"rows": [{"id": 1, "task": task}]}),
    ]:
        assert error_of(send(capped, path, body), 429)["code"] == "server_busy"
    assert post(0).json()["id"] == accepted[0]

    small = capped.job()
    capped.post(f"/api/runs/{accepted.pop()}/cancel")
    accepted.append(until(lambda: post("again").json().get("id"), 60))
    for run in [*accepted, small["id"], busy["id"]]:
        capped.post(f"/api/runs/{run}/cancel")
