"""Goals: an agent works on its own until its result is verified or it has to stop."""

import json
import signal
import threading

import pytest
from autonomy import (
    CONFIRMED,
    complete,
    created,
    goal_of,
    is_verifier,
    last,
    opening,
    run_goal,
    sandbox,
    steps,
    verified,
    write,
)
from harness import error_of, node, offered, results, until
from scripted import HANG, Response, by_turn, calling, in_turn, refuse, say

TEST = "from app import add\nassert add(2, 3) == 5, 'add is wrong'\n"
WRONG, RIGHT = "def add(a, b): return a - b\n", "def add(a, b): return a + b\n"
MAKE_THEM_PASS = {
    "goals": ["Make these failing tests pass"],
    "files": {"app.py": WRONG, "test.py": TEST},
    "check": {"command": "python3 test.py", "files": {"test.py": TEST}},
}


def action(name, given, thoughts="Hm."):
    return json.dumps({"thoughts": thoughts, "action": name, "action_input": given})


def bash(code):
    return ("execute_code", {"language": "bash", "code": code})


def fixing_agent(call):
    """A script that claims completion too early, and then fixes the code.

    When a call's outcome is unknown, it reads the log instead of repeating the call.
    """
    made = [
        each["function"] for message in call["messages"] for each in message.get("tool_calls", [])
    ]
    if not made:
        return calling(("read_file", {"path": "app.py"}))
    if "outcome is unknown" in last(call):
        return calling(("read_file", {"path": "log.txt"}))
    if len(made) == 1:
        return complete("It looks fine.")
    if "add is wrong" in last(call):
        return calling(bash("sleep 1; echo mended >> log.txt; sed -i s/-/+/ app.py"))
    if "no file" in last(call):
        return calling(bash("echo mended >> log.txt; sed -i s/-/+/ app.py"))
    return complete("Mended add.")


def file_of(ghost, run, path):
    return ghost.http.get(f"/api/files/{path}", params={"run": run["id"]}).text


def test_a_premature_claim_of_completion_is_rejected_by_the_check(ghost, model, docker):
    model.script = fixing_agent
    run = ghost.serve(node(model), sandbox()).post("/api/goals", wait=True, **MAKE_THEM_PASS)
    assert (run["status"], run["stop_reason"], run["iterations"]) == ("done", "complete", 4)
    assert (run["result"], run["judged_by"], run["verdict"]) == (
        "Mended add.",
        "check",
        "confirmed",
    )
    assert run["completed_tasks"] == MAKE_THEM_PASS["goals"]
    assert "the check failed" in last(model.calls[2]) and len(model.calls) == 4
    assert {"app.py", "log.txt"} == {file["path"] for file in run["artifacts"]}
    assert file_of(ghost, run, "app.py") == RIGHT


KILLS = [("call", number) for number in range(4)] + [("tool", number) for number in range(4)]


@pytest.mark.parametrize("during, number", KILLS)
def test_a_goal_killed_at_any_step_ends_the_same_and_repeats_no_side_effect(
    ghost, model, docker, during, number
):
    reached = threading.Event()

    def script(call):
        if during == "call" and len(model.calls) == number + 1:
            reached.set()
            return Response([HANG])
        return fixing_agent(call)

    model.script = script
    slow = {"check": MAKE_THEM_PASS["check"] | {"command": "sleep 1; python3 test.py"}}
    run = created(ghost.serve(node(model), sandbox()), "/api/goals", **MAKE_THEM_PASS | slow)
    if during == "call":
        assert reached.wait(60)
    else:
        with ghost.http.stream("GET", f"/api/runs/{run['id']}/events") as events:
            called = (line for line in events.iter_lines() if line == "event: tool_called")
            [next(called) for _ in range(number + 1)]
    if (during, number) == ("tool", 2):
        until(lambda: ghost.status()["sandbox"]["busy"])
    ghost.crash_and_restart()
    run = ghost.ended(run["id"])
    assert (run["stop_reason"], run["result"]) == ("complete", "Mended add.")
    assert (file_of(ghost, run, "app.py"), file_of(ghost, run, "log.txt")) == (RIGHT, "mended\n")
    assert len(model.calls) <= run["iterations"] + 1, "only the call in flight is made again"
    if (during, number) == ("tool", 2):
        assert any("outcome is unknown" in last(call) for call in model.calls)


def test_an_agent_cannot_pass_by_rewriting_the_tests(ghost, model, docker):
    model.script = by_turn(calling(write("test.py", "")), complete())
    run = ghost.serve(node(model), sandbox()).post("/api/goals", wait=True, **MAKE_THEM_PASS)
    assert (run["status"], run["stop_reason"], run["verdict"]) == ("failed", "stuck", "refuted")
    assert "add is wrong" in run["summary"] and run["completed_tasks"] == []


def test_actions_come_in_three_forms_and_a_bad_reply_goes_back_with_the_reason(ghost, model):
    model.script = verified(
        by_turn(
            calling(write("a.txt", "native")),
            say('<tool_call>{"name": "read_file", "arguments": {"path": "a.txt"}}</tool_call>'),
            say('{"thoughts": "Oops", "action": "think", }'),
            say(f"```json\n{action('write_file', {'path': 'b.txt', 'content': 'form'})}\n```"),
            say(action("read_file", "b.txt")),
            say(action("complete", "Both are written.")),
        )
    )
    run = run_goal(ghost.serve(node(model)), output="reports/{date}.md", user="ann")
    assert "JSON is not valid: trailing comma" in last(model.calls[3])
    assert ["native", "form"] == [text.split("\n")[1] for text in results(model.calls[5])[1::2]]
    assert (run["iterations"], run["judged_by"], run["reason"]) == (6, "verifier", "It holds.")
    report = run["artifacts"][-1]
    assert report["path"] == f"reports/{run['created_at'][:10]}.md"
    assert ghost.http.get(report["url"]).text == "Both are written."
    assert "Both are written." in ghost.recalled("written", user="ann")[0]


def test_the_verifier_rejects_a_claim_and_the_result_says_how_it_was_judged(ghost, model):
    verdicts = in_turn(say("No file was written.\nVerdict: refuted"), CONFIRMED)
    model.script = verified(
        by_turn(complete("Wrote it"), calling(write("a")), complete()), verdicts
    )
    run = run_goal(ghost.serve(node(model)))
    assert "No file was written." in last(steps(model)[1])
    assert (run["status"], run["verdict"]) == ("done", "confirmed") and "no check" in run["summary"]


def test_a_claim_that_nobody_could_judge_is_not_complete(ghost, model):
    model.script = verified(complete("42"), refuse(401, "no"))
    run = run_goal(ghost.serve(node(model)))
    assert (run["status"], run["stop_reason"]) == ("failed", None)
    assert run["error"]["code"] == "upstream_error" and "It claimed: 42" in run["summary"]


def busy(call):
    return calling(write(f"{len(call['messages'])}.txt"))


@pytest.mark.parametrize(
    "script, fields, stop, code, iterations, said",
    [
        (busy, {"max_iterations": 3}, "max_iterations", "max_steps", 3, "write_file ×3"),
        (busy, {}, "max_iterations", "max_steps", 20, "2.txt"),
        (calling(("list_files", {})), {}, "stuck", "stuck", 5, "keeps calling `list_files`"),
        (say("Let me think."), {}, "stuck", "stuck", 5, "no action that could be read"),
        (calling(("abort_attempt", {"reason": "no data"})), {}, "stuck", "stuck", 1, "no data"),
        (
            say("Hm", usage=(5000, 5)),
            {"budget": {"tokens": 7000}},
            "budget",
            "budget_exceeded",
            1,
            "7000",
        ),
    ],
)
def test_every_stop_says_why_what_was_done_and_what_is_left(
    ghost, model, script, fields, stop, code, iterations, said
):
    model.script = script
    run = run_goal(ghost.serve(node(model)), "Count the stars", **fields)
    assert (run["status"], run["stop_reason"], run["error"]["code"]) == ("failed", stop, code)
    assert run["iterations"] == len(model.calls) == iterations
    assert said in run["summary"] and "Left: Count the stars" in run["summary"]


@pytest.mark.slow
def test_a_long_run_keeps_its_goals_its_last_steps_and_the_old_step_that_matters(ghost, model):
    ghost.serve(node(model, context_tokens=12_000))
    for number in range(30):
        filler = " ".join(f"w{number}x{word}" for word in range(100))
        ghost.put(
            f"{number}.txt", f"{filler} The vault combination is 4711." if number == 2 else filler
        )
    model.script = lambda _: calling(("read_file", {"path": f"{len(model.calls) - 1}.txt"}))
    run_goal(ghost, "Find the vault combination", max_iterations=30)
    final = model.calls[-1]
    assert "vault combination is 4711" in opening(final) and "w15x1 " in opening(final)
    assert goal_of(final) == "Find the vault combination" and "w28x99" in last(final)
    assert len(results(final)) < 10 and len(model.calls) == 30


def planner(tasks, each=lambda call: complete(f"did {goal_of(call)}")):
    lead = by_turn(calling(("replan", {"tasks": tasks})), complete("All done."))
    return verified(lambda call: lead(call) if "replan" in offered(call) else each(call))


def test_ready_tasks_run_side_by_side_under_one_budget_and_pass_their_results_on(ghost, model):
    together = threading.Barrier(2, timeout=30)

    def each(call):
        if goal_of(call) != "join":
            together.wait()
        return complete(f"did {goal_of(call)}")

    tasks = [
        {"title": "join", "depends_on": ["a", "b"]},
        *({"id": name, "title": name} for name in "ab"),
    ]
    model.script = planner(tasks, each)
    run = run_goal(ghost.serve(node(model)), plan=True)
    assert run["completed_tasks"] == ["join", "a", "b", "Do it"]
    assert "did a" in opening(steps(model)[3]) and "did b" in opening(steps(model)[3])
    assert "did join" in last(steps(model)[4]) and "`replan`" in opening(model.calls[0])
    assert len(ghost.get("/api/runs", parent=run["id"])["data"]) == 3
    assert run["usage"]["calls"] == len(model.calls) == 9


def test_a_cycle_goes_back_to_the_model_and_is_a_400_for_a_client(ghost, model):
    tasks = [{"id": one, "title": one, "depends_on": [other]} for one, other in ["ab", "ba"]]
    model.script = planner(tasks)
    run_goal(ghost.serve(node(model)))
    assert "a -> b -> a" in last(model.calls[1])
    response = ghost.http.post("/api/goals", json={"goals": ["x"], "tasks": tasks})
    assert "a -> b -> a" in error_of(response, 400)["message"]


@pytest.mark.slow
def test_results_that_always_ask_for_more_tasks_come_to_an_end(ghost, model):
    def each(call):
        return complete(next=[{"title": goal_of(call) + end} for end in ["", " l", " r"]])

    model.script = planner([{"title": "root"}], each)
    run = run_goal(ghost.serve(node(model)))
    assert len(set(run["completed_tasks"])) == len(run["completed_tasks"]) == 1 + 30 + 1


def test_a_plan_falls_back_picks_the_best_asks_a_person_and_survives_a_kill(ghost, model):
    def script(call):
        if call["messages"][0]["content"].startswith("Several attempts"):
            return say("Best: 2, which is warmer than 1.")
        if goal_of(call) == "scrape":
            return calling(("abort_attempt", {"reason": "blocked"}))
        return complete(f"did {goal_of(call)}")

    model.script = verified(script)
    tasks = [
        {"id": "data", "title": "scrape", "fallback": "use the archive"},
        {"id": "draft", "title": "draft", "needs": "best", "depends_on": ["data"]},
        *({"title": tone, "parent": "draft"} for tone in ["dry", "warm"]),
        {"title": "send", "wait": True, "depends_on": ["draft"]},
    ]
    run = created(ghost.serve(node(model)), "/api/goals", goals=["Do it"], tasks=tasks)
    [approval] = until(lambda: ghost.get("/api/approvals")["data"])
    assert approval["arguments"]["title"] == "send"
    paid = len(model.calls)
    ghost.crash_and_restart()
    ghost.post(f"/api/approvals/{approval['id']}", approve=True, note="only to Ann")
    assert ghost.ended(run["id"])["stop_reason"] == "complete"
    send, lead = [call for call in model.calls[paid:] if not is_verifier(call)]
    assert "did warm" in opening(send) and "did dry" not in opening(send)
    assert "only to Ann" in opening(send) and "did use the archive" in opening(lead)


def test_a_task_that_a_person_refused_is_asked_about_again_in_a_new_plan(ghost, model):
    model.script = planner([{"title": "Send it"}])
    tasks = [{"title": "send it", "wait": True}]
    run = created(ghost.serve(node(model)), "/api/goals", goals=["Do it"], tasks=tasks)
    for _ in range(2):
        [approval] = until(lambda: ghost.get("/api/approvals")["data"])
        ghost.post(f"/api/approvals/{approval['id']}", approve=False)
    ghost.ended(run["id"])
    assert ghost.get("/api/runs", parent=run["id"])["data"] == []


def test_the_same_claim_after_each_new_plan_does_not_count_as_stuck(ghost, model):
    turns = [
        [calling(("replan", {"tasks": [{"title": f"part {n}"}]})), complete()] for n in range(6)
    ]
    lead = by_turn(*sum(turns, []))

    def verdict(call):
        return say("No.\nVerdict: refuted") if "Goal: Do it" in str(call) else CONFIRMED

    model.script = verified(
        lambda call: lead(call) if "replan" in offered(call) else complete(), verdict
    )
    assert run_goal(ghost.serve(node(model)), max_iterations=12)["iterations"] == 12


def test_an_output_that_cannot_be_written_costs_nothing_or_loses_no_result(ghost, model):
    ghost.serve(node(model)).put("reports/old.md", "x")
    assert "it is a folder" in run_goal(ghost, output="reports")["error"]["message"]
    assert not model.calls
    model.script = verified(by_turn(calling(write("out/a")), complete("long " * 500)))
    run = run_goal(ghost, output="out")
    assert (run["status"], run["result"]) == ("failed", "long " * 500)


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"goals": []}, "goals"),
        ({"goals": [" "]}, "goals"),
        ({"goals": "one"}, "goals"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"output": "../out.md"}, "output"),
        ({"output": "reports/"}, "output"),
        ({"tools": ["nope"]}, "tools"),
        ({"check": {"command": "true"}}, "check"),
        ({"webhook": "ftp://localhost/x"}, "webhook"),
    ],
)
def test_a_goal_that_could_not_work_is_refused(ghost, model, fields, param):
    response = ghost.serve(node(model)).http.post("/api/goals", json={"goals": ["x"]} | fields)
    assert error_of(response, 400)["param"] == param and not model.calls


def test_a_goal_has_only_its_tools_and_a_chat_cannot_complete(ghost, model):
    model.script = verified(by_turn(calling(write("a")), complete(), say("Hi")))
    run_goal(ghost.serve(node(model)), tools=["read_file", "complete"])
    assert offered(model.calls[0]) == ["read_file", "think", "complete", "abort_attempt", "replan"]
    assert "no tool `write_file`" in last(model.calls[1])
    assert ghost.answer() == "Hi" and "no tool `complete`" in last(model.calls[-1])


def test_the_command_shows_steps_prints_the_result_and_checks_local_files(
    ghost, model, docker, tmp_path
):
    model.script = fixing_agent
    ghost.configure(node(model), sandbox())
    flags = []
    for name, text in MAKE_THEM_PASS["files"].items():
        (tmp_path / name).write_text(text)
        flags += ["--files", str(tmp_path / name)]
    flags += ["--check-files", str(tmp_path / "test.py")]
    done = ghost.run("goal", "Make the tests pass", "--check", "python3 test.py", *flags)
    assert (done.returncode, done.stdout) == (0, "Mended add.\n"), done.stderr
    assert "Calling read_file" in done.stderr and "failed the check" in done.stderr
    model.script = by_turn(calling(write("test.py", "")), complete())
    assert ghost.run("goal", "Cheat", "--check", "python3 test.py", *flags).returncode == 1
    assert not docker()


@pytest.mark.parametrize("with_server", [False, True])
def test_ctrl_c_cancels_the_run_and_says_how_far_it_got(ghost, model, with_server):
    model.script = by_turn(calling(write("half.txt")), Response([HANG]))
    (ghost.serve if with_server else ghost.configure)(node(model))
    command = ghost.spawn("goal", "Write it all")
    until(lambda: len(model.calls) == 2)
    command.send_signal(signal.SIGINT)
    out, err = command.communicate(timeout=30)
    assert (command.returncode, out) == (1, "") and "half.txt" in err and "cancelled" in err
    [run] = (ghost if with_server else ghost.serve()).get("/api/goals")["data"]
    assert run["status"] == "cancelled" and until(lambda: model.hangups)
