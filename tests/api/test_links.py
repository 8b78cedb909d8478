"""The links by which a file that the agent made reaches the person."""

import re

import httpx
from harness import joined, node, results, sse, table, until, user
from scripted import by_turn, calling, say

CHART = "<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>"
FILES = {"out/my chart.svg": CHART, "page.html": "<script>alert(1)</script>"}
WRITE = calling(*(("write_file", {"path": path, "content": text}) for path, text in FILES.items()))
PIECES = ["Here: ![chart]", "(out/my%20ch", "art.svg), not [that](secret.txt)."]


def links_in(text):
    return re.findall(r"\]\((http[^)]+)\)", text)


def open_link(url):
    return httpx.get(url, trust_env=False, verify=False)


def test_a_reply_links_its_files_in_every_api(ghost, model):
    model.script = by_turn(WRITE, say(*PIECES))
    ghost.serve(node(model)).put("secret.txt", "x")
    body = {"model": "ghost", "messages": user("Draw"), "max_tokens": 100, "stream": True}
    anthropic = sse(ghost.http.post("/v1/messages", json=body).text)
    for text in [
        ghost.answer(links=True),
        ghost.answer(links=True, store=False),
        ghost.answer(
            links=True, model="ghost-swarm:vote", ghost={"tools": ["write_file"], "samples": 1}
        ),
        joined(sse(ghost.chat(stream=True).text)),
        ghost.openai.responses.create(model="ghost", input="Draw").output_text,
        "".join(each.get("delta", {}).get("text", "") for each in anthropic),
    ]:
        chart, page = links_in(text)
        assert text == f"Here: ![chart]({chart}), not [that](secret.txt).\n\n[page.html]({page})"
        chart, page = open_link(chart), open_link(page)
        assert [chart.text, page.text] == list(FILES.values())
    assert chart.headers["content-type"] == "image/svg+xml"
    assert page.headers["content-type"] == "application/octet-stream"
    for response in (chart, page):
        assert response.headers["content-disposition"].startswith("attachment")
        assert "sandbox" in response.headers["content-security-policy"]
    assert "Markdown link" in model.calls[0]["messages"][0]["content"]
    assert ghost.answer(links=False) == "".join(PIECES)

    model.script = by_turn(WRITE, say('{"done": true}'))
    reply = ghost.chat(
        response_format={"type": "json_object"}, ghost={"tools": ["write_file"]}
    ).json()
    assert reply["choices"][0]["message"]["content"] == '{"done": true}'
    assert open_link(reply["ghost"]["artifacts"][0]["link"]).text == CHART


def test_the_next_turn_sees_paths_keeps_its_files_and_can_link_them_again(ghost, model):
    read = calling(("read_file", {"path": "page.html"}))
    model.script = by_turn(WRITE, say(*PIECES))
    first = ghost.serve(node(model)).answer("Draw", links=True)
    model.script = by_turn(None, read, say("[Again](page.html)"))
    history = [*user("Draw"), {"role": "assistant", "content": first}, *user("Again")]
    [link] = links_in(ghost.answer(links=True, messages=history))
    assert "/links/" not in str(model.calls[-1]) and "alert(1)" in results(model.calls[-1])[0]
    assert open_link(link).text == FILES["page.html"]
    assert links_in(ghost.answer(links=True, messages=history, user="bob")) == []


def test_a_link_survives_a_restart_and_ends_with_a_deletion_or_in_time(ghost, model):
    model.script = by_turn(WRITE, say("Done."))
    public = "https://ghost.example/base"
    ghost.serve(node(model), table("[server]", public_url=f"{public}/"))

    def ask(who):
        reply = ghost.chat(user=who).json()
        links = links_in(reply["choices"][0]["message"]["content"])
        assert len(links) == 2 and all(link.startswith(f"{public}/links/") for link in links)
        return reply["ghost"]["run_id"], [link.removeprefix(public) for link in links]

    def statuses(links):
        return [open_link(ghost.url + link).status_code for link in links]

    (run, of_ann), (_, of_bob), (_, of_cy) = ask("ann"), ask("bob"), ask("cy")
    ghost.crash_and_restart()
    assert statuses(of_ann + of_bob + of_cy) == [200] * 6
    _, _, token, name = of_ann[1].split("/")
    forged = ("B" if token[0] == "A" else "A") + token[1:]
    assert statuses([f"/links/{forged}/{name}", f"/links/{token}/other.txt"]) == [404, 404]

    ghost.http.delete(f"/api/runs/{run}")
    ghost.http.delete("/api/files/page.html", params={"user": "bob"})
    ghost.put("out/my chart.svg", "Something private", user="bob")
    ghost.http.delete("/api/memory", params={"user": "cy"})
    assert statuses(of_ann + of_bob + of_cy) == [404] * 6

    ghost.reconfigure(node(model), table("[server]", public_url=public, link_lifetime="10ms"))
    _, [link, _] = ask("ann")
    until(lambda: "expired" in open_link(ghost.url + link).text)
