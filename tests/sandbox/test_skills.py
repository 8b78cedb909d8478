"""An owner's own tools: made by `create_skill`, or by a sleep from code that keeps working."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from autonomy import complete, run_goal, sandbox, verified
from harness import asked, error_of, node, offered, results, table, until
from scripted import HANG, Response, by_turn, calling, in_turn, say

MILES = {
    "name": "to_miles",
    "description": "Converts kilometres to miles.",
    "parameters": {"type": "object", "properties": {"km": {"type": "number"}}, "required": ["km"]},
    "code": "print(round(ARGS['km'] / 1.609344, 1))",
    "test": "assert run(km=10).strip() == '6.2'",
}
READER = {
    "name": "shout",
    "description": "Prints a file in capitals.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
    "code": "print(open(ARGS['path']).read().upper())",
    "test": "open('a', 'w').write('hi')\nassert run(path='a') == 'HI\\n'",
}


def create(ghost, script=MILES, user="ann", **changes):
    return ghost.tool("create_skill", user=user, **script | changes)


def tools(ghost, user="ann"):
    return {tool["name"]: tool for tool in ghost.get("/api/tools", user=user)["data"]}


def skills(ghost, user="ann"):
    return ghost.get("/api/memory/skills", user=user)["data"]


def tool_results(ghost, model, /, *calls, **fields):
    """Has the model make one of these calls in each turn, and returns their results."""
    model.script = by_turn(*map(calling, calls), say("Done"))
    ghost.answer(**{"user": "ann"} | fields)
    return results(model.calls[-1])


def workspace_files(ghost):
    return [path.name for path in ghost.home.glob("workspaces/**/*") if path.is_file()]


def test_a_tool_that_the_agent_makes_serves_its_owner_and_nobody_else(ghost, model, docker):
    ghost.serve(node(model), sandbox())
    convert = ("to_miles", {"km": 42.195})
    made, converted = tool_results(ghost, model, ("create_skill", MILES), convert)
    assert "Its test passed" in made and "26.2" in converted
    first = model.calls[0]
    assert offered(model.calls[-1]) == offered(first), "the list is stable for caches"

    found, converted = tool_results(ghost, model, ("find_tools", {"query": "miles"}), convert)
    opening = model.calls[-3]
    assert (opening["tools"], opening["messages"][0]) == (first["tools"], first["messages"][0])
    assert "to_miles" in found and "26.2" in converted
    assert "the tool to_miles" in ghost.recalled("kilometres", user="ann")[0]
    assert tools(ghost)["to_miles"]["parameters"] == MILES["parameters"]
    assert "26.2" in tool_results(ghost, model, convert, ghost={"tools": ["to_miles"]})[0]
    assert offered(model.calls[-1]) == ["to_miles"]
    model.script = verified(by_turn(calling(convert), complete()))
    assert run_goal(ghost, user="ann")["status"] == "done"
    assert [(skill["kind"], skill["successes"]) for skill in skills(ghost)] == [("tool", 4)]

    for fields in [{"user": "bob"}, {"ghost": {"memory": False}}]:
        found, refused = tool_results(
            ghost, model, ("find_tools", {"query": "miles"}), convert, **fields
        )
        assert "to_miles" not in found and "there is no tool `to_miles`" in refused
    assert "no tool" in tool_results(ghost, model, convert, ghost={"tools": ["read_file"]})[0]
    assert "to_miles" not in tools(ghost, "bob") and ghost.search("miles", user="eve") == []
    error_of(ghost.http.post("/api/tools/to_miles", json={"user": "bob"}), 404)
    error_of(ghost.chat(user="bob", ghost={"tools": ["to_miles"]}), 400)


def test_arguments_are_checked_and_reach_the_script_as_data(ghost, model, docker):
    ghost.serve(node(model), sandbox())
    echo = {"code": "print(ARGS['path'])", "test": "assert run(path='a') == 'a\\n'"}
    assert create(ghost, READER, **echo)["ok"]
    odd = "'''\"); print(1) # $(echo no) \\ é\n\0"
    assert ghost.tool("shout", user="ann", path=odd)["output"] == odd + "\n"

    refused = ghost.http.post("/api/tools/shout", json={"user": "ann", "arguments": {"path": 1}})
    assert 'at /path, 1 is not of type "string"' in error_of(refused, 400)["message"]
    assert "bad arguments" in tool_results(ghost, model, ("shout", {"path": []}))[0]
    assert skills(ghost)[0]["uses"] == 1


def test_create_skill_says_why_it_refuses_and_leaves_nothing_behind(ghost, model, docker):
    ghost.serve(node(model), sandbox())
    ghost.put("mine.txt", "hi", user="ann")
    leaves_a_file = "open('/workspace/left', 'w').close()\n"
    for changes, why in [
        ({"name": "search"}, "the server has a tool `search`"),
        ({"name": "calc__add"}, "MCP servers"),
        ({"name": "to miles"}, "only ASCII letters"),
        ({"parameters": {"type": "string"}}, '"type": "object"'),
        ({"parameters": {"type": "object", "required": 3}}, "schema that cannot be used"),
        ({"code": "#" * 100_001}, "`code` may have at most 100000 bytes"),
        ({"code": "print(ARGS['miles'])"}, "KeyError: 'miles'"),
        ({"test": leaves_a_file + "assert run(km=1) == '7'"}, "its test failed"),
        ({"test": "open('/workspace/mine.txt')\n" + MILES["test"]}, "FileNotFoundError"),
        ({"test": "assert True"}, "no call of `run`"),
        ({"test": leaves_a_file + "run(km=1)"}, "passes against an empty script"),
        ({"code": "print(1)", "test": "assert run(km='far')"}, "`parameters` refuses"),
    ]:
        refusal = create(ghost, **changes)
        assert not refusal["ok"] and why in refusal["output"], refusal
    assert skills(ghost) == [] and workspace_files(ghost) == ["mine.txt"]
    until(lambda: ghost.status()["sandbox"]["idle"] == 0)


def test_three_failures_in_a_row_retire_a_tool_until_it_is_accepted(ghost, model, docker):
    ghost.serve(node(model), sandbox())
    made = create(ghost, READER)
    ghost.put("mine.txt", "hi", user="ann")
    paths = ["a", "b", "mine.txt", "c", "d", "e", "mine.txt"]
    outputs = tool_results(ghost, model, *(("shout", {"path": path}) for path in paths))
    assert ["is retired" in output for output in outputs] == [False] * 5 + [True, False]
    assert "HI" in outputs[2] and "there is no tool `shout`" in outputs[-1]
    assert skills(ghost)[0]["status"] == "retired" and "shout" not in tools(ghost)

    ghost.post(f"/api/memory/skills/{made['id']}/accept")
    assert "retired" not in ghost.tool("shout", user="ann", path="f")
    assert ghost.tool("shout", user="ann", path="mine.txt")["output"] == "HI\n"


def test_review_and_the_rules_for_code_apply(ghost, model, docker):
    setup = node(model), sandbox(), table("[memory]", embedder="none", review_skills=True)
    ghost.serve(*setup, table("[tools]", approve=["execute_code"]))
    made = create(ghost)
    assert made["status"] == "candidate" and "to_miles" not in tools(ghost)
    ghost.post(f"/api/memory/skills/{made['id']}/accept")
    assert tools(ghost)["create_skill"]["needs_approval"]
    with ThreadPoolExecutor() as threads:
        outputs = threads.submit(tool_results, ghost, model, ("to_miles", {"km": 1}))
        [approval] = until(lambda: ghost.get("/api/approvals")["data"])
        ghost.post(f"/api/approvals/{approval['id']}", approve=False)
        assert "a person refused" in outputs.result()[0]

    ghost.reconfigure(*setup, table("[tools]", disabled=["execute_code"]))
    for name in ["to_miles", "create_skill"]:
        refused = ghost.http.post(f"/api/tools/{name}", json={"user": "ann"})
        assert "tools.disabled" in error_of(refused, 503)["message"]


def test_an_imported_tool_is_tested_before_its_first_call(ghost, model, docker):
    ghost.serve(node(model), sandbox())
    create(ghost)
    line = json.loads(ghost.export(user="ann"))

    def restore(user, **changes):
        body = json.dumps(line | changes)
        return ghost.http.post("/api/memory/import", params={"user": user}, content=body)

    restore("copy")
    assert ghost.tool("to_miles", user="copy", km=100)["output"] == "62.1\n"
    restore("edited", code="open('ran', 'w').close()")
    refusal = ghost.tool("to_miles", user="edited", km=100)
    assert refusal["retired"] and "its test failed" in refusal["output"]
    assert ghost.files(user="edited") == [] and "to_miles" not in tools(ghost, "edited")
    restore("clash", name="read_file")
    assert tools(ghost, "clash") == tools(ghost, "nobody")
    assert "`name`" in error_of(restore("bad", name="a b"), 400)["message"]


DRAFT = say(json.dumps(MILES))


def is_drafting(call):
    return "Turn it into a tool" in call["messages"][0]["content"]


def drafts(model):
    return [call for call in model.calls if is_drafting(call)]


def drafting(model, *replies):
    """Answers the sleep's requests for a draft with `replies`, and its other calls with "Hi"."""
    script = in_turn(*replies)
    model.script = lambda call: script(call) if is_drafting(call) else say("Hi")


def convert_by_hand(ghost, model, /, *distances, **fields):
    codes = [f"km = {km}  # xyzzy\nprint(round(km / 1.609344, 1))" for km in distances]
    runs = [("execute_code", {"language": "python", "code": code}) for code in codes]
    tool_results(ghost, model, *runs, **fields)


def sleep(ghost):
    """Runs a sleep for Ann, and returns its id and its changes that concern tools."""
    run = ghost.post("/api/circadian/sleep", user="ann", wait=True)
    assert run["status"] == "done", run
    changes = ghost.get(f"/api/circadian/sleeps/{run['id']}")["changes"]
    return run["id"], [each for each in changes if each["kind"] in ("graduated", "rejected")]


def test_a_repeated_procedure_becomes_a_tool_and_undo_removes_it(ghost, model, docker):
    ghost.serve(node(model), sandbox())
    convert_by_hand(ghost, model, 1, 2.5, "'fails'", 30, 400)
    convert_by_hand(ghost, model, 5, ghost={"memory": False})
    convert_by_hand(ghost, model, 5, user="bob")
    drafting(model, DRAFT)
    assert sleep(ghost)[1] == [] and drafts(model) == []

    convert_by_hand(ghost, model, 5000)
    drafting(model, DRAFT)
    sleep_id, [change] = sleep(ghost)
    [shown], [skill] = map(asked, drafts(model)), skills(ghost)
    assert "km = 400" in shown and "km = 5000" in shown and "3106.9" not in shown
    assert (change["kind"], change["memory"]) == ("graduated", skill["id"])
    assert skill["sources"] == change["sources"]
    assert [ghost.get(f"/api/runs/{run}")["kind"] for run in skill["sources"]] == ["chat"] * 2
    assert "26.2" in tool_results(ghost, model, ("to_miles", {"km": 42.195}))[0]

    create(ghost, READER)
    ghost.post(f"/api/circadian/sleeps/{sleep_id}/undo")
    assert [skill["name"] for skill in skills(ghost)] == ["shout"]
    convert_by_hand(ghost, model, *range(5))
    drafting(model, DRAFT)
    assert sleep(ghost)[1] == [] and len(drafts(model)) == 1


def test_a_runnable_skill_becomes_a_tool_at_the_second_draft_and_waits_for_review(
    ghost, model, docker
):
    ghost.serve(node(model), sandbox(), table("[memory]", embedder="none", review_skills=True))
    code = "print(float(INPUT) / 1.609344)"
    learned = ghost.tool("learn_skill", user="ann", name="to_miles", task="Converts", code=code)
    ghost.post(f"/api/memory/skills/{learned['id']}/accept")
    for km in "12345":
        ghost.tool("run_skill", user="ann", name="to_miles", input=km)
    drafting(model, say(json.dumps(MILES | {"code": "exit('no' + 'ise')"})), DRAFT)
    sleep_id, [change] = sleep(ghost)
    again = asked(drafts(model)[1])
    assert code in again and "its test failed" in again and "noise" not in again
    assert [skill["status"] for skill in skills(ghost)] == ["active", "candidate"]

    ghost.post(f"/api/memory/skills/{change['memory']}/accept")
    ghost.post(f"/api/circadian/sleeps/{sleep_id}/undo")
    assert ghost.tool("to_miles", user="ann", km=10)["output"] == "6.2\n"


@pytest.mark.parametrize(
    ("reply", "calls", "why"),
    [
        ("Gladly!", 2, "it holds no JSON"),
        (json.dumps(MILES | {"test": "run(km=1)"}), 2, "empty script"),
        ('{"skip": true}', 1, None),
    ],
)
def test_a_procedure_that_makes_no_tool_is_given_up(ghost, model, docker, reply, calls, why):
    ghost.serve(node(model), sandbox())
    convert_by_hand(ghost, model, *range(5))
    drafting(model, say(reply))
    assert [why in change["text"] for change in sleep(ghost)[1]] == ([True] if why else [])
    assert sleep(ghost)[1] == [] and len(drafts(model)) == calls and skills(ghost) == []


def test_a_sleep_runs_no_code_that_would_need_approval(ghost, model, docker):
    ghost.serve(node(model), sandbox(), table("[tools]", approve=["create_skill"]))
    convert_by_hand(ghost, model, *range(5))
    drafting(model, DRAFT)
    assert sleep(ghost)[1] == [] and drafts(model) == []
    ghost.reconfigure(node(model), sandbox())
    assert [change["kind"] for change in sleep(ghost)[1]] == ["graduated"]


def test_a_draft_is_paid_for_once_even_if_the_server_dies_during_its_test(ghost, model, docker):
    ghost.serve(node(model), sandbox())
    convert_by_hand(ghost, model, *range(5))
    slow = "open('left', 'w').close()\nimport time\ntime.sleep(1)\n" + MILES["test"]
    drafting(model, say(json.dumps(MILES | {"test": slow})))
    ghost.http.post("/api/circadian/sleep", json={"user": "ann"})
    until(lambda: ghost.status()["sandbox"]["busy"])
    ghost.crash_and_restart()
    sleep(ghost)
    assert ghost.tool("to_miles", user="ann", km=10)["ok"]
    assert len(drafts(model)) == 1 and len(skills(ghost)) == 1 and workspace_files(ghost) == []


def test_nothing_is_left_of_the_tools_and_procedures_of_a_forgotten_user(ghost, model, docker):
    ghost.serve(node(model), sandbox())
    assert create(ghost, code=MILES["code"] + "  # xyzzy")["ok"]
    convert_by_hand(ghost, model, *range(5))
    drafting(model, Response([HANG]))
    ghost.http.post("/api/circadian/sleep", json={"user": "ann"})
    until(lambda: drafts(model))
    assert ghost.http.delete("/api/memory?user=ann").status_code == 200
    files = [path for path in ghost.home.rglob("*") if path.is_file()]
    assert [path for path in files if b"xyzzy" in path.read_bytes()] == []
    assert "to_miles" not in tools(ghost)
