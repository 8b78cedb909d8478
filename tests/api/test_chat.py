"""What clients really send, and what OpenAI's own package makes of our replies."""

import json
import socket
import sqlite3
import threading

import openai
import pytest
from harness import KEY, as_key, error_of, joined, key, node, sse, table, until, user
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from scripted import HANG, Gate, Response, delta, ending, in_turn, say, vote

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


@pytest.mark.parametrize("name", ["ghost", "ghost-swarm", "ghost-swarm:vote"])
def test_the_openai_package_works_unchanged_and_its_types_accept_every_reply(ghost, model, name):
    model.script = say("It is ", "42")
    client = ghost.serve(node(model)).openai
    assert name in [Model.model_validate(each.to_dict()).id for each in client.models.list()]

    raw = client.chat.completions.with_raw_response.create(model=name, messages=user("6 * 7?"))
    reply = ChatCompletion.model_validate_json(raw.text, strict=True)
    assert reply.choices[0].message.content == "It is 42"
    assert reply.usage.total_tokens == 15 * len(model.calls)
    assert reply.ghost["run_id"] == raw.headers["X-Ghost-Run"]

    options = {"stream": True, "stream_options": {"include_usage": True}}
    stream = client.chat.completions.create(model=name, messages=user("6 * 7?"), **options)
    chunks = [chunk.to_dict() for chunk in stream]
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk, strict=True)
    assert joined(chunks) == "It is 42"
    assert chunks[-2]["choices"][0]["finish_reason"] == "stop" and chunks[-2]["ghost"]["run_id"]
    assert chunks[-1]["usage"]["total_tokens"] == reply.usage.total_tokens


def test_tokens_arrive_while_the_model_is_still_writing(ghost, model):
    seen = threading.Event()

    def parts():
        yield delta(content="first")
        assert seen.wait(20)
        yield delta(content=" second") + ending()

    model.script = Response(parts())
    client = ghost.serve(node(model)).openai
    text = ""
    for chunk in client.chat.completions.create(model="ghost", messages=user("Hi"), stream=True):
        text += chunk.choices[0].delta.content or ""
        if text == "first":
            seen.set()
    assert text == "first second"


def test_parts_roles_nulls_and_unknown_fields_are_accepted_and_options_reach_the_model(
    ghost, model
):
    ghost.serve(node(model, extra_body={"top_k": 20, "top_p": 0.1}))
    choices = {"temperature": 0.3, "top_p": 0.5, "seed": 7, "reasoning_effort": "low"}
    choices["response_format"], model.script = {"type": "json_object"}, say("{}")
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "system", "content": "Be kind.", "name": None},
    ]
    nulls = dict.fromkeys(["model", "n", "tools", "stream", "user", "max_tokens", "audio"])
    ghost.answer(
        messages=messages, stop="END", max_completion_tokens=9, novel=1, **choices, **nulls
    )
    sent = model.calls[0]
    assert sent | choices == sent
    assert (sent["stop"], sent["max_tokens"], sent["top_k"]) == (["END"], 9, 20)
    assert sent["messages"] == [
        {"role": "system", "content": "Be brief.\n\nBe kind."},
        *user("a\nb"),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_calls_of_a_clients_tools_are_returned_and_the_providers_fields_are_restored(
    ghost, model, stream
):
    function = {"name": "weather", "arguments": '{"city":"Oslo"}'}
    call = {"index": 0, "id": "c1", "function": function, "extra_content": {"signature": "s"}}
    calling = Response([delta(reasoning_content="hm"), delta(tool_calls=[call]), ending("stop")])
    model.script = in_turn(calling, say("Cold"))
    ghost.serve(node(model))

    response = ghost.chat(tools=[WEATHER], stream=stream, user="ann")
    if stream:
        choices = [ChatCompletionChunk(**chunk).choices[0] for chunk in sse(response.text)]
        [made] = [call for choice in choices for call in choice.delta.tool_calls or []]
    else:
        choices = ChatCompletion(**response.json()).choices
        [made] = choices[0].message.tool_calls
    assert (made.id, made.function.to_dict()) == ("c1", function)
    assert choices[-1].finish_reason == "tool_calls"
    assert ghost.ended(response.headers["X-Ghost-Run"])["status"] == "done"

    history = [
        *user("Hello"),
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "function": function}]},
        {"role": "tool", "tool_call_id": "c1", "content": "-3"},
    ]
    for name in ["ann", "bob"]:
        assert ghost.answer(messages=history, tools=[WEATHER], user=name) == "Cold"
    anns, bobs = (call["messages"][2] for call in model.calls[1:])
    assert anns["reasoning_content"] == "hm"
    assert anns["tool_calls"][0]["extra_content"] == {"signature": "s"}
    assert "hm" not in bobs.values() and "extra_content" not in bobs["tool_calls"][0]


def test_a_history_that_is_sent_again_is_stored_once(ghost, model):
    ghost.serve(node(model))
    history = []
    for turn in range(3):
        history += user(f"turn {turn}")
        response = ghost.chat(messages=history)
        history.append({"role": "assistant", "content": "Hi"})
    assert ghost.get(f"/api/runs/{response.headers['X-Ghost-Run']}/messages")["data"] == history
    database = sqlite3.connect(ghost.home / "ghostswarm.db")
    assert database.execute("SELECT count(*) FROM messages").fetchone() == (6,)


def test_a_request_for_a_title_is_one_plain_call_but_one_about_a_document_is_a_turn(ghost, model):
    model.script = vote(1)
    ghost.serve(node(model))
    title = "### Task:\nGenerate a concise title.\n<chat_history>USER: hi</chat_history>"
    response = ghost.chat(title, model="ghost-swarm", tools=[WEATHER])
    assert [("tools" in call, call["messages"]) for call in model.calls] == [(False, user(title))]
    assert ghost.get(f"/api/runs/{response.headers['X-Ghost-Run']}/messages")["data"] == []

    document = "### Task:\nRespond to the user query using the context.\n<context>x</context>"
    assert ghost.chat(document, model="ghost-swarm").json()["ghost"]["swarm"]["answer"] == "1"


def raw_post(ghost, body):
    connection = socket.create_connection(("127.0.0.1", ghost.http.base_url.port))
    payload = json.dumps(body)
    head = f"POST /api/chat HTTP/1.1\r\nHost: h\r\nX-Ghost-Key: {KEY}\r\n"
    connection.sendall(f"{head}Content-Length: {len(payload)}\r\n\r\n{payload}".encode())
    return connection


@pytest.mark.parametrize("name, calls", [("ghost", 1), ("ghost-swarm", 3)])
@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_drops_the_model_call_and_cancels_the_run(ghost, model, stream, name, calls):
    model.script = Response([delta(content="So far"), HANG])
    ghost.serve(node(model))
    with raw_post(ghost, {"model": name, "messages": user("Hi"), "stream": stream}):
        until(lambda: len(model.calls) == calls)
    until(lambda: model.hangups == calls, seconds=2)
    run = ghost.ended(ghost.get("/api/runs")["data"][0]["id"])
    assert run["status"] == "cancelled"
    assert run["usage"]["calls"] == calls and run["usage"]["estimated"]


@pytest.mark.slow
def test_a_client_that_does_not_read_applies_backpressure_to_the_model(ghost, model):
    written = []

    def parts():
        for _ in range(20_000):
            written.append(1)
            yield delta(content="word " * 2000)

    model.script = Response(parts())
    ghost.serve(node(model, max_output_tokens=90_000_000), table("[budget]", run_tokens=10**9))
    with raw_post(ghost, {"messages": user("Hi"), "stream": True}):
        # Waits until the model has written nothing new for 50 polls.
        counts = []
        until(lambda: counts.append(len(written)) or 0 < counts[-1] == ([0] * 50 + counts)[-50])
        assert len(written) < 5000, "50 MB is more than the sockets' buffers hold"


@pytest.mark.slow
def test_keep_alive_comments_flow_while_a_swarm_is_silent(ghost, model):
    model.script = gate = Gate(vote(1))
    body = {"model": "ghost-swarm", "messages": user("Hi"), "stream": True}
    with ghost.serve(node(model)).http.stream("POST", "/api/chat", json=body) as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        gate.release()
        assert "data: [DONE]" in lines


def test_json_without_a_content_type_or_with_a_bom_is_accepted(ghost, model):
    ghost.serve(node(model))
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        body = json.dumps({"messages": user("café")}, ensure_ascii=False).encode(encoding)
        assert ghost.http.post("/api/chat", content=body).status_code == 200
        assert model.calls[-1]["messages"][1:] == user("café")


def test_a_key_can_require_a_user_and_says_how_open_webui_sends_one(ghost, model):
    ghost.serve(node(model), key("family", require_user=True))
    error = error_of(ghost.chat(headers=as_key("family")), 400)
    assert "ENABLE_FORWARD_USER_INFO_HEADERS" in error["message"]
    response = ghost.chat(headers=as_key("family") | {"X-OpenWebUI-User-Id": "mum"})
    assert ghost.ended(response.headers["X-Ghost-Run"])["user"] == "mum"


def test_an_unsupported_parameter_is_refused_by_name_before_any_call(ghost, model):
    ghost.serve(node(model), table("[server]", max_body="1KB"))
    for fields, param in [
        ({"n": 0}, "n"),
        ({"temperature": "hot"}, "temperature"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "bot", "content": "x"}]}, "messages[0].role"),
        ({"messages": user([{"type": "input_audio"}])}, "messages[0].content"),
        ({"ghost": {"sampels": 3}}, "ghost.sampels"),
        ({"node": "nowhere"}, "node"),
    ]:
        assert error_of(ghost.chat(**fields), 400)["param"] == param
    with pytest.raises(openai.NotFoundError, match="ghost-swarm:vote"):
        ghost.openai.chat.completions.create(model="gpt-4", messages=user("Hi"))
    assert "server.max_body" in error_of(ghost.chat("x" * 1000), 413)["message"]
    for body in [b"", b"[]", b'{"messages": [', b'{"stop":' + b"[" * 900]:
        error_of(ghost.http.post("/api/chat", content=body), 400)
    error_of(ghost.http.get("/api/chat"), 405)
    error_of(ghost.http.get("/nowhere"), 404)
    error_of(ghost.http.get("/api/runs?status=odd"), 400)
    assert not model.calls
