"""The verifier, and `confidence`."""

import math

import pytest
from harness import IMAGE, joined, node, sse, table
from scripted import (
    HANG,
    Response,
    by_turn,
    calling,
    ending,
    event,
    in_turn,
    refuse,
    say,
    vote,
)

CONFIRMED = say("It agrees.\nVerdict: confirmed")
REFUTED = say("The file says 12.\nVerdict: refuted")
READ = calling(("read_file", {"path": "stock.txt"}))
JSON = {"type": "json_object"}


def serve(ghost, model, verify="always", **fields):
    ghost.serve(node(model, **fields), table("[agent]", verify=verify))
    ghost.put("stock.txt", "apples: 12")


def roles(answer, check, repair=None):
    """A script with one part for the agent, one for the verifier and one for the repair."""

    def script(body):
        last = body["messages"][-1]["content"]
        part = repair if "<fault>" in last else check if "<answer>" in last else answer
        return part(body) if callable(part) else part

    return script


def by_evidence(body):
    record, answer = body["messages"][-1]["content"].split("<answer>")
    return CONFIRMED if "apples: 12" in record and "12" in answer else REFUTED


def likely(text, probability):
    logprobs = {"content": [{"token": text, "logprob": math.log(probability)}]}
    choice = {"delta": {"content": text}, "logprobs": logprobs}
    return Response([event({"choices": [choice]}), ending()])


def outcome(response):
    assert response.status_code == 200, response.text
    reply = response.json()
    extra = reply["ghost"]
    return reply["choices"][0]["message"]["content"], extra.get("verdict"), extra.get("confidence")


def test_nothing_is_checked_or_claimed_by_default(ghost, model):
    reply = ghost.serve(node(model)).chat().json()
    assert set(reply["ghost"]) == {"run_id", "model", "models", "warnings"}
    assert len(model.calls) == 1 and "logprobs" not in model.calls[0]


def test_a_refuted_answer_is_replaced_and_every_call_is_counted(ghost, model):
    model.script = roles(by_turn(READ, say("21 apples.")), by_evidence, say("12 apples."))
    serve(ghost, model, "tools")
    response = ghost.chat("How many apples?")
    assert outcome(response) == ("12 apples.", "confirmed", 0.85)
    assert response.json()["usage"]["calls"] == 5
    repair = model.calls[3]
    assert "The file says 12." in repair["messages"][-1]["content"] and "tools" not in repair
    events = ghost.events(response.headers["X-Ghost-Run"])
    verdicts = [each["verdict"] for each in events if each["type"] == "verified"]
    assert verdicts == ["refuted", "confirmed"] and events[-1]["run"]["verdict"] == "confirmed"


def test_streamed_text_is_followed_by_a_visible_correction(ghost, model):
    model.script = roles(by_turn(READ, say("21 apples.")), by_evidence, say("12 apples."))
    serve(ghost, model)
    chunks = sse(ghost.chat(stream=True).text)
    text = joined(chunks)
    assert text.startswith("21 apples.\n\n**Correction:**") and text.endswith("\n\n12 apples.")
    assert "Verdict" not in text and "Checked, refuted" in joined(chunks, "reasoning_content")
    assert (chunks[-1]["ghost"]["verdict"], chunks[-1]["ghost"]["confidence"]) == (
        "confirmed",
        0.85,
    )
    assert ghost.get(f"/api/runs/{chunks[-1]['ghost']['run_id']}")["text"] == text


def test_there_is_one_repair_and_one_that_fails_leaves_a_warning(ghost, model):
    model.script = roles(say("21"), REFUTED, say("22"))
    serve(ghost, model)
    assert outcome(ghost.chat()) == ("22", "refuted", 0.1) and len(model.calls) == 4
    for failure in [refuse(400, "no"), say(" ")]:
        model.script = roles(say("21"), REFUTED, failure)
        text, verdict, _ = outcome(ghost.chat())
        assert text.startswith("21\n\n**Correction:**") and text.endswith("The file says 12.")
        assert verdict == "refuted"


def test_json_stays_json(ghost, model):
    model.script = roles(say('{"n": 21}'), in_turn(*[REFUTED, CONFIRMED] * 2), say('{"n": 12}'))
    serve(ghost, model)
    assert outcome(ghost.chat(response_format=JSON))[:2] == ('{"n": 12}', "confirmed")
    assert [call.get("response_format") for call in model.calls] == [JSON, None, JSON, None]
    chunks = sse(ghost.chat(response_format=JSON, stream=True).text)
    assert (joined(chunks), chunks[-1]["ghost"]["verdict"]) == ('{"n": 12}', "confirmed")
    model.script = roles(say('{"n": 21}'), REFUTED, say("Twelve."))
    assert outcome(ghost.chat(response_format=JSON))[:2] == ('{"n": 21}', "refuted")


@pytest.mark.slow
def test_a_verifier_that_fails_is_uncertain_and_the_answer_still_comes(ghost, model):
    serve(ghost, model)
    for check in [refuse(400, "no"), say("Fine."), say("Verdict: confirmed", finish="length")]:
        model.script = roles(say("Hi"), check)
        assert outcome(ghost.chat()) == ("Hi", "uncertain", None)
    model.script = roles(say("Hi"), Response([HANG]))
    assert outcome(ghost.chat(ghost={"budget": {"seconds": 3}})) == ("Hi", "uncertain", None)
    model.script = roles(say("Hi"), CONFIRMED)
    assert outcome(ghost.chat(ghost={"budget": {"tokens": 300}})) == ("Hi", "uncertain", None)


@pytest.mark.parametrize("tool_calls", ["native", "text"])
def test_verify_tools_checks_only_turns_that_used_a_tool(ghost, model, tool_calls):
    serve(ghost, model, "tools", tool_calls=tool_calls)
    assert outcome(ghost.chat()) == ("Hi", None, None)
    model.script = roles(by_turn(READ, say("12")), by_evidence)
    assert outcome(ghost.chat())[1] == "confirmed"
    assert [call.get("logprobs") for call in model.calls] == [None, None, True, None]


def test_a_clients_tool_is_evidence_and_a_call_of_it_is_no_answer(ghost, model):
    model.script = roles(by_turn(calling(("stock", {})), say("12")), by_evidence)
    serve(ghost, model)
    tools = [{"type": "function", "function": {"name": "stock"}}]
    first = ghost.chat(tools=tools)
    assert outcome(first) == (None, None, None)
    call = first.json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "apples: 12"}
    messages = [{"role": "user", "content": "Hello"}, call, result]
    assert outcome(ghost.chat(messages=messages, tools=tools))[1] == "confirmed"


def test_a_request_for_a_title_is_not_checked(ghost, model):
    serve(ghost, model)
    title = "### Task:\nGenerate a concise, 3-5 word title summarizing the chat history."
    assert outcome(ghost.chat(title)) == ("Hi", None, None) and len(model.calls) == 1


def test_log_probabilities_move_confidence_within_the_verdicts_band(ghost, model):
    serve(ghost, model)
    for probability, check, confidence in [
        (0.9, CONFIRMED, 0.97),
        (0.1, CONFIRMED, 0.73),
        (0.9, say("Verdict: uncertain"), 0.57),
    ]:
        model.script = roles(likely("Hi", probability), check)
        assert outcome(ghost.chat())[2] == confidence


@pytest.mark.parametrize(
    "refusal",
    [
        refuse(400, "Unsupported parameter", param="logprobs"),
        refuse(403, "You are not allowed to request logprobs from this model"),
    ],
)
def test_a_refusal_of_logprobs_is_retried_without_them_and_remembered(ghost, model, refusal):
    model.script = roles(lambda body: refusal if "logprobs" in body else say("Hi"), CONFIRMED)
    serve(ghost, model)
    assert outcome(ghost.chat()) == ("Hi", "confirmed", 0.85)
    assert outcome(ghost.chat(ghost={"tools": []})) == ("Hi", "confirmed", 0.85)
    assert ["logprobs" in call for call in model.calls] == [True, False, False, False, False]


def test_a_node_that_refuses_logprobs_beside_tools_keeps_both(ghost, model):
    def answer(body):
        if "logprobs" in body and "tools" in body:
            return refuse(400, "logprobs is not supported with tools + stream")
        return likely("Hi", 0.9) if "logprobs" in body else say("Hi")

    model.script = roles(answer, CONFIRMED)
    serve(ghost, model)
    assert outcome(ghost.chat())[2] == 0.85 and "tools" in model.calls[1]
    assert outcome(ghost.chat(ghost={"tools": []}))[2] == 0.97


def test_a_swarms_confidence_is_its_agreement_and_one_vote_has_none(ghost, model):
    serve(ghost, model)

    def confidence(*answers):
        model.script = in_turn(*map(vote, answers))
        swarm = {"strategy": "vote", "samples": len(answers), "stop": "never"}
        return outcome(ghost.chat(ghost=swarm))[2]

    assert [confidence(1), confidence(1, 1, 2), confidence(1, 1, 1)] == [None, 0.6, 0.8]
    assert not any("logprobs" in call for call in model.calls)


def test_a_swarms_check_is_its_verdict(ghost, model, docker):
    ghost.serve(node(model), table("[sandbox]", image=IMAGE, warm=0))
    swarm = {"samples": 2, "check": {"command": "grep -q 42 answer.txt"}}
    for answer, expected in [(42, ("confirmed", 0.85)), (41, ("refuted", 0.1))]:
        model.script = vote(answer)
        assert outcome(ghost.chat(ghost=swarm))[1:] == expected
