"""Plain calls by a model's name, warnings, and the tools of a client that has its own."""

from harness import error_of, joined, node, offered, results, sse, user
from scripted import Response, by_turn, calling, event, refuse, say, vote

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
FILE_TOOLS = {"read_file", "write_file", "edit_file", "list_files"}


def test_a_plain_call_adds_and_changes_nothing(ghost, model):
    model.script = say("<think>Hm</think>", "Hi")
    ghost.serve(node(model, name="box", model="acme/large"))
    ghost.tell("My name is Ann, hello.", user="ann")
    system = [{"role": "system", "content": text} for text in ("Be brief.", "Be kind.")]
    messages = [system[0], *user("Hello, what is my name?"), system[1]]
    for name in ("acme/large", "box"):
        reply = ghost.chat(model=name, messages=messages, user="ann", top_k=3).json()
        assert reply["model"] == reply["ghost"]["model"] == "acme/large"
        assert reply["choices"][0]["message"]["content"] == "<think>Hm</think>Hi"
        call = model.calls[-1]
        assert (call["messages"], call["top_k"], offered(call)) == (messages, 3, [])
    run = ghost.get(f"/api/runs/{reply['ghost']['run_id']}")
    assert (run["status"], run["usage"]["total_tokens"]) == ("done", 15)
    assert ghost.recalled("name", user="ann") == ["My name is Ann, hello."]

    chunks = sse(ghost.chat(model="box", stream=True).text)
    assert {chunk["model"] for chunk in chunks} == {"acme/large"}
    assert joined(chunks) == "<think>Hm</think>Hi"
    assert ghost.openai.responses.create(model="box", input="Hello").model == "acme/large"
    assert ghost.chat().json()["ghost"]["model"] == "acme/large"
    assert ghost.chat(model="ghost-swarm:vote").json()["ghost"]["models"] == ["acme/large"]

    assert {"ghost", "acme/large", "box"} <= {each.id for each in ghost.openai.models.list()}
    assert ghost.openai.models.retrieve("acme/large").id == "acme/large"
    assert ghost.get("/v1/models/acme/large")["id"] == "acme/large"
    assert "acme/large" in error_of(ghost.chat(model="acme"), 404)["message"]
    assert error_of(ghost.chat(model="box", ghost={"samples": 3}), 400)["param"] == "ghost"


def test_a_plain_call_fails_over_only_within_its_model(ghost, models):
    first, second, other = models(say("1")), models(say("2")), models(say("other"))
    ghost.serve(
        node(other, model="other"),
        node(first, name="first", model="m"),
        node(second, name="second", model="m", pool="swarm"),
    )
    assert [ghost.answer(model=name) for name in ("second", "first", "second")] == ["2", "1", "2"]
    first.script = refuse(500, "broken")
    assert [ghost.answer(model=name) for name in ("m", "first")] == ["2", "2"]
    assert error_of(ghost.chat(model="other", node="first"), 400)["param"] == "node"
    assert other.calls == []


def test_choices_and_logprobs_pass_through_within_the_budget(ghost, model):
    def choice(index):
        tokens = [{"token": "x", "logprob": -index - 0.5, "bytes": None, "top_logprobs": []}]
        fields = {"delta": {"content": f"Reply {index}"}, "logprobs": {"content": tokens}}
        return event({"choices": [{"index": index, "finish_reason": "stop"} | fields]})

    def script(body):
        usage = {"prompt_tokens": 10, "completion_tokens": 3 * body["n"]}
        ending = event({"choices": [], "usage": usage}) + b"data: [DONE]\n\n"
        return Response([*map(choice, range(body["n"])), ending])

    model.script = script
    ghost.serve(node(model))
    options = {"model": "scripted", "messages": user("Hello"), "n": 4, "logprobs": True}
    chat = ghost.openai.chat.completions
    with chat.stream(**options) as stream:
        streamed = stream.get_final_completion()
    whole = chat.create(**options, extra_body={"budget": {"tokens": 1000}})
    for reply in (streamed, whole):
        seen = [(each.message.content, each.logprobs.content[0].logprob) for each in reply.choices]
        assert seen == [(f"Reply {index}", -index - 0.5) for index in range(4)]
    assert whole.usage.completion_tokens == 12
    call = model.calls[-1]
    assert call["logprobs"] and 4 * (call.get("max_tokens") or call["max_completion_tokens"]) < 1000

    assert error_of(ghost.chat(model="scripted", n=0), 400)["param"] == "n"
    model.script = say("Hi")
    warnings = ghost.chat(n=2, logprobs=True).json()["ghost"]["warnings"]
    assert [warning.split()[0] for warning in warnings] == ["`n`", "`logprobs`"]
    assert not {"n", "logprobs"} & set(model.calls[-1])


def test_every_api_and_the_run_show_a_warning_once(ghost, model):
    refusal = refuse(400, "Unrecognized request argument supplied: top_k", param="top_k")
    model.script = lambda body: refusal if "top_k" in body else vote(42)
    ghost.serve(node(model))

    def warnings_of(path, stream, **body):
        response = ghost.http.post(path, json=body | {"top_k": 3, "stream": stream})
        assert response.status_code == 200, response.text
        events = sse(response.text) if stream else [response.json()]
        holders = [each.get("response", each) for each in events]
        [*_, fields] = [each["ghost"] for each in holders if each.get("ghost")]
        assert len(fields["warnings"]) == 1 and "top_k" in fields["warnings"][0]
        return fields["warnings"], ghost.get(f"/api/runs/{fields['run_id']}")["warnings"]

    messages = {"messages": user("6 * 7?"), "max_tokens": 100}
    for name in ("ghost", "ghost-swarm:vote", "scripted"):
        for stream in (False, True):
            for path, body in [
                ("/v1/chat/completions", messages),
                ("/v1/messages", messages),
                ("/v1/responses", {"input": "6 * 7?"}),
            ]:
                in_reply, on_run = warnings_of(path, stream, model=name, **body)
                assert in_reply == on_run
        # A warning may quote the request, so a run that is not stored keeps none.
        _, on_run = warnings_of("/v1/chat/completions", False, model=name, store=False, **messages)
        assert on_run == []


def test_a_client_with_tools_gets_our_file_tools_only_if_it_asks(ghost, model):
    write = calling(("write_file", {"path": "a.txt", "content": "x"}))
    model.script = by_turn(write, say("Done."))
    ghost.serve(node(model))
    ghost.answer(tools=[WEATHER], user="ann")
    assert {"weather", "fetch_page"} <= set(offered(model.calls[0]))
    assert not FILE_TOOLS & set(offered(model.calls[0]))
    assert "there is no tool `write_file`" in results(model.calls[-1])[0]
    assert ghost.files(user="ann") == []

    ghost.answer(tools=[WEATHER], user="ann", ghost={"tools": ["write_file"]})
    assert ghost.files(user="ann") == ["a.txt"]
    ghost.answer(tools=[WEATHER], ghost={"files": {"b.txt": "x"}})
    assert FILE_TOOLS <= set(offered(model.calls[-1]))
    model.script = vote("4")
    for name in ("ghost", "ghost-swarm:vote"):
        for asks in (False, True):
            headers = {"X-Ghost-File-Tools": str(asks)}
            ghost.answer(model=name, tools=[WEATHER], user="ann", headers=headers)
            assert ("read_file" in offered(model.calls[-1])) == asks

    hosted = [{"type": "code_interpreter", "container": {"type": "auto"}}]
    [warning] = ghost.post("/v1/responses", input="Hello", tools=hosted)["ghost"]["warnings"]
    assert "execute_code" in warning


def test_a_hosted_tools_options_are_named_and_unknown_fields_are_bounded(ghost, model):
    ghost.serve(node(model))
    search = {"type": "web_search", "filters": {"allowed_domains": ["a.example"]}}
    assert "`filters`" in str(ghost.post("/v1/responses", input="Hi", tools=[search])["ghost"])
    reply = ghost.chat(web_search_options={"search_context_size": "low"}).json()
    assert "`search_context_size`" in str(reply["ghost"]["warnings"])
    assert "web_search_options" not in model.calls[-1]
    body = {"input": "Hi", "messages": user("Hi")} | {f"field_{n}": 1 for n in range(101)}
    for route in ("chat/completions", "responses", "messages", "embeddings"):
        response = ghost.http.post(f"/v1/{route}", json=body)
        assert response.status_code == 400 and "unknown fields" in response.text
