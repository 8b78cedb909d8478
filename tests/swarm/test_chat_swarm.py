"""A swarm in a chat: prose, the user's files, and the client's own tools."""

import itertools
import json
import threading

import pytest
from harness import IMAGE, asked, joined, node, offered, results, sse, table, user
from scripted import CUT, Response, calling, delta, ending, in_turn, say, vote

SWARM = {"model": "ghost-swarm"}
WEATHER = {"name": "weather", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": WEATHER}]


def message(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]


def forecaster():
    """Proposes one call for Rome and then calls for Oslo, and reports a tool's result."""
    proposals = in_turn(
        calling(("weather", {"city": "Rome", "days": 1})),
        calling(("weather", {"city": "Oslo", "days": 1})),
        calling(("weather", '{"days":1,"city":"Oslo"}')),
    )
    return lambda body: vote(results(body)[0]) if results(body) else proposals(body)


def test_prose_is_one_draft_with_no_trace_of_a_ballot(ghost, model):
    count = itertools.count()
    model.script = lambda _: say(f"Hallo Jo, Brief {next(count)}.\n\nFinal answer: see above")
    response = ghost.serve(node(model)).chat("Schreib meiner Nachbarin", **SWARM)
    assert message(response)["content"] in [f"Hallo Jo, Brief {n}." for n in range(3)]
    extra = response.json()["ghost"]
    assert (extra["swarm"]["strategy"], len(model.calls)) == ("best", 4)
    assert "confidence" not in extra


def test_the_label_stays_for_a_user_who_asks_for_it(ghost, model):
    model.script = vote(42)
    ghost.serve(node(model))
    assert ghost.answer("6 * 7?", **SWARM) == "Let me see.\n\n42"
    assert ghost.answer("6 * 7? End with 'Final answer:'", **SWARM).endswith("Final answer: 42")


def test_each_model_writes_a_draft(ghost, models):
    servers = {name: models(say(f"A note by {name}")) for name in "abcd"}
    ghost.serve(*(node(server, name=name, model=name) for name, server in servers.items()))
    run = ghost.job(wait=True, strategy="best")
    assert sorted(draft["node"] for draft in run["drafts"]) == list("abcd")
    [chosen] = [draft for draft in run["drafts"] if draft["chosen"]]
    assert (run["text"], run["usage"]["calls"]) == (f"A note by {chosen['node']}", 5)


def test_a_synthesis_is_streamed_and_never_swapped_for_a_draft(ghost, model):
    seen = threading.Event()

    def parts():
        yield delta(content="Dear Jo,")
        assert seen.wait(20)
        yield from [delta(content=" thanks.\n\nFinal ans"), delta(content="wer: see above")]
        yield ending()

    written = Response(parts())
    model.script = lambda body: written if "<draft>" in asked(body) else say("A draft")
    body = {"model": "ghost-swarm:synthesize", "messages": user("Thank Jo"), "stream": True}
    with ghost.serve(node(model)).http.stream("POST", "/api/chat", json=body) as response:
        text = ""
        for piece in response.iter_text():
            text += piece
            if "Dear Jo," in text:
                seen.set()
    chunks = sse(text)
    assert joined(chunks) == chunks[-1]["ghost"]["swarm"]["text"] == "Dear Jo, thanks."

    written = Response([delta(content="Dear"), CUT])
    text = ghost.http.post("/api/chat", json=body).text
    assert '"error"' in text and "A draft" not in text and "[DONE]" not in text


def test_workers_read_the_users_files_and_get_no_tool_with_an_outside_effect(ghost, model):
    def script(body):
        if results(body):
            return vote(results(body)[0].count("row"))
        return calling(("read_file", {"path": "a.csv"})) if offered(body) else vote("none")

    model.script = script
    ghost.serve(node(model)).put("a.csv", "row\nrow\nrow\n", user="ann")
    assert ghost.answer("How many rows?", user="ann", **SWARM).endswith("3")
    assert set(offered(model.calls[0])) == {"read_file", "list_files"}
    assert ghost.answer("How many rows?", user="bob", **SWARM).endswith("0")
    assert ghost.answer("How many rows?", ghost={"tools": []}, **SWARM).endswith("none")

    ghost.answer("/project new Bees", user="ann")
    assert ghost.answer("How many rows?", user="ann", **SWARM).endswith("0")
    assert "Bees" in asked(model.calls[-1])


def test_workers_run_code_on_copies_and_the_winners_files_are_kept_once(ghost, model, docker):
    code = "open('log', 'a').write('x'); print(len(open('log').read()))"
    run_it = calling(("execute_code", {"language": "python", "code": code}))
    model.script = lambda body: vote(int("2" in results(body)[0])) if results(body) else run_it
    ghost.serve(node(model), table("[sandbox]", image=IMAGE)).put("log", "x", user="ann")
    extra = ghost.chat(user="ann", **SWARM).json()["ghost"]
    assert extra["swarm"]["votes"] == [{"answer": "1", "count": 3}]
    assert [(file["path"], file["size"]) for file in extra["artifacts"]] == [("log", 2)]
    assert ghost.tool("read_file", user="ann", path="log")["output"].count("x") == 1

    ghost.reconfigure(node(model), table("[sandbox]", image=IMAGE, network=True))
    model.script = vote(1)
    ghost.answer(**SWARM)
    assert "execute_code" not in offered(model.calls[-1])


def test_tools_that_are_only_offered_change_nothing(ghost, model):
    model.script = vote(391)
    response = ghost.serve(node(model)).chat("What is 17 * 23?", tools=TOOLS, **SWARM)
    assert message(response)["content"] == "Let me see.\n\n391"
    assert [list(offered(call)) for call in model.calls] == [["weather"]] * 3


@pytest.mark.parametrize("stream", [False, True])
def test_the_winning_call_goes_to_the_client_and_its_result_is_answered(ghost, model, stream):
    model.script = forecaster()
    client, messages = ghost.serve(node(model)).openai, user("Weather?")
    if stream:
        with client.chat.completions.stream(messages=messages, tools=TOOLS, **SWARM) as events:
            [choice] = events.get_final_completion().choices
    else:
        [choice] = client.chat.completions.create(messages=messages, tools=TOOLS, **SWARM).choices
    [call] = choice.message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Oslo", "days": 1}
    assert (choice.finish_reason, len(model.calls)) == ("tool_calls", 5)

    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "sleet"}]
    reply = client.chat.completions.create(messages=messages, tools=TOOLS, **SWARM)
    assert reply.choices[0].message.content.endswith("sleet")


def test_the_winning_call_comes_back_in_the_other_apis(ghost, model):
    model.script = forecaster()
    client, tools = ghost.serve(node(model)).openai, [{"type": "function"} | WEATHER]
    first = client.responses.create(input="Weather?", tools=tools, **SWARM)
    [call] = [item for item in first.output if item.type == "function_call"]
    assert json.loads(call.arguments)["city"] == "Oslo"
    result = [{"type": "function_call_output", "call_id": call.call_id, "output": "sleet"}]
    second = client.responses.create(
        input=result, previous_response_id=first.id, tools=tools, **SWARM
    )
    assert second.output_text.endswith("sleet")

    tools = [{"name": "weather", "input_schema": {"type": "object"}}]
    body = SWARM | {"max_tokens": 100, "messages": user("Weather?"), "tools": tools}
    first = ghost.http.post("/v1/messages", json=body).json()
    call = first["content"][-1]
    assert (first["stop_reason"], call["input"]["city"]) == ("tool_use", "Oslo")
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "sleet"}
    body["messages"] += [{"role": "assistant", "content": first["content"]}, *user([result])]
    assert (
        ghost.http.post("/v1/messages", json=body).json()["content"][-1]["text"].endswith("sleet")
    )


def test_the_next_turn_gets_the_winners_steps_and_provider_data(ghost, model):
    signed = {"index": 0, "id": "w1", "function": {"name": "weather", "arguments": "{}"}}
    signed["extra_content"] = {"google": {"thought_signature": "SIGNED"}}
    replies = [
        calling(("read_file", {"path": "city"})),
        Response([delta(tool_calls=[signed]), ending("tool_calls")]),
        vote("done"),
    ]
    model.script = lambda body: replies[len(results(body))]
    fields = SWARM | {"tools": TOOLS, "user": "ann", "ghost": {"tools": ["read_file"]}}
    ghost.serve(node(model)).put("city", "Oslo", user="ann")
    first = message(ghost.chat("Weather?", **fields))
    assert "SIGNED" not in str(first)

    result = {"role": "tool", "tool_call_id": first["tool_calls"][0]["id"], "content": "sleet"}
    assert ghost.answer(messages=[*user("Weather?"), first, result], **fields).endswith("done")
    assert "Oslo" in results(model.calls[-1])[0] and "SIGNED" in str(model.calls[-1])
