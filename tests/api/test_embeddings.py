"""The route /v1/embeddings."""

import math

import pytest
from harness import as_key, error_of, key, node, table
from scripted import by_topic, refuse, say


def embed(ghost, headers=None, **body):
    return ghost.http.post("/v1/embeddings", json=body, headers=headers)


def test_a_node_embeds_as_clients_ask(ghost, models):
    broken, embedder = models(refuse(500, "broken")), models(by_topic("cat", "dog", "hello"))
    options = {"pool": "embedding", "model": "acme/embed"}
    ghost.serve(
        node(models(say("Hi"))),
        node(broken, **options),
        node(embedder, name="vectors", **options),
        table("[memory]", embedder="pool"),
        key("small", daily_tokens=40),
    )
    # The SDK asks for base64 unless it is told otherwise.
    reply = ghost.openai.embeddings.create(model="ghost", input=["A cat", "A dog"])
    assert [(row.index, row.embedding) for row in reply.data] == [(0, [1, 0, 0]), (1, [0, 1, 0])]
    assert (reply.model, reply.usage.prompt_tokens) == ("acme/embed", 6)
    assert ghost.get(f"/api/runs/{reply.ghost['run_id']}")["usage"]["total_tokens"] == 6

    # LangChain sends the tokens of each text.
    for name, tokens in [("vectors", [15339, 1917]), ("acme/embed", [[15339, 1917]])]:
        assert embed(ghost, model=name, input=tokens).json()["data"][0]["embedding"] == [0, 0, 1]
        assert embedder.calls[-1]["input"] == ["hello world"]

    rows = embed(ghost, input=["cat"] * 2047 + ["dog"]).json()["data"]
    assert (len(rows), rows[-1]["index"], rows[-1]["embedding"]) == (2048, 2047, [0, 1, 0])
    short = embed(ghost, input="hello, cat and dog", dimensions=2).json()
    assert short["data"][0]["embedding"] == pytest.approx([math.sqrt(0.5)] * 2)
    assert "2 dimensions" in short["ghost"]["warnings"][0]
    [warning] = embed(ghost, input="cat", input_type="query").json()["ghost"]["warnings"]
    assert "`input_type`" in warning

    calls = len(embedder.calls)
    assert (
        error_of(embed(ghost, as_key("small"), input="cat " * 50), 429)["code"] == "budget_exceeded"
    )
    for bad in ([], "", ["a", ""], ["a"] * 2049, [[10**9]], ["a", 1], {"a": 1}):
        assert error_of(embed(ghost, input=bad), 400)["param"] == "input"
    assert "acme/embed" in error_of(embed(ghost, model="scripted", input="a"), 404)["message"]
    assert error_of(ghost.chat(model="acme/embed"), 404)["code"] == "model_not_found"
    assert len(embedder.calls) == calls
    assert error_of(embed(ghost, input="a", dimensions=4), 400)["param"] == "dimensions"


def test_without_an_embedder_the_error_names_the_setting(ghost, model):
    assert "memory.embedder" in error_of(embed(ghost.serve(node(model)), input="a"), 503)["message"]


@pytest.mark.models
def test_the_built_in_embedder_serves_clients(ghost, model):
    ghost.serve(node(model), table("[memory]", embedder="builtin"))
    texts = ["A kitten sleeps.", "The cat naps.", "Interest rates rose.", "word " * 1000]
    reply = ghost.openai.embeddings.create(model="ghost", input=texts)
    kitten, cat, rates, _ = (row.embedding for row in reply.data)
    assert math.dist(kitten, cat) < math.dist(kitten, rates)
    assert 256 < reply.usage.prompt_tokens < 300
    assert "first 256 tokens" in reply.ghost["warnings"][0]
