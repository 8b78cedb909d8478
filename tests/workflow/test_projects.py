"""Projects, which are persistent task trees, over REST, in chat and through the agent's tools."""

import random

import pytest
from autonomy import (
    complete,
    created,
    goal_of,
    is_verifier,
    opening,
    sandbox,
    steps,
    verified,
    write,
)
from harness import as_key, asked, error_of, joined, key, node, results, sse, until
from scripted import HANG, Response, by_turn, calling, refuse, say

COMPLETING_SCRIPT = verified(lambda call: complete(f"did {goal_of(call)}"))


def task(name, *depends_on, **fields):
    return {"id": name, "title": name, "depends_on": depends_on} | fields


def project(ghost, *tasks, **fields):
    made = created(ghost, "/api/projects", **{"name": "Launch", "tasks": tasks} | fields)
    return f"/api/projects/{made['id']}"


def statuses(ghost, path):
    return {task["id"]: task["status"] for task in ghost.get(f"{path}/tasks")["data"]}


def advance(ghost, path, **fields):
    return ghost.post(f"{path}/advance", wait=True, **fields)


def patch(ghost, path, **fields):
    response = ghost.http.patch(path, json=fields)
    assert response.status_code == 200, response.text
    return response.json()


def test_a_project_is_made_changed_archived_and_deleted_with_its_files(ghost, model):
    path = project(ghost.serve(node(model)), task("a"), goal="Ship it", user="ann")
    folder = {"project": path.split("/")[-1]}
    ghost.put("plan.md", "secret plan", **folder)
    added = created(ghost, f"{path}/tasks", title="b", depends_on=["a"])
    assert error_of(ghost.http.delete(f"{path}/tasks/a"), 409)["code"] == "conflict"
    cycle = ghost.http.patch(f"{path}/tasks/a", json={"depends_on": [added["id"]]})
    assert "a -> t2 -> a" in error_of(cycle, 400)["message"]
    assert ghost.http.delete(f"{path}/tasks/t2").status_code == 200
    ghost.crash_and_restart()
    assert created(ghost, f"{path}/tasks", title="c", user="ann")["id"] == "t3", "never t2 again"
    patch(ghost, f"{path}/tasks/t3", status="skipped", user="ann")
    assert patch(ghost, path, notes="Blue", archived=True, user="ann")["counts"]["pending"] == 1
    assert "archived" in error_of(ghost.http.post(f"{path}/advance"), 409)["message"]
    twin = ghost.http.post("/api/projects", json={"name": " launch", "user": "ann"})
    assert error_of(twin, 409)["param"] == "name"

    ghost.crash_and_restart()
    assert [each["notes"] for each in ghost.get("/api/projects", archived="true")["data"]] == [
        "Blue"
    ]
    assert [event["type"] for event in ghost.get(f"{path}/events")["data"]] == [
        "created",
        "task_added",
        "task_added",
        "task_removed",
        "task_added",
        "task_changed",
        "task_skipped",
        "notes_changed",
        "archived",
    ]
    assert (ghost.files(**folder), ghost.files(user="ann")) == (["plan.md"], [])
    assert ghost.http.delete(path).status_code == 200 and error_of(ghost.http.get(path), 404)
    assert not list(ghost.home.rglob("plan.md"))


def test_projects_are_their_owners_alone_and_are_forgotten_with_them(ghost, model):
    ghost.serve(node(model), key("other"))
    path = project(ghost, task("a", description="zanzibar"), user="ann", active=True)
    created(ghost, "/api/schedules", every="1h", prompt="zanzibar", user="ann")
    [schedule] = [f"/api/schedules/{each['id']}" for each in ghost.get("/api/schedules")["data"]]
    routes = [("GET", path + end) for end in ["", "/tasks", "/tasks/a", "/events"]]
    routes += [
        ("POST", f"{path}/advance"),
        ("PATCH", path),
        ("DELETE", path),
        ("DELETE", f"{path}/tasks/a"),
    ]
    routes += [
        ("GET", schedule),
        ("PATCH", schedule),
        ("POST", f"{schedule}/run"),
        ("DELETE", schedule),
    ]
    routes += [("GET", f"/api/files?project={path.split('/')[-1]}")]
    for stranger in [as_key("other"), {"X-Ghost-User": "bob"}]:
        for method, route in routes:
            assert error_of(ghost.http.request(method, route, json={}, headers=stranger), 404)
        for kind in ["projects", "schedules"]:
            assert ghost.get(f"/api/{kind}", headers=stranger)["data"] == []
    assert ghost.http.delete("/api/memory", params={"user": "ann"}).status_code == 200
    assert ghost.get("/api/projects")["data"] == ghost.get("/api/schedules")["data"] == []
    assert not any(b"zanzibar" in file.read_bytes() for file in ghost.home.glob("ghostswarm.db*"))


def test_advancing_takes_one_task_or_goes_on_until_a_person_is_needed(ghost, model):
    def script(call):
        name = goal_of(call)
        return by_turn(calling(write(f"{name}.txt")), complete(f"did {name}"))(call)

    model.script = verified(script)
    tasks = (
        task("a"),
        task("b", priority=1),
        task("sign", "a", wait=True),
        task("send", "sign", "b"),
    )
    path = project(ghost.serve(node(model)), *tasks, notes="Keep it blue")
    run = advance(ghost, path)
    assert (run["kind"], run["stop_reason"], run["completed_tasks"]) == ("project", "step", ["b"])
    assert "Keep it blue" in opening(model.calls[0])
    run = advance(ghost, path, all=True)
    assert (run["stop_reason"], run["completed_tasks"]) == ("blocked", ["a"])
    assert "sign [waiting]" in run["summary"]
    patch(ghost, f"{path}/tasks/sign", status="done", result="signed by Ann")
    assert advance(ghost, path, all=True)["stop_reason"] == "done"
    assert "signed by Ann" in opening(steps(model)[-1]) and "did b" in opening(steps(model)[-1])
    assert ghost.files(project=run["project_id"]) == ["a.txt", "b.txt", "send.txt"]


@pytest.mark.slow
def test_a_thousand_tasks_finish_in_a_valid_order_and_a_kill_repeats_none(ghost, model):
    rng = random.Random(1)
    needs = {
        f"n{at}": [f"n{each}" for each in rng.sample(range(at), min(at, 3))] for at in range(1000)
    }
    tasks = [task(name, *others, priority=rng.randrange(5)) for name, others in needs.items()]
    rng.shuffle(tasks)
    model.script = COMPLETING_SCRIPT
    path = project(ghost.serve(node(model)), *tasks)
    run = created(ghost, f"{path}/advance", all=True, parallel=8, memory=False)
    assert error_of(ghost.http.post(f"{path}/advance"), 409)
    until(lambda: len(model.calls) > 1000, seconds=300)
    ghost.crash_and_restart()
    until(lambda: ghost.get(f"/api/runs/{run['id']}")["ended_at"], seconds=300)
    run = ghost.ended(run["id"])
    assert (run["stop_reason"], len(run["completed_tasks"])) == ("done", 1000)
    assert 2000 <= len(model.calls) <= 2008, "only calls in flight are made again"

    done, cursor = set(), "0"
    while cursor:
        page = ghost.get(f"{path}/events", cursor=cursor, limit=1000)
        for event in page["data"]:
            if event["type"] == "task_running":
                assert done >= set(needs[event["task"]]) and event["task"] not in done
            done |= {event["task"]} if event["type"] == "task_done" else set()
        cursor = page["next"]
    assert done == set(needs)


def test_a_spent_budget_a_dead_node_or_a_cancel_fails_no_task(ghost, model):
    path = project(ghost.serve(node(model)), *map(task, "abcdef"))
    pending = dict.fromkeys("abcdef", "pending")
    run = advance(ghost, path, all=True, budget={"tokens": 100})
    assert (run["status"], run["stop_reason"], statuses(ghost, path)) == (
        "failed",
        "budget",
        pending,
    )

    model.script = Response([HANG])
    run = created(ghost, f"{path}/advance", all=True, parallel=2)
    until(lambda: len(model.calls) == 2)
    assert error_of(ghost.http.delete(f"{path}/tasks/a"), 409)
    ghost.post(f"/api/runs/{run['id']}/cancel")
    assert (ghost.get(path)["counts"]["pending"], statuses(ghost, path)) == (6, pending)

    model.script = refuse(401, "bad key")
    run = advance(ghost, path, all=True, parallel=1)
    assert (run["error"]["code"], statuses(ghost, path)) == ("upstream_error", pending)
    assert len(model.calls) == 3


def test_a_failed_task_blocks_only_what_depends_on_it_until_it_is_tried_again(ghost, model):
    def script(call):
        gives_up = goal_of(call) == "a" and "use the mirror" not in opening(call)
        return calling(("abort_attempt", {"reason": "site is down"})) if gives_up else complete()

    model.script = verified(script)
    path = project(ghost.serve(node(model)), task("a"), task("b", "a"), task("c"))
    assert "site is down" in advance(ghost, path, all=True)["summary"]
    assert statuses(ghost, path) == {"a": "failed", "b": "pending", "c": "done"}
    patch(ghost, f"{path}/tasks/a", status="pending", result="use the mirror")
    assert advance(ghost, path, all=True)["completed_tasks"] == ["a", "b"]


def test_project_commands_work_in_any_chat_with_no_model_call(ghost, model):
    ghost.serve(node(model))
    for command, reply in [
        ("/project", "`/project list`"),
        ("/project status", "no project is active"),
        ("/project new Garden: grow tomatoes", "Made the project Garden"),
        ("/project task add Buy seeds", "Added task t1"),
        ("/project task go to the market", "Added task t2: go to the market"),
        ("/project task done t2 bought", "now done"),
        ("/project task skip t9", "no such task"),
        ("/project task Done t9 bought", "no such task"),
        ("/project task add Oops", "Added task t3"),
        ("/project task remove t3", "Removed task t3"),
        ("/project stop", "Nothing is advancing"),
        ("/project task", "t1 [pending] Buy seeds"),
        ("/project new Shed", "now active"),
        ("/project list", "Garden: 1 of 2 tasks done"),
        ("/project advance", "No task is ready"),
        ("/project switch garden", "grow tomatoes"),
        ("/project exit", "Left the project Garden"),
        ("/project resume", "Project: Garden"),
        ("/project events", "task done: t2"),
        ("/project frobnicate", "no such command"),
    ]:
        assert reply in ghost.answer(command, user="ann"), command
    streamed = ghost.chat(" /project status", model="ghost-swarm", stream=True, user="ann")
    assert "1 of 2" in joined(sse(streamed.text))
    assert "no projects" in ghost.answer("/project list", user="bob")
    assert not model.calls and ghost.recalled("Garden", user="ann") == []

    model.script = COMPLETING_SCRIPT
    assert "Buy seeds" in ghost.answer("/project advance all", user="ann")
    until(lambda: "2 of 2" in ghost.answer("/project status", user="ann"))
    assert [is_verifier(call) for call in model.calls] == [False, True]


def test_the_agent_manages_a_project_which_is_then_in_its_context_and_its_workspace(ghost, model):
    tasks = [{"id": "buy", "title": "Buy seeds"}, {"id": "pay", "title": "Pay", "wait": True}]
    model.script = by_turn(
        calling(("manage_projects", {"action": "create", "name": "Garden", "goal": "Tomatoes"})),
        calling(
            ("manage_tasks", {"action": "add", "tasks": tasks}),
            ("manage_tasks", {"action": "update", "id": "buy", "status": "done"}),
            ("manage_tasks", {"action": "update", "id": "pay", "status": "pending"}),
        ),
        say("Planned."),
    )
    ghost.serve(node(model)).answer("Plan my garden", user="ann")
    assert "waits for a person" in results(model.calls[-1])[-1]

    ghost.crash_and_restart()
    model.script = by_turn(calling(write("beds.md")), say("Drawn."))
    [made] = ghost.chat("Draw the beds", user="ann").json()["ghost"]["artifacts"]
    assert "Tomatoes" in asked(model.calls[-1]) and "pay [waiting]" in asked(model.calls[-1])
    assert model.calls[-1]["messages"][0] == model.calls[0]["messages"][0]
    assert "?project=" in made["url"] and ghost.http.get(made["url"]).text == "x"
    assert not any("Tomatoes" in text for text in ghost.recalled("beds", user="ann"))
    ghost.answer("Draw the beds", user="bob")
    assert "Tomatoes" not in asked(model.calls[-1])


def test_the_agent_cannot_bypass_a_wait_or_a_check(ghost, personal, model, docker):
    def edit(name, action="update", **fields):
        return ("manage_tasks", {"action": action, "id": name} | fields)

    ghost.serve(node(model), sandbox())
    tasks = task("sign", wait=True), task("pack", "sign"), task("send", "pack"), task("free")
    path = project(ghost, *tasks, task("fix", check={"command": "false"}), active=True)
    calls = [
        edit("send", depends_on=[]),
        edit("pack", status="skipped"),
        edit("fix", status="done"),
        edit("fix", "remove"),
        ("manage_tasks", {"action": "add", "tasks": [{"title": "part", "parent": "fix"}]}),
        edit("send", depends_on=["pack", "free"]),
    ]
    model.script = by_turn(calling(*calls), say("Tried"))
    ghost.answer()
    said = ["`sign` waits"] * 2 + ["`fix` has a check"] * 2 + ["both parts and a `check`", "Done."]
    assert all(words in text for words, text in zip(said, results(model.calls[-1]), strict=True))
    assert patch(ghost, f"{path}/tasks/fix", check={"command": ""})["check"] is None


def test_the_first_alternative_that_succeeds_stops_the_others(ghost, model):
    def script(call):
        if goal_of(call) == "slow":
            return Response([HANG])
        until(lambda: len(steps(model)) == 2)
        return complete()

    model.script = verified(script)
    ways = task("slow", parent="get", fallback="no need"), task("fast", parent="get")
    path = project(ghost.serve(node(model)), task("get", needs="any"), *ways)
    assert advance(ghost, path, all=True)["stop_reason"] == "done"
    assert statuses(ghost, path) == {"get": "done", "slow": "skipped", "fast": "done"}
