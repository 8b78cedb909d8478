"""Each strategy on a task that the model's first answer gets wrong, and through `kill -9`.

Cases that need no server are unit tests beside each strategy, in actors/agents/src/swarm.
"""

import itertools
import json
import re
from collections import Counter

import pytest
from harness import IMAGE, KEY, error_of, joined, node, offered, results, sse, table, until
from scripted import HANG, Gate, Response, calling, in_turn, plain, say, vote

SANDBOX = table("[sandbox]", image=IMAGE)
CHECK = {
    "command": "python3 test.py",
    "answer_file": "solution.py",
    "files": {"test.py": "from solution import f\nassert f(2) == 4, f'f(2) gave {f(2)}'\n"},
}
RIGHT, WRONG = "def f(x): return 2 * x", "def f(x): return x + 1"


def asked(body):
    return next(each["content"] for each in body["messages"][::-1] if each["role"] == "user")


def quoted(body, tag):
    return re.findall(rf"<{tag}[^>]*>\n(.*?)\n</{tag}>", asked(body), re.S)


def code(text):
    return say(f"Like this:\n```python\n{text}\n```\nThat is all.")


def voters():
    return in_turn(vote(3), vote(r"\frac{1}{2}"), vote("0.5"), vote("1/2"), vote("0.5"))


def mergers():
    def script(body):
        if found := quoted(body, "result"):
            return say(" + ".join(result.split()[-1] for result in found))
        if part := quoted(body, "part"):
            return say(part[0].upper())
        return say("1. cats\n2. dogs\n3. eels" if "Split it" in asked(body) else "CATS")

    return script


def debaters():
    """Two of the three debaters start wrong, so a plain vote would fail too."""
    first = in_turn(vote(5), vote(5), say("PROOF\nFinal answer: 7"), vote(5))
    return lambda body: vote(7) if "PROOF" in asked(body) else first(body)


def coders():
    return lambda body: code(RIGHT if "f(2) gave 3" in asked(body) else WRONG)


def searchers():
    """Only the steps north and then ford lead to the right answer."""
    choices = {
        (): itertools.cycle(["south", "west", "north"]),
        ("north",): itertools.cycle(["bridge", "ford", "ferry"]),
        ("north", "ford"): itertools.repeat("Final answer: gold"),
    }
    sound = ["north", "ford", "Final answer: gold"]

    def script(body):
        steps = quoted(body, "step")
        if "Score" in asked(body):
            return say("Score: 9" if steps == sound[: len(steps)] else "Score: 1")
        return say(next(choices.get(tuple(steps), iter(["Final answer: mud"]))))

    return script


def investigators():
    def script(body):
        if not (cause := quoted(body, "possible_cause")):
            return say("1. disk is full\n2. port is taken\n3. key is missing")
        if not results(body):
            return calling(("read_file", {"path": "log"}))
        seen = results(body)[0].splitlines()[1]
        found = cause[0].split()[0] in seen
        return say(f"The log says {seen}.\nVerdict: {'confirmed' if found else 'refuted'}")

    return script


def drafters():
    drafts = in_turn(say("A poor note"), say("A good note"), say("A dull note"), say("A poor note"))

    def script(body):
        if shown := quoted(body, "reply"):
            return say(f"Best: {shown.index('A good note') + 1}")
        if shown := quoted(body, "draft"):
            return say(f"The best of {len(shown)}")
        return drafts(body)

    return script


LOG = {"tools": ["read_file"], "files": {"log": "port 80 in use"}}
# Each entry has a script factory, the job's fields, and the expected answer and stop reason.
SCENARIOS = {
    "vote": (voters, {}, "0.5", "decided"),
    "merge": (mergers, {}, "CATS + DOGS + EELS", "merged"),
    "debate": (debaters, {}, "7", "decided"),
    "verify": (coders, {"check": CHECK}, RIGHT, "verified"),
    "tree": (searchers, {}, "gold", "decided"),
    "hypothesis": (investigators, LOG, "port is taken", "decided"),
    "best": (drafters, {}, "A good note", "decided"),
    "synthesize": (drafters, {}, "The best of 3", "merged"),
    "auto": (voters, {}, "0.5", "decided"),
}


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.docker] if "check" in fields else [])
        for name, (_, fields, _, _) in SCENARIOS.items()
    ]
)
def scenario(request, ghost, model):
    script, fields, answer, reason = SCENARIOS[request.param]
    if "check" in fields:
        request.getfixturevalue("docker")
    model.script = script()
    ghost.serve(node(model, max_concurrent=1), SANDBOX)
    return fields | {"strategy": request.param}, answer, reason


def test_each_strategy_finds_what_one_answer_misses(ghost, model, scenario):
    fields, answer, reason = scenario
    run = ghost.job(wait=True, **fields)
    assert (run["answer"], run["stop_reason"]) == (answer, reason)
    assert run["usage"]["calls"] >= len(model.calls) > 3
    model.script = SCENARIOS[fields["strategy"]][0]()
    assert ghost.job(wait=True, samples=1)["answer"] != answer


@pytest.mark.parametrize("calls", [2, 4])
@pytest.mark.slow
def test_each_strategy_resumes_after_a_kill_and_repeats_no_finished_call(
    ghost, model, scenario, calls
):
    (fields, answer, reason), script, count = scenario, model.script, itertools.count(1)
    model.script = lambda body: Response([HANG]) if next(count) == calls else script(body)
    job = ghost.job(**fields)
    until(lambda: len(model.calls) == calls)
    ghost.crash_and_restart()
    events = ghost.events(job["id"])
    assert (events[-1]["run"]["answer"], events[-1]["run"]["stop_reason"]) == (answer, reason)

    workers = ghost.get("/api/runs", parent=job["id"])["data"]
    started = [worker for event in events for worker in event.get("workers", [])]
    assert sorted(started) == sorted(worker["id"] for worker in workers)
    turns = 2 if "tools" in fields else 1
    assert len(model.calls) <= turns * len(workers) + 1
    until(lambda: len(list(ghost.home.glob("workspaces/*/*"))) == 0)


def test_each_strategy_is_a_model_that_streams_its_progress(ghost, scenario):
    fields, answer, reason = scenario
    name, task = f"ghost-swarm:{fields.pop('strategy')}", fields.pop("task", "Go")
    assert name in [model["id"] for model in ghost.get("/v1/models")["data"]]
    chunks = sse(ghost.chat(task, model=name, ghost=fields, stream=True).text)
    swarm = chunks[-1]["ghost"]["swarm"]
    assert (swarm["answer"], swarm["stop_reason"]) == (answer, reason)
    assert joined(chunks) == swarm["text"] and joined(chunks, "reasoning_content").count("\n") > 3


def test_each_strategy_answers_on_the_command_line(ghost, scenario, tmp_path):
    fields, answer, _ = scenario
    strategy, job = fields.pop("strategy"), tmp_path / "job.json"
    job.write_text(json.dumps({"task": "Go"} | fields))
    done = ghost.run("ask", "--swarm", strategy, "--job", str(job), "--api-key", KEY)
    assert done.returncode == 0 and answer in done.stdout, done.stderr


def test_each_strategy_stops_at_its_budget(ghost, model, scenario):
    (fields, _, _), replies = scenario, itertools.count()
    model.script = lambda _: vote(next(replies), usage=(100, 2400))
    run = ghost.job(wait=True, budget={"tokens": 7600}, **fields)
    assert (run["status"], run["stop_reason"]) == ("done", "budget")
    assert run["usage"]["total_tokens"] == 7500


def test_a_fast_vote_does_not_wait_for_slow_workers(ghost, model):
    model.script = gate = Gate(vote(1))
    job = ghost.serve(node(model)).job(pace="fast")
    until(lambda: model.waiting == 8)
    gate.release(3)
    run = ghost.ended(job["id"])
    assert (run["samples_used"], run["usage"]["calls"], run["stop_reason"]) == (3, 8, "decided")
    gate.release()


def test_workers_are_spread_over_models_and_not_over_nodes(ghost, models):
    servers = [models(vote(name)) for name in ["big", "big", "big", "small"]]
    names = ["big", "big", "big", "small"]
    ghost.serve(*(node(server, model=name) for server, name in zip(servers, names, strict=True)))
    ghost.job(wait=True, samples=8, stop="never")
    run = ghost.job(wait=True, samples=12, stop="never")
    assert [each["count"] for each in run["votes"]] == [6, 6]
    servers[-1].close()
    assert ghost.job(wait=True)["votes"] == [{"answer": "big", "count": 3}]


def test_a_part_that_fails_is_retried_and_then_named_as_missing(ghost, model):
    tries, merge = Counter(), mergers()

    def script(body):
        tries.update(part := quoted(body, "part"))
        fails = part == ["doomed"] or (part == ["shaky"] and tries["shaky"] == 1)
        return say("") if fails else merge(body)

    model.script = script
    run = ghost.serve(node(model)).job(wait=True, parts=["fine", "shaky", "doomed"])
    # Each of a part's three workers asks twice.
    assert tries == {"fine": 1, "shaky": 2, "doomed": 6} and len(model.calls) == 10
    assert run["text"] == "FINE + SHAKY\n\nMissing from this answer:\n- doomed"
    assert run["missing"][0]["part"] == "doomed" and "empty" in run["missing"][0]["reason"]


@pytest.mark.parametrize("known", [{"context_tokens": 2000}, {}])
def test_results_beyond_the_window_are_merged_in_a_tree_with_nothing_lost(ghost, model, known):
    def script(body):
        if len(json.dumps(body["messages"])) > 8000:
            error = {"message": "Too long.", "code": "context_length_exceeded"}
            return plain({"error": error}, 400)
        if part := quoted(body, "part"):
            return say("padding " * 150 + part[0].upper() + " padding" * 150)
        return say(" ".join(re.findall(r"FACT\d+", asked(body))))

    model.script, parts = script, [f"fact{number}" for number in range(20)]
    run = ghost.serve(node(model, **known)).job(wait=True, parts=parts)
    assert (run["text"], run["stop_reason"]) == (" ".join(parts).upper(), "merged")


def test_the_first_candidate_to_pass_wins_on_the_coding_pool(ghost, models, docker):
    main, coder = models(), models(in_turn(vote(42), Response([HANG])))
    ghost.serve(node(main), node(coder, pool="coding"), SANDBOX)
    check = {"command": "cmp answer.txt given.txt"}
    run = ghost.job(wait=True, check=check, files={"given.txt": "42"})
    assert (run["strategy"], run["answer"], run["verified"]) == ("verify", "42", True)
    until(lambda: coder.hangups == 2)
    assert not main.calls


def test_a_candidate_that_alters_the_check_fails_and_the_job_says_so(ghost, model, docker):
    restoring = f"open('test.py', 'w').write({CHECK['files']['test.py']!r})"
    model.script = in_turn(
        code("open('test.py', 'w').write('pass')"),
        code(f"open('test.py', 'w').write({restoring!r})"),
        code("import os; os.remove('test.py'); os.symlink('/dev/null', 'test.py')"),
    )
    check = CHECK | {"command": "python3 solution.py && python3 test.py"}
    run = ghost.serve(node(model), SANDBOX).job(wait=True, check=check, samples=3)
    assert (run["stop_reason"], run["verified"], run["agreement"]) == ("samples", False, 0)
    assert run["text"].startswith("No candidate passed")
    outputs = [event["output"] for event in ghost.events(run["id"]) if event["type"] == "checked"]
    assert [
        output.endswith("test.py, a file of the check, was altered.") for output in outputs
    ] == [True] * 3
    assert "assert f(2)" not in asked(model.calls[0])


def test_a_check_passes_a_real_solution_and_fails_tampering(ghost, model, docker):
    ghost.serve(node(model), SANDBOX)
    test = CHECK["files"]["test.py"] + "print('all done')"
    script = "#!/bin/sh\nchmod +x t/test.py\npython3 t/test.py"
    check = CHECK | {
        "command": "chmod +x 'solution.py'; python3 solution.py\n./run.sh",
        "files": {"t/test.py": test, "run.sh": script},
        "expect": "all done\n",
    }
    back = "import os, shutil; shutil.rmtree('t'); os.rename('old', 't'); print('all done')"
    swap = (
        f"import os; os.rename('t', 'old'); os.mkdir('t'); open('t/test.py', 'w').write({back!r})"
    )
    restoring = f"open('t/test.py', 'w').write({test!r}); print('all done')"
    for candidate, said in [
        (RIGHT, "all done"),
        (swap, "was altered."),
        (f"open('t/test.py', 'w').write({restoring!r})", "was altered."),
        (RIGHT + "\nimport atexit; atexit.register(print, 'bye')", "as the check expects."),
    ]:
        model.script = code(candidate)
        run = ghost.job(wait=True, check=check, samples=1)
        [output] = [each["output"] for each in ghost.events(run["id"]) if each["type"] == "checked"]
        assert output.endswith(said) and run["verified"] == (candidate == RIGHT), output


def test_ask_fails_when_no_candidate_passes(ghost, model, docker, tmp_path):
    model.script = code(WRONG)
    ghost.configure(node(model), SANDBOX)
    (job := tmp_path / "job.json").write_text(json.dumps({"task": "Double", "check": CHECK}))
    done = ghost.run("ask", "--job", str(job), "--samples", "1")
    assert done.returncode == 1 and "f(2) gave 3" in done.stdout


def test_a_tree_takes_its_values_from_a_check(ghost, model, docker):
    model.script = coders()
    run = ghost.serve(node(model), SANDBOX).job(wait=True, strategy="tree", check=CHECK)
    assert (run["answer"], run["stop_reason"]) == (RIGHT, "verified")
    assert WRONG in quoted(model.calls[-1], "step")[0]
    assert not any("Score" in asked(call) for call in model.calls)


def test_refuted_causes_are_dropped_and_the_answer_has_its_evidence(ghost, model):
    model.script = investigators()
    run = ghost.serve(node(model)).job(wait=True, strategy="hypothesis", **LOG)
    assert [each["verdict"] for each in run["hypotheses"]] == ["refuted", "confirmed", "refuted"]
    assert "port 80 in use" in run["text"] and "disk" not in run["text"]

    run = ghost.job(wait=True, strategy="hypothesis", **LOG | {"files": {"log": "all is well"}})
    assert (run["answer"], run["stop_reason"]) == ("No cause was found", "undecided")


def test_ghost_swarm_picks_without_a_call_and_reports_it(ghost, model):
    model.script = vote(1)
    ghost.serve(node(model))
    for task, strategy, calls in [("6 * 7?", "vote", 3), ("1. Who?\n2. When?", "merge", 3)]:
        reply = ghost.chat(task, model="ghost-swarm").json()
        swarm, events = reply["ghost"]["swarm"], ghost.events(reply["ghost"]["run_id"])
        [picked] = [event for event in events if event["type"] == "strategy_picked"]
        assert (swarm["strategy"], reply["usage"]["calls"]) == (strategy, calls)
        assert (picked["strategy"], picked["reason"]) == (strategy, swarm["picked_because"])


def test_fields_that_cannot_work_are_refused_by_name(ghost, model):
    ghost.serve(node(model))
    for fields, param, cause in [
        ({"strategy": "verify"}, "check", "required"),
        ({"strategy": "vote", "check": CHECK}, "check", "verify"),
        ({"check": CHECK}, "check", "sandbox"),
        ({"check": CHECK | {"command": " "}}, "check.command", "empty"),
        ({"check": CHECK | {"answer_file": "./test.py"}}, "check.answer_file", "clashes"),
        ({"check": CHECK | {"answer_file": "../a"}}, "check.answer_file", "../a"),
        ({"check": CHECK | {"expect": ""}}, "check.expect", "empty"),
        ({"strategy": "debate", "parts": ["a"]}, "parts", "merge"),
        ({"parts": ["a", " "]}, "parts", "empty"),
        ({"pace": "slow"}, "pace", "thrifty"),
    ]:
        error = error_of(ghost.submit(**fields), 400)
        assert error["param"] == param and cause in error["message"], error


def delegators(body):
    """A script that delegates whenever it may, and repeats the delegate's answer."""
    if results(body):
        return vote(re.findall(r"Votes for (\w+)", results(body)[0])[0])
    if "delegate_to_swarm" in offered(body):
        return calling(("delegate_to_swarm", {"task": "Deeper", "samples": 2}))
    return vote("bottom")


NESTING = {"samples": 2, "tools": ["delegate_to_swarm"]}


def test_swarms_nest_to_a_limit_on_one_worker_and_under_one_budget(ghost, model):
    model.script = delegators
    run = ghost.serve(node(model), table("[swarm]", workers=1)).job(wait=True, **NESTING)
    assert (run["answer"], run["usage"]["calls"]) == ("bottom", 2 * 2 + 4 * 2 + 8)
    until(
        lambda: (
            ghost.status()["workers"]
            == {"configured": 1, "live": 1, "busy": 0, "remote": 0, "queued": 0}
        )
    )

    costly = vote("bottom", usage=(100, 2400))
    model.script = lambda body: delegators(body) if offered(body) else costly
    run = ghost.job(wait=True, budget={"tokens": 7600}, **NESTING)
    assert run["error"]["code"] == "budget_exceeded" and 7500 < run["usage"]["total_tokens"] <= 7600


def test_nested_swarms_resume_after_a_kill_and_stop_at_a_cancel(ghost, model):
    count = itertools.count(1)
    model.script = lambda body: Response([HANG]) if next(count) in (9, 30) else delegators(body)
    job = ghost.serve(node(model, max_concurrent=1)).job(**NESTING)
    until(lambda: len(model.calls) == 9)
    ghost.crash_and_restart()
    assert (ghost.ended(job["id"])["answer"], len(model.calls)) == ("bottom", 21)

    job = ghost.job(**NESTING)
    until(lambda: len(model.calls) == 30)
    assert ghost.http.post(f"/api/runs/{job['id']}/cancel").json()["status"] == "cancelled"
    until(lambda: model.hangups == 2)


def test_an_agent_delegates_its_own_files_and_no_tool_that_it_lacks(ghost, model):
    def script(body):
        if results(body):
            return say(results(body)[0])
        if asked(body) == "Read":
            return calling(("read_file", {"path": "a"}))
        return calling(("delegate_to_swarm", {"task": "Read", "tools": [asked(body)]}))

    model.script = script
    ghost.serve(node(model)).put("a", "the owner's")
    own = {"tools": ["delegate_to_swarm", "read_file"], "files": {"a": "the run's"}}
    own["memory"] = False
    assert "the owner's" in ghost.answer("read_file")
    assert "the run's" in ghost.answer("read_file", ghost=own)
    assert "may not use `write_file`" in ghost.answer("write_file", ghost=own)
