"""OpenAI's Responses API, through the `openai` package."""

import json

import openai
import pydantic
import pytest
from harness import as_key, error_of, key, node, results, sse, table, until
from openai.types.responses import Response as Shape
from openai.types.responses import ResponseStreamEvent
from scripted import (
    CUT,
    HANG,
    Response,
    by_turn,
    calling,
    delta,
    ending,
    in_turn,
    refuse,
    say,
    vote,
)

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "weather", "parameters": PARAMETERS}
NO_MEMORY = table("[memory]", enabled=False)
WITH_REASONING = Response(
    [delta(reasoning_content="Let me think."), delta(content="Hel"), delta(content="lo"), ending()]
)


def post(ghost, headers=None, **fields):
    return ghost.http.post("/v1/responses", json={"input": "Hi"} | fields, headers=headers)


def said(call):
    return [
        (each["role"], each["content"]) for each in call["messages"] if each["role"] != "system"
    ]


def test_a_response_has_openais_shape_and_its_settings_reach_the_model(ghost, model):
    model.script = WITH_REASONING
    raw = ghost.serve(node(model)).openai.responses.with_raw_response.create(
        model="ghost",
        input="Hi",
        instructions="Be brief.",
        temperature=0.2,
        max_output_tokens=99,
        reasoning={"effort": "low"},
        metadata={"ticket": "7"},
    )
    response = Shape.model_validate_json(raw.text)
    assert (response.output_text, response.status) == ("Hello", "completed")
    assert response.output[0].content[0].text == "Let me think."
    assert (response.usage.total_tokens, response.metadata) == (15, {"ticket": "7"})
    assert ghost.get(f"/api/runs/{raw.headers['x-ghost-run']}")["kind"] == "chat"
    [call] = model.calls
    assert (call["temperature"], call["max_tokens"], call["reasoning_effort"]) == (0.2, 99, "low")
    assert "Be brief." in call["messages"][0]["content"]

    stored = ghost.openai.responses.retrieve(response.id)
    assert [item.type for item in stored.output] == ["message"], "thinking is never stored"
    assert (stored.output_text, stored.metadata) == ("Hello", {"ticket": "7"})


def test_a_stream_has_every_event_in_order(ghost, model):
    call = calling(("weather", {"city": "Oslo"}))
    model.script = Response([*WITH_REASONING.parts[:-1], *call.parts])
    ghost.serve(node(model))
    text = post(ghost, stream=True, tools=[WEATHER]).text
    events = [EVENT.validate_python(event) for event in sse(text)]

    def item(*within):
        return ["output_item.added", *within, "output_item.done"]

    def part(kind, deltas):
        inner = [f"{kind}.delta"] * deltas + [f"{kind}.done"]
        return item("content_part.added", *inner, "content_part.done")

    assert [event.type.removeprefix("response.") for event in events] == [
        *["created", "in_progress"],
        *part("reasoning_text", 1),
        *part("output_text", 2),
        *item("function_call_arguments.delta", "function_call_arguments.done"),
        "completed",
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert all(f"event: {event.type}\n" in text for event in events)
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == events[-1].response.output

    with ghost.openai.responses.stream(model="ghost", input="Hi", tools=[WEATHER]) as stream:
        seen = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    assert seen == ["Hel", "Hello"] and final.output[-1].arguments == '{"city": "Oslo"}'


def test_parse_gives_a_validated_object_streamed_or_not(ghost, model):
    class Ticket(pydantic.BaseModel):
        category: str

    model.script = say('{"category"', ': "billing"}')
    asked = {"model": "ghost", "input": "Sort it", "text_format": Ticket}
    responses = ghost.serve(node(model)).openai.responses
    assert responses.parse(**asked).output_parsed == Ticket(category="billing")
    assert model.calls[0]["response_format"]["json_schema"]["name"] == "Ticket"
    with responses.stream(**asked) as stream:
        assert stream.get_final_response().output_parsed == Ticket(category="billing")


@pytest.mark.parametrize("way", ["previous", "items", "references"])
def test_a_function_call_is_returned_and_its_output_reaches_the_model(ghost, model, way):
    calls = calling(("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"}))
    model.script = in_turn(Response([*WITH_REASONING.parts[:-1], *calls.parts]), say("Mixed"))
    responses = ghost.serve(node(model), NO_MEMORY).openai.responses
    question = [{"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]}]
    choice = {"type": "function", "name": "weather"}
    first = responses.create(model="ghost", input=question, tools=[WEATHER], tool_choice=choice)
    assert model.calls[0]["tool_choice"] == {"type": "function", "function": {"name": "weather"}}
    declared = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}
    assert declared in model.calls[0]["tools"]

    outputs = [
        {"type": "function_call_output", "call_id": call.call_id, "output": output}
        for call, output in zip(first.output[2:], ["Cold", "Warm"], strict=True)
    ]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    more = {
        "previous": {"previous_response_id": first.id, "input": outputs},
        "items": {"input": question + first.output + outputs},
        "references": {"input": question + references + outputs},
    }[way]
    assert responses.create(model="ghost", tools=[WEATHER], **more).output_text == "Mixed"
    assert said(model.calls[1])[:2] == [("user", "Weather?"), ("assistant", "Hello")]
    assert results(model.calls[1]) == ["Cold", "Warm"]
    unanswered = post(ghost, previous_response_id=first.id, input=outputs[:1])
    assert first.output[3].call_id in error_of(unanswered, 400)["message"]


def test_each_kind_of_client_tool_is_called_in_its_own_form(ghost, model):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    tools = [
        {"type": "namespace", "name": "sky", "description": "Forecasts", "tools": [WEATHER]},
        {"type": "custom", "name": "patch", "format": grammar},
        {"type": "shell"},
        {"type": "apply_patch"},
        {"type": "tool_search", "execution": "client"},
        {"type": "file_search", "vector_store_ids": ["vs_1"]},
    ]
    made = [
        ("sky__weather", {"city": "Oslo"}),
        ("patch", {"input": '+a\n+"b"'}),
        ("shell", {"commands": ["ls"]}),
        ("apply_patch", {"type": "delete_file", "path": "a"}),
        ("tool_search", {"query": "tides"}),
    ]
    model.script = in_turn(calling(*made), say("Done"))
    ghost.serve(node(model), NO_MEMORY)
    asked = {"tools": tools, "store": False, "include": ["reasoning.encrypted_content"]}
    events = sse(post(ghost, stream=True, **asked).text)
    response = [EVENT.validate_python(event) for event in events][-1].response
    weather, patch, shell, edit, search = response.output
    assert (weather.namespace, weather.name) == ("sky", "weather")
    assert (patch.type, patch.input) == ("custom_tool_call", '+a\n+"b"')
    assert (shell.action.commands, edit.operation.path) == (["ls"], "a")
    assert (search.execution, search.arguments) == ("client", {"query": "tides"})
    assert ["file_search" in warning for warning in response.ghost["warnings"]] == [True]
    assert "start: PATCH" in str(model.calls[0]["tools"])

    tides = {"type": "function", "name": "tides"}
    outputs = [
        {"type": "function_call_output", "output": "Cold"},
        {"type": "custom_tool_call_output", "output": "Patched"},
        {"type": "shell_call_output", "output": [{"stdout": "a.txt"}]},
        {"type": "apply_patch_call_output", "status": "failed", "output": "No such file"},
        {"type": "tool_search_output", "execution": "client", "tools": [tides]},
    ]
    calls = events[-1]["response"]["output"]
    outputs = [it | {"call_id": call["call_id"]} for it, call in zip(outputs, calls, strict=True)]
    history = [{"role": "user", "content": "Hi"}, {"type": "web_search_call"}, *calls, *outputs]
    assert "web_search_call" in str(post(ghost, input=history, **asked).json()["ghost"]["warnings"])
    [turn] = [each for each in model.calls[1]["messages"] if each["role"] == "assistant"]
    sent = [call["function"] for call in turn["tool_calls"]]
    assert [(each["name"], json.loads(each["arguments"])) for each in sent] == made
    words = ["Cold", "Patched", "a.txt", "No such file", "tides"]
    assert all(word in said for word, said in zip(words, results(model.calls[1]), strict=True))
    assert {"type": "function", "function": {"name": "tides"}} in model.calls[1]["tools"]


def test_a_conversation_survives_a_crash_and_instructions_do_not_carry_over(ghost, model):
    model.script = in_turn(say("One"), vote("Two"))
    ghost.serve(node(model), NO_MEMORY)
    opening = [{"role": "developer", "content": "Use French."}, {"role": "user", "content": "A"}]
    first = ghost.openai.responses.create(model="ghost", input=opening, instructions="Shout.")
    *_, last = ghost.openai.responses.create(
        model="ghost-swarm:vote", input="B", previous_response_id=first.id, stream=True
    )
    assert last.response.ghost["swarm"]["answer"] == "Two"
    ghost.crash_and_restart()
    ghost.openai.responses.create(model="ghost", input="C", previous_response_id=last.response.id)
    texts = [text for _, text in said(model.calls[-1])]
    assert texts == ["A", "One", "B", last.response.output_text, "C"]
    system = model.calls[-1]["messages"][0]["content"]
    assert "Use French." in system and "Shout." not in system


def test_a_stored_response_is_its_owners_alone_and_is_forgotten_with_them(ghost, model):
    ghost.serve(node(model), key("team"))
    team = as_key("team")
    made = post(ghost, team, user="ann").json()
    path, item = f"/v1/responses/{made['id']}", {"id": made["output"][0]["id"]}
    assert ghost.get(path, team, user="ann") == made
    unstored = post(ghost, team, user="ann", store=False).json()["id"]
    assert ghost.http.get(f"/v1/responses/{unstored}", headers=team).status_code == 404

    def is_out_of_reach(headers, user):
        error_of(ghost.http.get(path, headers=headers, params={"user": user}), 404)
        error_of(post(ghost, headers, user=user, input=[item]), 400)
        refused = post(ghost, headers, user=user, previous_response_id=made["id"])
        return error_of(refused, 400)["code"] == "previous_response_not_found"

    assert is_out_of_reach(team, "bob") and is_out_of_reach(None, "ann")
    assert ghost.http.delete("/api/memory?user=ann", headers=team).is_success
    assert is_out_of_reach(team, "ann") and len(model.calls) == 2


def test_a_conversation_cannot_grow_past_what_a_client_could_send(ghost, model):
    ghost.serve(node(model), table("[server]", max_body="2KB"))
    first = post(ghost, input="a " * 700).json()
    second = post(ghost, input="b " * 700, previous_response_id=first["id"]).json()
    refused = post(ghost, previous_response_id=second["id"])
    assert "server.max_body" in error_of(refused, 400)["message"]


def test_the_servers_own_tools_and_a_vision_node_serve_a_response(ghost, models):
    model = models(by_turn(calling(("write_file", {"path": "a", "content": "x"})), say("Saved")))
    vision = models(say("A cat"))
    responses = ghost.serve(node(model), node(vision, pool="vision")).openai.responses
    with responses.stream(model="ghost", input="Save it") as stream:
        final = stream.get_final_response()
    assert final.output_text.startswith("Saved\n\n[a](")
    assert "Calling write_file" in final.output[0].content[0].text
    assert final.ghost["artifacts"][0]["path"] == "a"

    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}
    seen = responses.create(model="ghost", input=[{"role": "user", "content": [image]}])
    assert seen.output_text.startswith("Saved")
    assert "A cat" in model.calls[-1]["messages"][1]["content"]
    assert vision.calls[0]["messages"][-1]["content"][0]["image_url"] == {"url": image["image_url"]}


def test_a_partial_answer_is_never_reported_as_complete(ghost, model):
    model.script = say("Once upon", finish="length")
    ghost.serve(node(model))
    last = EVENT.validate_python(sse(post(ghost, stream=True).text)[-1])
    assert (last.type, last.response.output[0].status) == ("response.incomplete", "incomplete")
    assert last.response.incomplete_details.reason == "max_output_tokens"

    model.script = Response([delta(content="Half"), CUT])
    with pytest.raises(openai.APIError, match="node"):
        list(ghost.openai.responses.create(model="ghost", input="Hi", stream=True))
    error, failed = sse(post(ghost, stream=True).text)[-2:]
    assert (error["type"], error["code"]) == ("error", "upstream_error")
    assert EVENT.validate_python(error).message and failed["type"] == "response.failed"
    assert EVENT.validate_python(failed).response.error.code == "server_error"
    error_of(post(ghost, previous_response_id=failed["response"]["id"]), 400)

    model.script = refuse(401, "no")
    for stream in [False, True]:
        error_of(post(ghost, stream=stream), 502)


def test_hanging_up_cancels_the_run(ghost, model):
    model.script = Response([delta(content="Hel"), HANG])
    responses = ghost.serve(node(model)).openai.responses
    with responses.create(model="ghost", input="Hi", stream=True) as stream:
        run = stream.response.headers["x-ghost-run"]
    assert ghost.ended(run)["status"] == "cancelled" and until(lambda: model.hangups)


def test_an_unsupported_parameter_is_refused_by_name(ghost, model):
    ghost.serve(node(model))
    file = {"role": "user", "content": [{"type": "input_file"}]}
    stray = {"type": "function_call_output", "call_id": "c9", "output": ""}
    for fields, param, cause in [
        ({"input": None}, "input", "a string"),
        ({"input": [7]}, "input[0]", "an object"),
        ({"input": [{"content": "Hi"}]}, "input[0]", "`role`"),
        ({"input": [{"role": "user", "content": [3]}]}, "input[0]", "part"),
        ({"input": [file]}, "input[0]", "input_file"),
        ({"input": [{"type": "computer_call"}]}, "input[0]", "computer_call"),
        ({"input": [{"type": "reasoning"}]}, "input", "one message"),
        ({"input": [stray]}, "input", "c9"),
        ({"input": [{"type": "compaction"}]}, "input[0]", "provider"),
        ({"tools": [WEATHER, {"type": "custom"}]}, "tools[1]", "`name`"),
        ({"tool_choice": {"type": "mcp"}}, "tool_choice", "function"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format", "schema"),
        ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
        ({"max_output_tokens": 0}, "max_output_tokens", "at least"),
        ({"temperature": 3}, "temperature", "0 to 2"),
    ]:
        error = error_of(post(ghost, **fields), 400)
        assert error["param"] == param and cause in error["message"], error
    assert error_of(post(ghost, model="gpt-9"), 404)["code"] == "model_not_found"
    assert not model.calls
    assert post(ghost, instructions=None, tools=None, truncation="auto", novel=1).is_success
