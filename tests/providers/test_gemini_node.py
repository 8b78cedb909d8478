"""A node that speaks Gemini's own API, asked through chat completions."""

import json

import pytest
from harness import node, user
from native_models import gemini_says, gemini_server
from scripted import in_turn, plain


@pytest.fixture
def gemini(ghost):
    with gemini_server() as server:
        ghost.serve(node(server, api="gemini", key="AIza-test"))
        yield server


def test_an_agents_turn_keeps_its_signatures_and_counts_its_thoughts(ghost, gemini):
    call = {"id": "a1", "name": "think", "args": {"thought": "42"}}
    parts = [{"text": "Hm.", "thought": True}, {"functionCall": call, "thoughtSignature": "c2ln"}]
    gemini.script = in_turn(gemini_says(*parts), gemini_says({"text": "4"}, {"text": "2"}))
    messages = [{"role": "system", "content": "Be brief."}, *user("6 * 7?")]
    options = {"reasoning_effort": "low", "top_k": 5, "ghost": {"tools": ["think"]}}
    reply = ghost.chat(messages=messages, **options).json()

    assert reply["choices"][0]["message"]["content"] == "42"
    usage = reply["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (100, 30)
    assert usage["prompt_tokens_details"]["cached_tokens"] == 80
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 20
    path, headers = gemini.heads[0]
    assert path == "/v1beta/models/gemini-3-pro:streamGenerateContent?alt=sse"
    assert headers["x-goog-api-key"] == "AIza-test"
    first, second = gemini.calls
    thinking = {"includeThoughts": True, "thinkingLevel": "low"}
    config = {"maxOutputTokens": 9000, "topK": 5, "thinkingConfig": thinking}
    assert first["generationConfig"] == config
    assert "Be brief." in first["systemInstruction"]["parts"][0]["text"]
    assert first["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]["type"] == "object"
    _, turn, results = second["contents"]
    assert turn == {"role": "model", "parts": parts}
    result = results["parts"][0]["functionResponse"]
    assert (result["id"], result["name"]) == ("a1", "think")


def test_what_an_older_model_refuses_is_sent_in_its_own_form_or_left_out(ghost, gemini):
    def older(body):
        config, why = body["generationConfig"], None
        if "thinkingConfig" in config:
            why = "Unable to submit request because thinking is not supported by this model."
        elif "presencePenalty" in config:
            why = "Penalty is not enabled for models/gemini-3-pro"
        elif "tools" in body and "responseMimeType" in config:
            why = "Function calling with a response mime type: 'application/json' is unsupported"
        error = {"code": 400, "message": why, "status": "INVALID_ARGUMENT"}
        return plain({"error": error}, 400) if why else gemini_says({"text": '{"n": 1}'})

    def warnings(**fields):
        response = ghost.chat(model="gemini-3-pro", **fields)
        assert response.status_code == 200, response.text
        return " ".join(response.json()["ghost"]["warnings"]).lower()

    gemini.script = older
    assert warnings() == ""
    assert "penalty" in warnings(presence_penalty=0.5)
    assert "effort" in warnings(reasoning_effort="low")
    schema = {"type": "object", "properties": {"n": {"const": 1}}}
    asked = {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}
    warnings(response_format=asked)
    enforced = gemini.calls[-1]["generationConfig"]["responseJsonSchema"]
    assert enforced["properties"] == {"n": {"enum": [1]}}
    warnings(response_format=asked, tools=[{"type": "function", "function": {"name": "now"}}])
    assert "const" in json.dumps(gemini.calls[-1]["systemInstruction"])


def test_a_malformed_call_is_retried_and_a_blocked_prompt_is_a_refusal(ghost, gemini):
    blocked = plain({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})
    gemini.script = in_turn(gemini_says(finish="MALFORMED_FUNCTION_CALL"), blocked)
    choice = ghost.chat().json()["choices"][0]
    assert choice["finish_reason"] == "content_filter"
    assert "PROHIBITED_CONTENT" in choice["message"]["refusal"]
    assert len(gemini.calls) == 2
