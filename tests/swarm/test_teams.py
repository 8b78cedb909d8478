"""Named agents, and teams of them."""

import json
import re
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    BINARY,
    ROOT,
    as_key,
    asked,
    error_of,
    key,
    node,
    offered,
    results,
    table,
    until,
)
from scripted import Gate, by_turn, calling, refuse, say, vote

TOOLS = {"security": ["read_file"], "performance": ["list_files"], "style": []}
TEAM = list(TOOLS)
READ = calling(("read_file", {"path": "a.py"}))


def agent(name, **fields):
    return table("[[agents]]", **{"name": name, "instructions": f"Mind {name}."} | fields)


def inline(name, **fields):
    return {"name": name, "instructions": f"Mind {name}."} | fields


def roles(call):
    """The agents whose instructions are anywhere in a request to the model."""
    return re.findall(r"Mind (\w+)\.", json.dumps(call))


@pytest.fixture
def team(ghost, models):
    """A model for each agent, and `main` for the rest."""
    team = {name: models(say(f"A {name} finding")) for name in TEAM}
    tables = [node(model, name=name, pool="coding") for name, model in team.items()]
    tables += [agent(name, node=name, tools=tools) for name, tools in TOOLS.items()]
    team["main"] = models(say("The review"))
    ghost.serve(node(team["main"]), *tables)
    return team


def test_each_of_three_reviewers_gets_only_its_own_instructions_node_and_tools(ghost, team):
    team["security"].script = by_turn(READ, say("A security finding"))
    team["style"].script = by_turn(READ, say("A style finding"))
    fields = {"system": "Be kind.", "merge_instructions": "Worst first.", "files": {"a.py": "x=1"}}
    job = ghost.job(task="Review a.py", agents=TEAM, wait=True, **fields)

    for name in TEAM:
        assert team[name].calls
        for call in team[name].calls:
            assert (roles(call), offered(call), asked(call)) == ([name], TOOLS[name], "Review a.py")
            assert "Be kind." in str(call) and "Worst first." not in str(call)
    assert "x=1" in results(team["security"].calls[1])[0]
    assert "there is no tool `read_file`" in results(team["style"].calls[1])[0]

    [merging] = team["main"].calls
    assert (roles(merging), offered(merging)) == ([], [])
    assert all(f"## {name}\n\nA {name} finding" in asked(merging) for name in TEAM)
    assert "Where agents disagree" in asked(merging) and asked(merging).endswith("Worst first.")
    assert (job["strategy"], job["stop_reason"], job["text"]) == ("merge", "merged", "The review")
    for name, worker in zip(TEAM, job["workers"], strict=True):
        assert (worker["agent"], worker["text"]) == (name, f"A {name} finding")
        assert ghost.get(f"/api/runs/{worker['run_id']}")["text"] == worker["text"]


@pytest.mark.parametrize("strategy", ["merge", "vote", "debate"])
def test_an_agent_that_fails_is_named_as_missing_and_the_rest_go_on(ghost, team, strategy):
    team["security"].script = team["style"].script = vote("yes")
    team["performance"].script = refuse(401, "no")
    job = ghost.job(agents=TEAM, strategy=strategy, wait=True)
    [missing] = job["missing"]
    assert missing["part"] == "performance" and "401" in missing["reason"]
    assert [worker["agent"] for worker in job["workers"]] == ["security", "style"]
    if strategy == "merge":
        assert job["text"].endswith("Missing from this answer:\n- performance")
    else:
        assert (job["answer"], job["stop_reason"], job["samples_used"]) == ("yes", "decided", 2)


def test_a_team_votes_once_each_or_in_whole_rounds(ghost, team):
    for name, answer in zip(TEAM, ["no", "yes", "yes"], strict=True):
        team[name].script = vote(answer)
    for samples, votes in [(None, [2, 1]), (8, [4, 2]), (40, [6, 3])]:
        job = ghost.job(agents=TEAM, strategy="vote", samples=samples, wait=True)
        assert (job["answer"], [vote["count"] for vote in job["votes"]]) == ("yes", votes)
    assert team["main"].calls == []


def test_debating_agents_keep_their_roles_and_read_each_other_by_name(ghost, team):
    team["security"].script = team["style"].script = vote("no")
    team["performance"].script = lambda body: vote("no" if "<other_reply" in asked(body) else "yes")
    job = ghost.job(agents=TEAM, strategy="debate", wait=True)
    assert (job["answer"], job["agreement"], job["samples_used"]) == ("no", 1, 6)
    assert '<other_reply agent="security">' in asked(team["performance"].calls[1])
    assert all(roles(call) == [name] for name in TEAM for call in team[name].calls)
    assert job["workers"][1]["text"].endswith("no")


def test_a_team_gives_a_structured_answer_by_vote_or_by_merging(ghost, team):
    schema = {"properties": {"ok": {"type": "boolean"}, "why": {}}, "required": ["ok"]}
    form = {"type": "json_schema", "json_schema": {"name": "review", "schema": schema}}
    for name in ["security", "performance", "main"]:
        team[name].script = say(json.dumps({"ok": False, "why": name}))
    job = ghost.job(agents=TEAM, response_format=form, vote_on=["ok"], wait=True)
    assert (job["strategy"], job["field_agreement"]) == ("vote", {"ok": 1, "why": 0.5})
    assert job["missing"] == [{"part": "style", "reason": "its reply is invalid: it holds no JSON"}]
    job = ghost.job(agents=TEAM, response_format=form, wait=True)
    assert (job["output"], len(job["workers"])) == ({"ok": False, "why": "main"}, 3)


def test_two_reviews_at_once_never_see_each_others_files(ghost, team):
    gate = Gate(READ)
    team["security"].script = lambda body: say(results(body)[0]) if results(body) else gate(body)
    ghost.put("a.py", "the owner's")
    with ThreadPoolExecutor() as pool:
        fields = {"agents": TEAM, "wait": True}
        jobs = [pool.submit(ghost.job, files={"a.py": text}, **fields) for text in ["one", "two"]]
        until(lambda: team["security"].waiting == 2)
        gate.release()
    read = [job.result()["workers"][0]["text"] for job in jobs]
    assert read == [f"<tool_output>\n{text}\n</tool_output>" for text in ["one", "two"]]


def test_a_killed_team_resumes_as_it_was_configured_and_pays_no_agent_twice(ghost, models):
    gate = Gate(say("Late"))
    model = models(lambda body: gate(body) if roles(body) == ["slow"] else say("Soon"))
    ghost.serve(node(model), agent("fast"), agent("slow"))
    job = ghost.job(agents=["fast", "slow"])
    until(lambda: len(model.calls) == 2)
    until(lambda: ghost.get(f"/api/runs/{job['id']}.w0000")["status"] == "done")
    model.script = say("After")
    ghost.configure(node(model), agent("slow", instructions="Mind changed."))
    ghost.crash_and_restart()
    gate.release()
    assert [worker["text"] for worker in ghost.ended(job["id"])["workers"]] == ["Soon", "After"]
    assert [roles(call) for call in model.calls[2:]] == [["slow"], []]


def test_a_budget_with_no_room_to_merge_still_gives_each_agents_text(ghost, model):
    model.script = say("Long " * 300, usage=(10, 400))
    ghost.serve(node(model, max_output_tokens=500))
    job = ghost.job(agents=[inline("a"), inline("b")], budget={"tokens": 2000}, wait=True)
    assert (job["status"], job["stop_reason"], job["usage"]["calls"]) == ("done", "budget", 2)
    assert re.findall("## (.)", job["text"]) == ["a", "b"]


def test_a_named_agent_is_a_chat_model_that_follows_the_saved_config(ghost, team):
    listed = [model.id for model in ghost.openai.models.list() if model.id.startswith("ghost:")]
    assert listed == [f"ghost:{n}" for n in TEAM]
    for name in TEAM:
        assert ghost.answer(model=f"ghost:{name}") == f"A {name} finding"
        assert (roles(team[name].calls[0]), offered(team[name].calls[0])) == ([name], TOOLS[name])
    ghost.answer(model="ghost:security", ghost={"tools": ["write_file"]})
    assert offered(team["security"].calls[-1]) == []
    reply = ghost.chat(model="ghost:style", ghost={"samples": 2}).json()
    assert reply["ghost"]["swarm"]["samples_used"] == 2
    assert roles(team["style"].calls[-1]) == ["style"]
    assert ghost.run("ask", "--agent", "style", "Hi").stdout == "A style finding\n"

    ghost.reconfigure(node(team["main"]), agent("legal"))
    assert "ghost:legal" in error_of(ghost.chat(model="ghost:style"), 404)["message"]
    ghost.answer(model="ghost:legal")
    assert (roles(team["main"].calls[-1]), offered(team["main"].calls[-1])) == (["legal"], [])


def test_the_agent_delegates_by_name_under_its_own_budget_and_tools(ghost, team):
    def delegating(**arguments):
        call = calling(("delegate_to_agent", arguments))
        team["main"].script = lambda body: say(results(body)[0]) if results(body) else call

    team["security"].script = by_turn(READ, say("A security finding"))
    delegating(agent="security", task="Check a.py")
    reply = ghost.chat(ghost={"files": {"a.py": "x=1"}}).json()
    assert "A security finding" in reply["choices"][0]["message"]["content"]
    assert "delegate_to_agent" in offered(team["main"].calls[0])
    assert reply["usage"]["total_tokens"] == 4 * 15
    first, second = team["security"].calls
    assert (roles(first), asked(first)) == (["security"], "Check a.py")
    assert "x=1" in results(second)[0]

    answer = ghost.answer(ghost={"tools": ["delegate_to_agent"]})
    assert "without these of its tools: read_file" in answer
    assert offered(team["security"].calls[-1]) == []

    delegating(agent="legal", task="Check")
    assert "the agents are: security, performance, style" in ghost.answer()
    delegating()
    assert "style: Mind style." in ghost.answer()


def test_an_agent_that_delegates_to_itself_stops_two_levels_down(ghost, model):
    again = calling(("delegate_to_agent", {"agent": "loop", "task": "Again"}))
    model.script = lambda body: again if offered(body) and not results(body) else say("Done")
    ghost.serve(node(model), agent("loop", tools=["delegate_to_agent"]))
    assert (ghost.answer(model="ghost:loop"), len(model.calls)) == ("Done", 5)


def test_an_inline_agent_gets_no_tool_that_its_key_could_not_use(ghost, model):
    rules = table("[tools]", disabled=["write_file"], approve=["read_file"])
    ghost.serve(node(model), rules, key("ci", memory=False))
    error = error_of(ghost.submit(agents=[inline("a", tools=["write_file"])]), 400)
    assert "agent `a`" in error["message"] and "tools.disabled" in error["message"]

    model.script = by_turn(calling(("recall", {"query": "secrets"})), say("Done"))
    ghost.job(as_key("ci"), agents=[inline("a", tools=["recall", "think"])], wait=True)
    assert offered(model.calls[0]) == ["think"] and "no tool `recall`" in results(model.calls[1])[0]

    model.script = by_turn(READ, say("Done"))
    job = ghost.job(agents=[inline("a", tools=["read_file"])], files={"a.py": "x=1"})
    [approval] = until(lambda: ghost.get("/api/approvals")["data"])
    ghost.post(f"/api/approvals/{approval['id']}", approve=False)
    assert ghost.ended(job["id"])["text"] == "Done" and "refused" in results(model.calls[-1])[0]


def test_a_bad_team_is_refused_with_its_cause(ghost, team):
    for fields, cause in [
        ({"agents": ["securty"]}, "the agents are: security, performance, style"),
        ({"agents": []}, "1 to 32"),
        ({"agents": [inline(f"a{n}") for n in range(33)]}, "1 to 32"),
        ({"agents": ["style", inline("style")]}, "two are named `style`"),
        ({"agents": [{"name": "a"}]}, "missing field `instructions`"),
        ({"agents": [inline("a", tool=[])]}, "nearest is `tools`"),
        ({"agents": [7]}, "an agent's name, or an object"),
        ({"agents": [inline("<a>")]}, "letters, digits"),
        ({"agents": [inline("a", instructions=" ")]}, "empty `instructions`"),
        ({"agents": [inline("a", node="gone")]}, "agent `a`: there is no node `gone`"),
        ({"agents": [inline("a", tools=["gone"])]}, "agent `a`: the tool `gone`"),
        ({"agents": TEAM, "strategy": "tree"}, "`merge`, `debate` or `vote`"),
        ({"agents": TEAM, "parts": ["a"]}, "neither `parts`"),
        ({"agents": TEAM, "strategy": "vote", "samples": 2}, "at least the number"),
        ({"agents": TEAM, "strategy": "vote", "merge_instructions": "x"}, "strategy `merge`"),
        ({"agents": ["style"], "files": {"a": ""}}, "only through tools"),
    ]:
        assert cause in error_of(ghost.submit(**fields), 400)["message"]
    assert not any(model.calls for model in team.values())


def test_the_review_example_runs_as_the_docs_give_it(ghost, model, tmp_path):
    repo = tmp_path / "repo"
    (repo / "config").mkdir(parents=True)
    config = (ROOT / "config/review.toml").read_text()
    (repo / "config/review.toml").write_text(config.replace("http://127.0.0.1:11434/v1", model.url))
    (repo / "config/review.json").symlink_to(ROOT / "config/review.json")
    agents = tomllib.loads(config)["agents"]
    nodes = {node["name"]: node["model"] for node in tomllib.loads(config)["nodes"]}
    model.pages["/v1/models"] = refuse(404, "no such page")

    def script(body):
        if offered(body) and not results(body):
            return READ
        return say("Request changes" if "<result>" in asked(body) else "".join(results(body)) + ".")

    model.script = script
    command = re.search(
        r"```sh\n(git diff.*?)```", (ROOT / "docs/guides/teams.md").read_text(), re.S
    )[1]
    change = """git init -qb main; echo 'x = 1' > a.py; git add a.py
        git -c user.name=a -c user.email=a@example.com commit -qm a; echo 'eval(x)' >> a.py
        printf '\\x89PNG\\0' > logo.png; git add logo.png\n"""
    function = f'ghostswarm() {{ "{BINARY}" "$@"; }}\n'
    options = {"cwd": repo, "env": ghost.env, "capture_output": True, "text": True, "timeout": 120}
    done = subprocess.run(["bash", "-ec", function + change + command], **options)
    assert done.stdout.startswith("Request changes"), done.stderr
    assert "logo.png" not in done.stderr

    for each in agents:
        calls = [
            call for call in model.calls if each["instructions"] in call["messages"][0]["content"]
        ]
        assert {call["model"] for call in calls} == {nodes[each["node"]]}
        assert "+eval(x)" in asked(calls[0])
    assert "x = 1\neval(x)" in asked(model.calls[-1])
