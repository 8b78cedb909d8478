"""Semantic recall with the built-in embedder or an embedding node, and its keyword fallback."""

import pytest
from harness import as_key, asked, key, node, table, until
from scripted import HANG, Response, by_topic, plain, refuse

TOPICS = "cat pet", "sail boat", "tax money"


def pool(model, name="first", **fields):
    return node(model, pool="embedding", model=name, **fields)


LONG_RECALL_TIME = table("[memory]", recall_time="30s")


@pytest.mark.models
def test_the_builtin_embedder_finds_by_meaning_and_leaves_out_the_unrelated(ghost, personal, model):
    ghost.serve(node(model), LONG_RECALL_TIME)
    ghost.http.timeout = 600
    told = ghost.tell("I can't eat peanuts or shellfish", "My daughter plays the violin")
    assert "warning" not in told
    assert ghost.recalled("food allergies") == ["I can't eat peanuts or shellfish"]
    assert ghost.recalled("food allergies", without=["vectors"]) == []
    ghost.crash_and_restart()
    ghost.answer("Which musical instrument is my child learning?")
    assert "violin" in asked(model.calls[-1]) and "peanuts" not in asked(model.calls[-1])
    question = "Which SQL join plays badly with null values in an index?"
    ghost.answer(question)
    assert asked(model.calls[-1]) == question


def test_without_its_embedder_memory_searches_by_keywords_and_says_so(ghost, models, tmp_path):
    hub = models()
    ghost.env |= {"HF_ENDPOINT": hub.url, "XDG_CACHE_HOME": str(tmp_path), "HF_HOME": str(tmp_path)}
    ghost.serve(node(models()), LONG_RECALL_TIME)
    assert "awaits embedding" in ghost.tell("My cat is called Biscuit")["warning"]
    assert ghost.recalled("cat") == ["My cat is called Biscuit"]
    memory = ghost.status()["memory"]
    assert "MiniLM" in memory["embedder_error"] and memory["awaiting_embedding"] == 1


def test_an_embedding_node_is_paid_for_by_the_owners_key(ghost, model, models):
    embedder = models(by_topic(*TOPICS))
    ghost.serve(
        node(model), pool(embedder), key("team"), key("poor", daily_tokens=5), LONG_RECALL_TIME
    )
    team = as_key("team")
    ghost.tell("My cat sleeps", "We sail on Sundays", headers=team)
    assert ghost.recalled("any pet?", headers=team) == ["My cat sleeps"]
    assert ghost.get("/api/usage", team, model="first")["total"]["total_tokens"] == 9

    calls = len(embedder.calls)
    assert "warning" in ghost.tell("My cat sleeps", headers=as_key("poor"))
    assert len(embedder.calls) == calls and ghost.status()["memory"]["embedder_error"] is None


@pytest.mark.slow
def test_a_new_embedder_embeds_everything_again_and_vectors_never_mix(ghost, model, models):
    first, second = models(by_topic(*TOPICS)), models()
    ghost.serve(node(model), pool(first), LONG_RECALL_TIME)
    ghost.tell("My cat sleeps", "We sail on Sundays")
    assert ghost.recalled("pet") == ["My cat sleeps"]

    # The new embedder gives pets the vector that the old one gave to sailing.
    swapped = by_topic(TOPICS[1], TOPICS[0], TOPICS[2])
    second.script = lambda body: swapped(body) if body["input"] == ["pet"] else refuse(503, "busy")
    ghost.reconfigure(node(model), pool(second, "second"), LONG_RECALL_TIME)
    until(lambda: ghost.status()["memory"]["awaiting_embedding"] == 2)
    assert ghost.recalled("pet") == []
    second.script = swapped
    until(lambda: ghost.recalled("pet") == ["My cat sleeps"])

    second.script = by_topic("longer", "vectors", *TOPICS)
    until(lambda: ghost.recalled("boat") == ["We sail on Sundays"])


@pytest.mark.slow
def test_a_silent_or_broken_embedder_degrades_recall_and_never_the_chat(
    ghost, personal, model, models
):
    embedder = models(by_topic(*TOPICS))
    ghost.serve(node(model), pool(embedder), table("[memory]", recall_time="1s"))
    ghost.tell("My cat is called Biscuit")
    for embedder.script in (Response([HANG]), plain({"data": []})):
        reply = ghost.chat("What is my cat called?", ghost={"tools": []})
        assert "Biscuit" in asked(model.calls[-1])
        events = ghost.events(reply.headers["x-ghost-run"])
        assert any("vectors" in event.get("message", "") for event in events)
    found = ghost.post("/api/memory/search", query="Biscuit")
    assert found["data"] and [tier["tier"] for tier in found["degraded"]] == ["vectors"]


def test_one_text_that_a_node_refuses_holds_up_no_other(ghost, model, models):
    script = by_topic(*TOPICS)
    embedder = models(lambda body: refuse(400, "no") if "bad" in body["input"] else script(body))
    ghost.serve(node(model), pool(embedder), LONG_RECALL_TIME)
    messages = [{"role": "user", "content": text} for text in ["bad", *["tax"] * 19, "My cat"]]
    ghost.post("/api/memory/episodes", messages=messages)
    until(lambda: ghost.status()["memory"]["awaiting_embedding"] == 1)
    assert ghost.recalled("pet")[0] == "My cat"
