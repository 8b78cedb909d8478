"""Owners cannot see or change each other's data, and forgetting an owner leaves none of theirs."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import as_key, asked, error_of, key, node, table, until, user
from scripted import Gate, by_topic, say

OWNERS = [("a", None), ("a", "ann"), ("a", "Ann"), ("a", "ann\0"), ("b", "ann"), ("b", None)]
SECRET = re.compile(r"zq(\d)zq")


class OwnerClient:
    """One owner, with a method for each memory route and tool.

    Everything that the owner stores contains their number. Each method returns the text that the
    owner gets to see.
    """

    def __init__(self, ghost, model, number, rng, ids):
        name, self.user = OWNERS[number]
        self.ghost, self.model, self.rng, self.ids = ghost, model, rng, ids
        self.headers, self.number, self.secret = as_key(name), number, f"garden zq{number}zq"

    def call(self, method, path, **options):
        params = {"user": self.user} if self.user else {}
        response = self.ghost.http.request(
            method, path, params=params, headers=self.headers, **options
        )
        assert response.status_code in (200, 404), response.text
        if response.status_code == 200:
            self.ids.update(dict.fromkeys(re.findall(r"mem_\d+_\d+", response.text), self.number))
        return response.text

    def tool(self, tool, **arguments):
        return self.call("POST", f"/api/tools/{tool}", json={"arguments": arguments})

    def foreign_id(self):
        """Returns the id of a memory that this owner must not reach.

        A request without a user may reach all users of its key, so their ids are left out.
        """
        name = OWNERS[self.number][0]
        foreign = [
            id_
            for id_, owner in self.ids.items()
            if owner != self.number and (self.user or OWNERS[owner][0] != name)
        ]
        return self.rng.choice(foreign or ["mem_99_1"])

    def chat(self):
        body = {"messages": user(f"My {self.secret} {self.rng.random()}")}
        return self.call("POST", "/v1/chat/completions", json=body) + json.dumps(
            self.model.calls[-1]
        )

    def episodes(self):
        messages = [user(self.secret)[0] | {"id": "same", "name": f"zq{self.number}zq"}]
        body = {"conversation": "same", "messages": messages, "wait": True}
        return self.call("POST", "/api/memory/episodes", json=body)

    def search(self):
        query = "my garden " + " ".join(f"zq{number}zq" for number in range(len(OWNERS)))
        found = self.call("POST", "/api/memory/search", json={"query": query, "limit": 100})
        return found + self.tool("recall", query=query) + self.tool("knowledge_base", query=query)

    def facts(self):
        thing = f"{self.secret} {self.rng.random()}"
        fact = {"subject": "user", "predicate": "tends", "object": thing}
        stated = self.call("POST", "/api/memory/facts", json=fact)
        return stated + self.tool("update_profile", predicate="tends", object=self.secret)

    def documents(self):
        self.call("PUT", "/api/files/same.txt", content=self.secret)
        added = self.tool("knowledge_base", action="add", path="same.txt")
        files = {"file": ("same.md", self.secret.encode())}
        return added + self.call("POST", "/api/memory/documents", files=files)

    def skills(self):
        return self.tool("learn_skill", task="garden", mistake="same", fix=self.secret)

    def notes(self):
        before = self.tool("scratchpad", action="get", key="garden")
        noted = self.tool("scratchpad", action="set", key="garden", value=self.secret)
        return before + noted + self.tool("remember", text=self.secret)

    def lists(self):
        routes = ("facts", "contradictions", "documents", "skills", "export")
        seen = "".join(self.call("GET", f"/api/memory/{route}") for route in routes)
        seen += self.tool("list_skills") + self.tool("scratchpad", action="list")
        return seen + self.tool("knowledge_base", action="list")

    def restore(self):
        return self.call(
            "POST", "/api/memory/import", content=self.call("GET", "/api/memory/export")
        )

    def use_foreign_ids(self):
        assert "not_found" in self.call("DELETE", f"/api/memory/{self.foreign_id()}")
        assert "not_found" in self.call("POST", f"/api/memory/skills/{self.foreign_id()}/accept")
        assert '"ok":false' in self.tool("forget", id=self.foreign_id())
        return ""

    def forget_owner(self):
        return self.call("DELETE", "/api/memory") if self.rng.random() < 0.3 else ""

    ACTS = (
        chat,
        episodes,
        search,
        facts,
        documents,
        skills,
        notes,
        lists,
        restore,
        use_foreign_ids,
        forget_owner,
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_no_route_or_tool_shows_or_changes_what_is_another_owners(ghost, model, models, seed):
    embedder = node(models(by_topic("garden", "zq")), pool="embedding")
    ghost.serve(node(model), embedder, key("a"), key("b"), table("[memory]", recall_time="30s"))
    rng, ids, saw_own = random.Random(seed), {}, set()
    clients = [OwnerClient(ghost, model, number, rng, ids) for number in range(len(OWNERS))]
    steps = [(client, act) for client in clients for act in OwnerClient.ACTS] * 2
    rng.shuffle(steps)
    for client, act in steps:
        bystander = rng.choice([other for other in clients if other is not client])
        before = bystander.call("GET", "/api/memory/export")
        seen = set(SECRET.findall(act(client)))
        assert seen <= {str(client.number)}, act.__name__
        assert bystander.call("GET", "/api/memory/export") == before, act.__name__
        saw_own |= {act.__name__} if seen else set()
    assert saw_own >= {"chat", "search", "facts", "lists"}


@pytest.mark.slow
def test_another_owners_import_changes_no_score(ghost, model):
    ghost.serve(node(model))
    ghost.tell("apple pie", "pear tart", "apple and pear and plum crumble", "plum jam", user="ann")
    before = ghost.search("apple pear jam", user="ann")
    flood = [user(f"apple jam number {number}")[0] for number in range(1500)]
    ghost.post("/api/memory/episodes", user="bob", messages=flood)
    assert len(before) == 4 and ghost.search("apple pear jam", user="ann") == before
    assert ghost.recalled("number 3 apple", user="bob")[0] == "apple jam number 3"


@pytest.mark.slow
def test_nothing_is_left_of_a_user_who_is_forgotten(ghost, model, models):
    embedder = node(models(by_topic("xyzzy", "plugh")), pool="embedding")
    ghost.serve(node(model), embedder, key("team", daily_tokens=10**9), table("[memory]"))
    team, rng = as_key("team"), random.Random(1)
    marks = {"xyzzy-user": "xyzzy", "stays": "plugh"}
    for turn in range(12):
        for name, mark in marks.items():
            who = {"user": name, "headers": team}
            texts = [f"{mark} {turn} {at} " + "a" * rng.randrange(300) for at in range(60)]
            ghost.post("/api/memory/episodes", messages=[user(text)[0] for text in texts], **who)
            ghost.answer(f"My {mark} {turn}", **who)
            ghost.fact(mark, "is", f"{mark} {turn}", **who)
    for name, mark in marks.items():
        ghost.upload(f"{mark}.txt", mark.encode(), team, user=name, wait="true")
        ghost.http.put(f"/api/files/{mark}", params={"user": name}, content=mark, headers=team)
        for tool, arguments in [
            ("scratchpad", {"action": "set", "key": mark, "value": mark}),
            ("learn_skill", {"task": mark, "mistake": mark, "fix": mark}),
        ]:
            ghost.post(f"/api/tools/{tool}", team, user=name, arguments=arguments)
    kept, spent = ghost.export(team, user="stays"), ghost.get("/api/usage", team)["total"]

    model.script = gate = Gate(say("xyzzy"))
    job = ghost.job(
        team, task="xyzzy", user="xyzzy-user", samples=1, tools=["read_file"], files={"a": "xyzzy"}
    )
    with ThreadPoolExecutor() as threads:
        chat = threads.submit(ghost.chat, "late xyzzy", team, user="xyzzy-user")
        until(lambda: model.waiting == 2)
        for bad_query in ("usr=xyzzy-user", "user="):
            error_of(ghost.http.delete(f"/api/memory?{bad_query}", headers=team), 400)
        assert ghost.http.delete("/api/memory?user=xyzzy-user", headers=team).status_code == 200
        assert error_of(chat.result(), 409)["code"] == "cancelled"
    gate.release()

    files = [path for path in ghost.home.rglob("*") if path.is_file()]
    assert [path for path in files if b"xyzzy" in bytes(path) + path.read_bytes()] == []
    assert any(b"plugh" in path.read_bytes() for path in files)
    assert ghost.http.get(f"/api/runs/{job['id']}", headers=team).status_code == 404
    assert ghost.search("xyzzy", user="xyzzy-user", headers=team) == []
    assert ghost.export(team, user="stays") == kept
    assert ghost.get("/api/usage", team)["total"]["total_tokens"] >= spent["total_tokens"]
    ghost.answer("My xyzzy?", user="xyzzy-user", headers=team)
    assert asked(model.calls[-1]) == "My xyzzy?"
