"""Trimming and summarising a history so that it fits the node's context window."""

import json
import re

from harness import error_of, node, results, user
from scripted import by_turn, calling, plain, say

WINDOW = 4000


def is_summary(body):
    return body["messages"][0]["content"].startswith("Summarise")


def with_window(script, characters_per_token=4):
    """Wraps a script so that it refuses a prompt that does not fit, as llama.cpp does."""

    def bounded(body):
        size = len(json.dumps([body["messages"], body.get("tools")])) // characters_per_token
        if size > WINDOW:
            fields = {"type": "exceed_context_size_error", "n_ctx": WINDOW, "n_prompt_tokens": size}
            bounded.refused += 1
            return plain({"error": {"message": "too long"} | fields}, 400)
        return say("They talked.") if is_summary(body) else script(body)

    bounded.refused = 0
    return bounded


def long_history(turns):
    history = user("Plan my trip to Oslo.")
    for turn in range(turns):
        history += [{"role": "assistant", "content": f"reply {turn} " + "words " * 60}]
        history += user(f"question {turn}?")
    return history


def test_old_outputs_are_trimmed_first_and_stay_readable(ghost, personal, model):
    reads = [calling(("read_file", {"path": f"{number}.txt"})) for number in range(3)]
    model.script = with_window(by_turn(*reads, say("Done")))
    ghost.serve(node(model, context_tokens=WINDOW))
    for number in range(3):
        ghost.put(f"{number}.txt", f"file{'abc'[number]} " * 900)
    assert ghost.answer() == "Done"
    oldest, _, newest = results(model.calls[-1])
    assert (len(model.calls), model.script.refused, newest.count("filec")) == (4, 0, 900)
    [path] = re.findall(r"\.outputs/\w+\.txt", oldest)
    assert ghost.tool("read_file", path=path)["output"].count("filea") == 900


def test_one_output_larger_than_the_window_keeps_its_head_and_tail(ghost, model):
    model.script = with_window(by_turn(calling(("read_file", {"path": "a"})), say("Done")))
    ghost.serve(node(model, context_tokens=WINDOW)).put("a", "START " + "word " * 6000 + "END")
    assert ghost.answer() == "Done" and model.script.refused == 0
    assert re.search(r"START.*bytes cut.*END", results(model.calls[-1])[0], re.S)


def test_old_turns_are_summarised_once_and_the_goal_and_latest_message_stay(ghost, model):
    model.script = with_window(lambda _: say("Hi"))
    ghost.serve(node(model, context_tokens=WINDOW))
    usage = ghost.chat(messages=long_history(100), user="ann").json()["usage"]
    summaries = [call for call in model.calls if is_summary(call)]
    assert usage["calls"] == len(summaries) + 1 and model.script.refused == 0
    _, head, *tail = model.calls[-1]["messages"]
    assert "Plan my trip" in head["content"] and "They talked." in head["content"]
    assert tail == long_history(100)[-len(tail) :]
    assert all(f"reply {turn} " in json.dumps(summaries) + json.dumps(tail) for turn in range(100))

    ghost.crash_and_restart()
    for turns in [101, 102]:
        assert ghost.chat(messages=long_history(turns), user="ann").json()["usage"]["calls"] == 1
        assert model.calls[-1]["messages"][1] == head
    assert ghost.chat(messages=long_history(100), user="bob").json()["usage"]["calls"] > 1


def test_the_window_is_learned_from_an_overflow_even_if_our_token_count_is_low(ghost, model):
    model.script = with_window(lambda _: say("Hi"), characters_per_token=2)
    assert ghost.serve(node(model)).answer(messages=long_history(60)) == "Hi"
    assert ghost.status()["nodes"][0]["context_tokens"] == WINDOW


def test_a_message_that_can_never_fit_is_refused_without_paying_for_a_summary(ghost, model):
    model.script = with_window(lambda _: say("Hi"))
    response = ghost.serve(node(model)).chat(messages=long_history(3) + user("word " * 9000))
    assert error_of(response, 400)["code"] == "context_length_exceeded"
    assert ghost.get("/api/usage")["total"]["calls"] == 0


def test_a_large_latest_message_or_call_still_fits(ghost, model):
    model.script = with_window(lambda _: say("Hi"))
    ghost.serve(node(model, context_tokens=WINDOW))
    latest = [{"role": "assistant", "content": "Go on."}, *user("word " * 2300)]
    assert ghost.answer(messages=long_history(30) + latest) == "Hi"
    write = calling(("write_file", {"path": "a", "content": "word " * 4000}))
    model.script = with_window(by_turn(write, say("Done")))
    assert ghost.answer() == "Done"


def test_a_swarms_workers_share_one_summary(ghost, model):
    model.script = with_window(lambda _: say("Hi"))
    ghost.serve(node(model, context_tokens=WINDOW)).answer(
        model="ghost-swarm", messages=long_history(100)
    )
    summaries = [json.dumps(call) for call in model.calls if is_summary(call)]
    assert len(set(summaries)) == len(summaries) > 0


def test_the_window_is_learned_from_an_overflow_that_gives_no_number(ghost, model):
    bounded = with_window(lambda _: say("Hi"))
    vague = plain({"error": {"message": "Too long.", "code": "context_length_exceeded"}}, 400)
    model.script = lambda body: reply if (reply := bounded(body)).status == 200 else vague
    assert ghost.serve(node(model)).answer(messages=long_history(500)) == "Hi"
    assert WINDOW / 2 < ghost.status()["nodes"][0]["context_tokens"] < WINDOW * 2
