"""`response_format` in jobs and in chat, and voting on fields."""

import json
import time

import pytest
from harness import ROOT, asked, error_of, joined, node, offered, results, sse, until
from scripted import CUT, Gate, Response, by_turn, calling, delta, in_turn, plain, refuse, say

SCHEMA = {
    "type": "object",
    "properties": {
        "category": {"enum": ["billing", "bug"]},
        "urgency": {"type": "number"},
        "summary": {"type": "string"},
    },
    "required": ["category"],
    "additionalProperties": False,
}


def form(schema):
    return {"type": "json_schema", "json_schema": {"name": "ticket", "schema": schema}}


TICKET = form(SCHEMA)
BUG = '{"category": "bug"}'


def ticket(category, **fields):
    return say(json.dumps({"category": category} | fields))


def has_schema_in_prompt(call):
    return "additionalProperties" in json.dumps(call["messages"])


def classify(ghost, **fields):
    return ghost.job(**{"response_format": TICKET, "wait": True} | fields)


def test_free_text_does_not_split_a_vote_and_the_output_is_one_workers_whole_object(ghost, model):
    model.script = in_turn(
        ticket("bug", urgency=1, summary="It crashes"),
        ticket("billing", urgency=1, summary="Charged twice"),
        say('Sure:\n```json\n{"summary": "A crash", "urgency": 1.0, "category": "bug"}\n```'),
        ticket("bug", urgency=1, summary="Crash at start"),
    )
    ghost.serve(node(model, max_concurrent=1))
    job = classify(ghost, vote_on=["category", "urgency"], samples=4, stop="never")
    assert job["output"] == {"category": "bug", "urgency": 1, "summary": "It crashes"}
    assert json.loads(job["text"]) == job["output"]
    assert job["answer"] == '{"category":"bug","urgency":1}'
    assert [vote["count"] for vote in job["votes"]] == [3, 1] and job["agreement"] == 0.75
    assert job["field_agreement"] == {"category": 0.75, "urgency": 1, "summary": 0.25}
    assert [call["response_format"] for call in model.calls] == [TICKET] * 4
    assert not any(
        has_schema_in_prompt(call) or "Final answer" in str(call) for call in model.calls
    )
    assert ghost.get(f"/api/swarm/jobs/{job['id']}") == job


def test_without_vote_on_all_fields_count_and_no_judge_is_called(ghost, model):
    model.script = lambda _: ticket("bug", summary=f"A long story, number {len(model.calls)}")
    ghost.serve(node(model, max_concurrent=1))
    job = classify(ghost, samples=3)
    assert (len(job["votes"]), len(model.calls), job["field_agreement"]["category"]) == (3, 3, 1)


def test_a_nested_field_behind_a_ref_can_be_voted_on(ghost, model):
    customer = {"properties": {"tier": {"type": "string"}, "boss": {"$ref": "#/$defs/c"}}}
    schema = {"properties": {"customer": {"$ref": "#/$defs/c"}}, "$defs": {"c": customer}}
    model.script = lambda _: say(json.dumps({"customer": {"tier": "gold", "n": time.time()}}))
    ghost.serve(node(model))
    job = classify(ghost, response_format=form(schema), vote_on=["customer.tier"])
    assert (job["answer"], job["samples_used"], job["stop_reason"]) == ("gold", 3, "decided")
    assert job["field_agreement"]["customer.tier"] == 1


def test_an_invalid_reply_gets_one_repair_with_the_reason_and_else_no_vote(ghost, model):
    ghost.serve(node(model))
    model.script = by_turn(ticket("refund"), ticket("billing"))
    job = classify(ghost, samples=1)
    assert (job["output"], job["usage"]["calls"]) == ({"category": "billing"}, 2)
    assert "/category" in asked(model.calls[1]) and '"refund"' in asked(model.calls[1])

    broken = say('{"category": "bug",')
    first = in_turn(broken, ticket("billing"))
    model.script = lambda body: by_turn(first, lambda _: broken)(body)(body)
    job = classify(ghost, samples=3, stop="never")
    assert (job["votes"], job["usage"]["calls"]) == ([{"answer": job["answer"], "count": 2}], 4)

    model.script = broken
    job = classify(ghost)
    assert (job["status"], job["error"]["code"]) == ("failed", "no_answer")
    assert "not valid JSON" in job["error"]["message"] and job["usage"]["calls"] == 16


def test_a_node_that_refuses_the_format_gets_it_in_the_prompt_from_then_on(ghost, model):
    no = refuse(400, "This response_format type is unavailable now")
    model.script = lambda body: no if "response_format" in body else ticket("bug")
    ghost.serve(node(model))
    for _ in range(2):
        assert ghost.answer(response_format=TICKET) == BUG
    assert [("response_format" in call, has_schema_in_prompt(call)) for call in model.calls] == [
        (True, False),
        (False, True),
        (False, True),
    ]


def test_one_refused_schema_teaches_nothing_about_another(ghost, model):
    no = refuse(400, "Invalid schema for response_format 'ticket'", param="response_format")
    model.script = lambda body: no if body.get("response_format") == TICKET else ticket("bug")
    ghost.serve(node(model))
    for each in [TICKET, TICKET, form({"type": "object"})]:
        assert ghost.answer(response_format=each) == BUG
    assert ["response_format" in call for call in model.calls] == [True, False, False, True]


def test_a_node_that_ignores_the_format_or_wants_the_word_json_gets_both(ghost, models):
    ignoring = models(
        lambda body: ticket("bug") if has_schema_in_prompt(body) else say("It is a bug.")
    )
    no = refuse(400, "'messages' must contain the word 'json' to use 'response_format'")
    strict = models(lambda body: say(BUG) if "JSON" in str(body["messages"]) else no)
    ghost.serve(node(ignoring, name="deaf"), node(strict, name="fussy"))
    for model, name, each in [
        (ignoring, "deaf", TICKET),
        (strict, "fussy", {"type": "json_object"}),
    ]:
        assert [ghost.answer(response_format=each, node=name) for _ in range(2)] == [BUG] * 2
        assert [call["response_format"] for call in model.calls] == [each] * 3


def test_llama_cpp_is_given_a_schema_for_any_object_since_it_ignores_json_object(ghost, model):
    model.script, model.pages["/props"] = say(BUG), plain({"total_slots": 4})
    ghost.serve(node(model))
    assert ghost.answer(response_format={"type": "json_object"}) == BUG
    assert model.calls[0]["response_format"]["json_schema"]["schema"] == {"type": "object"}


@pytest.mark.models
def test_the_built_in_model_answers_in_json(ghost):
    ghost.serve().http.timeout = 600
    fields = {"response_format": {"type": "json_object"}, "temperature": 0}
    assert "Paris" in str(json.loads(ghost.answer("What is the capital of France?", **fields)))


def test_the_job_in_the_docs_prints_its_object_and_its_votes(ghost, model, tmp_path):
    job = (ROOT / "docs/guides/structured.md").read_text().split("```json")[1].split("```")[0]
    (tmp_path / "job.json").write_text(job)
    model.script = ticket("billing", summary="Charged twice")
    ghost.configure(node(model))
    done = ghost.run("ask", "--job", tmp_path / "job.json")
    assert json.loads(done.stdout) == {"category": "billing", "summary": "Charged twice"}
    assert "Votes (3 drawn, decided):\n    3  billing\n" in done.stderr


@pytest.mark.parametrize("name", ["ghost", "ghost-swarm"])
def test_a_streaming_client_gets_valid_json_or_an_error_and_nothing_else(ghost, model, name):
    ghost.serve(node(model))
    fields = {"model": name, "response_format": TICKET}
    model.script = by_turn(say("<think>Hm</think>", '{"category"', ": 7}"), say(f"Sorry: {BUG}"))
    assert joined(sse(ghost.chat(stream=True, **fields).text)) == BUG
    assert ghost.answer(**fields) == BUG

    model.script = in_turn(Response([delta(content='{"cat'), CUT]), say(BUG))
    assert joined(sse(ghost.chat(stream=True, **fields).text)) == BUG

    model.script = say('{"category": 7}')
    chunks = sse(ghost.chat(stream=True, **fields).text)
    assert joined(chunks) == "" and "/category" in chunks[-1]["error"]["message"]
    assert error_of(ghost.chat(**fields), 502)["code"] == "no_answer"


def test_json_that_a_clients_limit_cuts_off_says_so_and_is_not_paid_for_twice(ghost, model):
    model.script = say('{"category": "b', finish="length")
    ghost.serve(node(model))
    [choice] = ghost.chat(response_format=TICKET, max_tokens=4).json()["choices"]
    assert (choice["finish_reason"], len(model.calls)) == ("length", 1)


def test_a_worker_can_call_tools_first_and_its_repair_cannot(ghost, model):
    model.script = by_turn(calling(("read_file", {"path": "t"})), say("A bug."), ticket("bug"))
    ghost.serve(node(model))
    job = classify(ghost, samples=1, tools=["read_file"], files={"t": "It crashes"})
    assert job["output"] == {"category": "bug"}
    first, _, repair = model.calls
    assert has_schema_in_prompt(first) and "response_format" not in first
    assert (offered(repair), repair["response_format"]) == ([], TICKET)
    assert "It crashes" in results(repair)[0]


def test_a_merge_gives_valid_json_or_fails(ghost, model):
    ghost.serve(node(model))
    model.script = lambda body: ticket("bug") if "response_format" in body else say("Prose")
    assert classify(ghost, parts=["a", "b"])["output"] == {"category": "bug"}
    model.script = say("Prose")
    assert "could not be merged" in classify(ghost, parts=["a", "b"])["error"]["message"]


def test_a_job_killed_during_a_repair_repeats_only_that_call(ghost, model):
    gate = Gate(ticket("bug"))
    model.script = lambda body: by_turn(lambda _: say("Oops"), gate)(body)(body)
    ghost.serve(node(model))
    job = classify(ghost, samples=1, wait=False)
    until(lambda: len(model.calls) == 2)
    model.script = ticket("bug")
    ghost.crash_and_restart()
    gate.release()
    assert ghost.ended(job["id"])["output"] == {"category": "bug"}
    assert [asked(call) for call in model.calls[2:]] == [asked(model.calls[1])]


def test_a_budget_without_room_for_the_schema_buys_no_call(ghost, model):
    model.script = say(BUG)
    ghost.serve(node(model))
    long = form(SCHEMA | {"description": "word " * 1000})
    job = classify(ghost, response_format=long, budget={"tokens": 3000})
    assert (job["error"]["code"], model.calls) == ("budget_exceeded", [])
    assert classify(ghost, budget={"tokens": 3000})["status"] == "done"


def doubling(levels):
    steps = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": steps | {f"d{levels}": {}}}


def nested(levels, inner, wrap):
    return inner if levels == 0 else wrap(nested(levels - 1, inner, wrap))


def test_a_bad_format_is_refused_with_its_cause_and_nothing_is_fetched(ghost, models, tmp_path):
    model, host = models(), models()
    (tmp_path / "s.json").write_text("{}")
    ghost.serve(node(model))
    endless = {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}
    schemas = [
        ({"type": "objekt"}, "/type"),
        ({"properties": {"a": {"pattern": "("}}}, "/properties/a/pattern"),
        ({"pattern": "(a{1000}){1000}"}, "/pattern"),
        ({"anyOf": [{"pattern": f"a{n}"} for n in range(101)]}, "101 patterns"),
        ("object", "must be a JSON object"),
        ({"properties": {"a": {"$ref": f"{host.url}/models"}}}, "Nothing is fetched"),
        ({"$ref": (tmp_path / "s.json").as_uri()}, "Nothing is fetched"),
        ({"$schema": f"{host.url}/models"}, "cannot be used"),
        ({"$ref": "#/$defs/gone"}, "points to nothing"),
        ({"items": {"$id": "item", "$ref": "#"}}, "only its root"),
        ({"$ref": "#"}, "without end"),
        ({"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}}}, "without end"),
        (endless, "without end"),
        (doubling(40), "16 deep"),
        (nested(60, {}, lambda inner: {"items": inner}), "48 levels"),
        ({"description": "x" * 1_000_000}, "may have 64000"),
    ]
    others = [
        ({"type": "json_schema"}, "needs a schema"),
        ({"type": "xml"}, "`type`"),
        (7, "`type`"),
    ]
    for each, cause in [(form(schema), cause) for schema, cause in schemas] + others:
        for response in [ghost.submit(response_format=each), ghost.chat(response_format=each)]:
            error = error_of(response, 400)
            assert error["param"] == "response_format" and cause in error["message"], error
    assert (model.calls, host.sockets) == ([], [])

    for fields, cause in [
        ({"vote_on": ["categry"]}, "category, summary, urgency"),
        ({"vote_on": ["category.name"]}, "not in the schema"),
        ({"vote_on": []}, "must name a field"),
        ({"vote_on": ["category"], "strategy": "merge"}, "`vote` or `debate`"),
        ({"vote_on": ["category"], "response_format": None}, "needs a `response_format`"),
    ]:
        error = error_of(ghost.submit(**{"response_format": TICKET} | fields), 400)
        assert error["param"] == "vote_on" and cause in error["message"], error


@pytest.mark.slow
def test_a_schema_that_is_costly_to_apply_only_makes_the_reply_invalid(ghost, model):
    ghost.serve(node(model))
    branch = {"type": "array", "items": {"$ref": "#"}}
    chain = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(13)} | {"d13": branch}
    deep = nested(47, 1, lambda inner: [inner])
    for schema, reply in [
        ({"pattern": r"^(a|a?)+\1$"}, "a" * 200 + "!"),
        ({"anyOf": [branch, branch | {"minItems": 1}]}, deep),
        ({"allOf": [branch, branch | {"minItems": 1}]}, deep),
        ({"oneOf": [branch, branch | {"minItems": 1}], "unevaluatedItems": False}, deep),
        ({"$ref": "#/$defs/d0", "$defs": chain}, deep),
        (nested(46, {"type": "string"}, lambda inner: {"items": inner}), deep),
        (branch, nested(100, [], lambda inner: [inner])),
    ]:
        model.script = say(json.dumps(reply))
        response = ghost.chat(response_format=form(schema), ghost={"memory": False})
        assert error_of(response, 502)["code"] == "no_answer", schema
