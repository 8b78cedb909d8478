"""The quirks and failures of model servers, and how node pools handle them."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import error_of, joined, node, sse, until
from scripted import (
    CUT,
    HANG,
    Gate,
    Response,
    delta,
    ending,
    event,
    in_turn,
    plain,
    refuse,
    say,
    vote,
)

TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.mark.parametrize(
    "parts",
    [
        [delta(reasoning_content="pondering"), delta(content="Yes")],
        [delta(reasoning="pondering"), delta(content="Yes")],
        [delta(content=piece) for piece in ["<thi", "nk>pondering</", "think>\n\nYes"]],
        [delta(content="pondering"), delta(content="</think>Yes")],
    ],
)
def test_thinking_reaches_clients_as_reasoning_and_is_never_stored(ghost, model, parts):
    model.script = Response([*parts, ending()])
    message = ghost.serve(node(model)).chat().json()["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("pondering", "Yes")
    chunks = sse(ghost.chat(stream=True).text)
    assert (joined(chunks, "reasoning_content"), joined(chunks)) == ("pondering", "Yes")
    assert ghost.job(wait=True)["votes"] == [{"answer": "Yes", "count": 3}]
    assert "pondering" not in "".join(sqlite3.connect(ghost.home / "ghostswarm.db").iterdump())


def test_odd_streams_and_plain_json_read_as_usual(ghost, model):
    stream = event({"choices": []}) + b": ping\n\n" + delta(content="né ☃") + delta("stop")
    stream = stream.replace(b"\n", b"\r\n").replace(b"data: ", b"data:")
    whole = plain({"choices": [{"message": {"content": "né ☃"}, "finish_reason": "stop"}]})
    ghost.serve(node(model))
    for model.script in [Response([bytes([byte]) for byte in stream]), whole]:
        assert joined(sse(ghost.chat(stream=True).text)) == "né ☃"
    assert len(model.calls) == 2


@pytest.mark.parametrize("end", [[event({"error": {"message": "boom"}})], [], [CUT]])
def test_half_an_answer_is_retried_unless_the_client_has_seen_it(ghost, model, end):
    broken = Response([delta(content="Hal"), *end])
    model.script = in_turn(broken, say("Whole"), broken)
    assert ghost.serve(node(model)).answer() == "Whole"

    response = ghost.chat(stream=True)
    *chunks, last = sse(response.text)
    assert joined(chunks) == "Hal" and last["error"]["code"] == "upstream_error"
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    assert "[DONE]" not in response.text and len(model.calls) == 3


@pytest.mark.parametrize("param", ["max_tokens", "temperature", "stream_options", "tools"])
def test_a_refused_parameter_is_adapted_once_and_remembered(ghost, model, param):
    refusal = refuse(400, f"Unsupported parameter: '{param}'")
    model.script = lambda body: refusal if param in body else say("Hi")
    ghost.serve(node(model, extra_body={"temperature": 0.5}))
    assert [ghost.answer(tools=[TOOL]) for _ in range(2)] == ["Hi", "Hi"]
    assert len(model.calls) == 3
    assert model.calls[-1].get("max_tokens") or model.calls[-1]["max_completion_tokens"]


def test_a_temperature_that_the_client_set_is_not_dropped(ghost, model):
    refusal = refuse(400, "Only the default is supported", param="temperature")
    model.script = lambda body: refusal if "temperature" in body else vote(1)
    assert ghost.serve(node(model)).job(wait=True)["answer"] == "1"
    assert error_of(ghost.chat(temperature=0.2), 400)["param"] == "temperature"


@pytest.mark.slow
def test_a_busy_server_is_waited_for_but_a_spent_quota_is_not(ghost, model):
    model.script = in_turn(refuse(429, "slow", Retry_After="1"), refuse(503, "busy"), say("Hi"))
    ghost.serve(node(model))
    start = time.monotonic()
    assert ghost.answer() == "Hi"
    assert time.monotonic() - start >= 1 and len(model.calls) == 3
    assert ghost.get("/api/usage")["total"]["calls"] == 1

    model.script = refuse(429, "no credit", code="insufficient_quota")
    assert "quota" in error_of(ghost.chat(), 502)["message"] and len(model.calls) == 4


def test_a_rate_limited_node_is_skipped_while_another_serves(ghost, models):
    limited, fresh = models(refuse(429, "slow", Retry_After="50")), models()
    ghost.serve(node(limited), node(fresh))
    assert [ghost.answer() for _ in range(4)] == ["Hi"] * 4
    assert len(limited.calls) == 1


@pytest.mark.parametrize(
    "response, cause, calls",
    [
        (refuse(401, "bad key upstream-secret"), "401", 1),
        (refuse(404, "no model for upstream-secret"), "model `scripted`", 1),
        (Response([b"<html><title>Bad Gateway</title></html>"], 502, {}), "Bad Gateway", 3),
        (Response([b"<html>Log in</html>"], 200, {}), "HTML page", 3),
    ],
)
@pytest.mark.slow
def test_a_broken_node_is_a_502_that_names_it_without_its_key(ghost, model, response, cause, calls):
    model.script = response
    ghost.env["NODE_KEY"] = "upstream-secret"
    ghost.serve(node(model, name="cloud", key_env="NODE_KEY"))
    message = error_of(ghost.chat(stream=True), 502)["message"]
    assert "`cloud`" in message and cause in message
    assert model.keys == ["Bearer upstream-secret"] * calls
    assert "upstream-secret" not in message + ghost.log


def test_missing_usage_is_estimated_and_an_endless_reply_is_cut(ghost, model):
    model.script = say("word " * 100, usage=None)
    usage = ghost.serve(node(model)).chat().json()["usage"]
    assert usage["estimated"] and 100 <= usage["completion_tokens"] <= 200

    model.script = Response(iter(lambda: delta(content="on and on "), None))
    reply = ghost.chat(budget={"tokens": 500}).json()
    assert reply["choices"][0]["finish_reason"] == "length"
    assert reply["usage"]["total_tokens"] <= 500


@pytest.mark.parametrize("parts", [[HANG], [delta(content="So"), HANG]])
@pytest.mark.slow
def test_a_silent_node_times_out_and_three_failures_open_its_breaker(ghost, models, parts):
    silent, healthy = models(Response(parts)), models()
    ghost.serve(
        node(silent, model="m", timeout="300ms", first_token_timeout="300ms"), node(healthy)
    )
    assert [ghost.answer() for _ in range(8)] == ["Hi"] * 8
    assert len(silent.calls) == 3
    assert [each["breaker"] for each in ghost.status()["nodes"]] == ["open", "closed"]


@pytest.mark.slow
def test_the_last_node_is_tried_even_with_its_breaker_open(ghost, model):
    model.script = refuse(500, "down")
    error_of(ghost.serve(node(model)).chat(), 502)
    assert ghost.status()["nodes"][0]["breaker"] == "open"
    model.script = say("Back")
    assert ghost.answer() == "Back"
    assert ghost.status()["nodes"][0]["breaker"] == "closed"


def test_a_job_survives_the_loss_of_a_node(ghost, models):
    dying, healthy = models(Gate(vote(42))), models(gate := Gate(vote(42)))
    job = ghost.serve(node(dying), node(healthy)).job(samples=20, stop="never")
    until(lambda: dying.waiting == 8)
    dying.close()
    gate.release()
    run = ghost.ended(job["id"])
    assert (run["votes"], run["failed_workers"]) == ([{"answer": "42", "count": 20}], 0)
    assert ghost.status()["nodes"][0]["breaker"] == "open"


def test_calls_rotate_and_a_request_can_choose_its_node(ghost, models):
    a, b, swarm = models(say("a")), models(say("b")), models(say("s"))
    ghost.serve(node(a), node(b, name="b"), node(swarm, name="s", pool="swarm"))
    assert "".join(ghost.answer() for _ in range(4)) == "abab"
    assert [ghost.answer(ghost={"node": name}) for name in "bbs"] == list("bbs")
    assert [ghost.job(wait=True, **more)["answer"] for more in [{}, {"node": "b"}]] == ["s", "b"]


def test_slots_and_window_are_discovered_and_chat_goes_before_workers(ghost, model):
    model.pages["/props"] = plain({"total_slots": 2, "default_generation_settings": {"n_ctx": 900}})
    model.script = gate = Gate(vote(1))
    job = ghost.serve(node(model)).job(samples=10, stop="never")
    until(lambda: model.waiting == 2)
    eight_workers_and_the_chat = 'calls_queued{pool="main"} 9'
    with ThreadPoolExecutor() as pool:
        chat = pool.submit(ghost.answer, "urgent")
        until(lambda: eight_workers_and_the_chat in ghost.http.get("/metrics").text)
        gate.release(1)
        until(lambda: len(model.calls) == 3)
        gate.release()
        chat.result()
    ghost.ended(job["id"])
    assert model.calls[2]["messages"][-1]["content"] == "urgent"
    assert model.most_waiting == 2 and all(call["max_tokens"] < 900 for call in model.calls)


def test_a_server_with_several_models_needs_one_named(ghost, model):
    model.pages["/v1/models"] = plain({"data": [{"id": "alpha"}, {"id": "beta"}]})
    assert "alpha, beta" in error_of(ghost.serve(node(model)).chat(), 502)["message"]
    assert not model.calls


def test_an_output_limit_that_overflows_the_window_is_lowered(ghost, model):
    overflow = refuse(400, "This model's maximum context length is 4096 tokens.")
    model.script = lambda body: overflow if body["max_tokens"] > 4090 else say("Hi")
    assert ghost.serve(node(model)).answer() == "Hi"
    assert ghost.status()["nodes"][0]["context_tokens"] == 4096


def test_ollama_gets_one_call_at_a_time_and_its_silent_truncation_is_noticed(ghost, model):
    def load(_):
        loaded = {"name": "qwen:latest", "context_length": 4096}
        model.pages["/api/ps"] = plain({"models": [loaded]})
        return say("Hi", usage=(400, 5))

    model.pages["/api/ps"], model.script = plain({"models": []}), load
    ghost.serve(node(model, model="qwen")).answer()
    assert "OLLAMA_CONTEXT_LENGTH" not in ghost.log
    ghost.answer("word " * 2000)
    [status] = ghost.status()["nodes"]
    assert (status["max_concurrent"], status["context_tokens"]) == (1, 4096)
    for text in [status["warning"], ghost.log, ghost.run("doctor").stdout]:
        assert "OLLAMA_CONTEXT_LENGTH" in text


@pytest.mark.slow
def test_a_job_waits_for_a_server_that_is_still_loading(ghost, model):
    model.script = in_turn(*[refuse(503, "Loading model")] * 4, vote(1))
    run = ghost.serve(node(model)).job(samples=1, wait=True)
    assert (run["answer"], run["failed_workers"]) == ("1", 0)


def test_a_long_retry_after_is_honoured_by_failing_at_once(ghost, model):
    model.script = refuse(429, "slow", Retry_After="600")
    ghost.serve(node(model))
    assert "no calls in the next" in error_of(ghost.chat(), 429)["message"]
    assert ghost.job(wait=True)["status"] == "failed" and len(model.calls) == 1


def test_one_clients_bad_value_teaches_nothing_about_the_node(ghost, model):
    ghost.serve(node(model))
    for message in ["max_tokens must be at least 16", "Invalid 'tools': array too long"]:
        model.script = in_turn(refuse(400, message), say("Hi"))
        error_of(ghost.chat(max_tokens=1.0), 400)
        ghost.answer()
        assert {"max_tokens", "tools"} <= set(model.calls[-1])


def test_a_proxys_400_page_fails_over_and_a_swapped_model_is_found(ghost, models):
    proxied, healthy = models(Response([b"<html>Bad Request</html>"], 400, {})), models()
    assert ghost.serve(node(proxied), node(healthy, name="s")).answer() == "Hi"
    healthy.pages["/v1/models"] = plain({"data": [{"id": "new"}]})
    healthy.script = lambda body: say("New") if body["model"] == "new" else refuse(404, "no model")
    error_of(ghost.chat(node="s"), 502)
    assert ghost.answer(node="s") == "New"


def test_pings_an_empty_delta_and_an_early_usage_do_not_spoil_a_reply(ghost, model):
    early = event({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 0}})
    whole = plain(
        {"choices": [{"delta": {}, "message": {"content": "Hi"}, "finish_reason": "stop"}]}
    )
    ghost.serve(node(model))
    for model.script in [
        Response([early, b"event: ping\ndata: ping\n\n", delta("stop", content="Hi")]),
        whole,
    ]:
        reply = ghost.chat().json()
        assert (
            reply["choices"][0]["message"]["content"] == "Hi"
            and reply["usage"]["completion_tokens"]
        )
