"""Searching and reading the web, with a scripted SearXNG and site on loopback."""

import pytest
from harness import node, results, table
from scripted import Response, by_turn, calling, plain, say


def html(text, charset="utf-8"):
    page = f"<title>Fjords</title><script>tracker()</script><article><p>{text}</p></article>"
    return Response(
        [page.encode(charset)], headers={"Content-Type": f"text/html; charset={charset}"}
    )


@pytest.fixture
def site(models):
    site = models()
    hits = [
        {"title": name, "url": f"{site.url}/{name}", "content": f"about {name}"} for name in "ab"
    ]
    filler = "Nothing of note is said here. " * 2000
    site.pages["/v1/search"] = plain({"results": hits})
    site.pages["/v1/a"] = html(f"{filler}Sognefjord is 205 km long. {filler}")
    site.config = table("[search]", provider="searxng", url=site.url)
    site.config += table("[web]", allow_hosts=[f"127.0.0.1:{site.server_port}"])
    return site


def test_a_page_is_read_as_text_but_only_where_the_config_allows(ghost, model, site):
    site.pages["/v1/c"] = html("Tromsø", "windows-1252")
    site.pages["/v1/away"] = Response([], 302, {"Location": f"{model.url}/models"})
    refused = ghost.serve(node(model)).tool("fetch_page", url=f"{site.url}/c")
    assert not refused["ok"] and "web.allow_hosts" in refused["output"]

    ghost.reconfigure(node(model), site.config)
    text = ghost.tool("fetch_page", url=f"{site.url}/c")["output"]
    assert "Tromsø" in text and "tracker" not in text
    assert "web.allow_hosts" in ghost.tool("fetch_page", url=f"{site.url}/away")["output"]
    assert "Sognefjord" in ghost.tool("fetch_page", url=f"{site.url}/a", start=56_000)["output"]


def test_search_has_an_alias_and_research_answers_from_the_pages(ghost, model, site):
    agent = by_turn(
        calling(("search", {"query": "x"}), ("deep_research", {"question": "Sognefjord?"})),
        say("Done"),
    )
    model.script = lambda body: agent(body) if "tools" in body else say("Supported: 205 km [1].")
    response = ghost.serve(node(model), site.config).chat(stream=True)
    assert '"content":"Supported' not in response.text
    _, research, last = model.calls
    sources = research["messages"][1]["content"]
    assert "205 km long" in sources and "about b" in sources and len(sources) < 45_000
    assert "about a" in results(last)[0] and f"{site.url}/a" in results(last)[1]
    assert ghost.ended(response.headers["X-Ghost-Run"])["usage"]["calls"] == 3
    assert ghost.tool("fact_check", claim="It is 205 km long.")["verdict"] == "supported"
