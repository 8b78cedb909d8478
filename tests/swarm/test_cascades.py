"""Fitting a cascade, and using it in jobs, batches and chats."""

import csv
import json
import signal
import threading

from harness import as_key, asked, error_of, key, node, until
from scripted import Response, ending, event, refuse, say, vote

TASKS = [{"task": f"Ticket {n}", "expected": str(n)} for n in range(60)]
JOB = {"system": "Give the ticket's number."}
# Each model is wrong on a fifth of the tickets, and all are wrong on every tenth.
WRONG_ON = {"a": 1, "b": 2, "c": 3}


def reply_to(call):
    number, own = int(asked(call).split()[1]), WRONG_ON.get(call["model"], 4)
    return number + 1000 * own if number % 10 in (0, own) else number


def sorting(call):
    return vote(reply_to(call))


def nodes(model, served="abc"):
    price = {"input": 1.0, "output": 1.0}
    fields = {"usd_per_million": price, "max_output_tokens": 100}
    return [
        node(model, name=f"node-{name}", model=serves, **fields)
        for name, serves in zip("abc", served, strict=False)
    ]


def submit_fit(ghost, headers=None, **fields):
    body = {"name": "tickets", "tasks": TASKS, "job": JOB, "wait": True} | fields
    return ghost.http.post("/api/cascades", json=body, headers=headers)


def fit(ghost, **fields):
    run = submit_fit(ghost, **fields).json()
    assert run.get("status") == "done", run
    return run


def ask(ghost, number, **fields):
    return ghost.job(task=f"Ticket {number}", cascade="tickets", wait=True, **fields)


def test_a_cascade_answers_what_it_is_sure_of_and_leaves_the_rest(ghost, model):
    model.script = sorting
    run = fit(ghost.serve(*nodes(model)), precision=0.95)
    assert len(model.calls) == 180 and run["report"]["precision"]["value"] == 1
    assert "too few" in run["report"]["notes"][0]
    assert ghost.get("/api/cascades")["data"] == [ghost.get("/api/cascades/tickets")]

    easy, hard = ask(ghost, 105), ask(ghost, 110)
    assert (easy["answer"], easy["abstained"]) == ("105", False) and easy["confidence"] > 0.9
    assert (hard["status"], hard["abstained"]) == ("done", True) and hard["confidence"] < 0.5
    assert hard["answer"] and hard["asked"] == [step["node"] for step in run["steps"]]
    assert JOB["system"] in model.calls[-1]["messages"][0]["content"]

    chat = ghost.chat("Ticket 110", model="ghost-cascade:tickets").json()["ghost"]
    assert (chat["confidence"], chat["abstained"]) == (hard["confidence"], True)
    assert "ghost-cascade:tickets" in [each["id"] for each in ghost.get("/v1/models")["data"]]
    assert error_of(ghost.submit(cascade="tickets", system="Other"), 400)["param"] == "system"

    calls = len(model.calls)
    cheap = fit(ghost, name="cheap", usd_per_task=0.00002)
    assert len(model.calls) == calls and len(cheap["steps"]) == 1

    assert ghost.http.delete("/api/cascades/tickets").json() == {"deleted": True}
    error_of(ghost.submit(cascade="tickets"), 404)
    error_of(ghost.chat(model="ghost-cascade:tickets"), 404)


def test_a_failing_node_is_skipped_and_a_changed_model_is_refused(ghost, model):
    model.script = sorting
    first = fit(ghost.serve(*nodes(model)))["steps"][0]
    broken = refuse(400, "this model is gone")
    model.script = lambda call: broken if call["model"] == first["model"] else sorting(call)
    run = ask(ghost, 105)
    assert (run["answer"], run["failed_workers"]) == ("105", 1)
    assert first["node"] not in run["asked"]

    ghost.reconfigure(*nodes(model, "xyz"))
    assert "fit the cascade again" in error_of(ghost.submit(cascade="tickets"), 409)["message"]
    model.script = sorting
    fit(ghost)
    assert ask(ghost, 105)["answer"] == "105"


def test_a_fit_and_a_cascade_survive_a_kill_without_paying_twice(ghost, model):
    held, limit = threading.Event(), [100]

    def stalling(call):
        if len(model.calls) > limit[0]:
            held.wait(60)
        return sorting(call)

    def crash():
        until(lambda: len(model.calls) > limit[0])
        ghost.stop(signal.SIGKILL)
        limit[0] = 10**6
        held.set()
        ghost.serve()

    model.script = stalling
    run = submit_fit(ghost.serve(*nodes(model)), wait=False).json()
    crash()
    assert ghost.ended(run["id"])["status"] == "done"
    # Only the calls in flight, of which a fit has at most 64, may be made again.
    assert 180 < len(model.calls) <= 180 + 64

    held.clear()
    before = len(model.calls)
    limit[0] = before + 1
    job = ghost.job(task="Ticket 110", cascade="tickets")
    until(lambda: len(model.calls) > limit[0])
    ghost.http.delete("/api/cascades/tickets")
    crash()
    ended = ghost.ended(job["id"])
    assert ended["status"] == "done" and len(model.calls) - before == len(ended["asked"]) + 1


def test_a_spent_budget_keeps_the_answers_for_the_next_fit(ghost, model):
    model.script = lambda call: vote(reply_to(call), usage=(100, 50))
    run = submit_fit(ghost.serve(*nodes(model)), budget={"tokens": 9000}).json()
    assert run["error"]["code"] == "budget_exceeded" and 0 < run["usage"]["total_tokens"] <= 9000
    fit(ghost)
    assert len(model.calls) == 180


def test_a_reply_that_the_budget_cut_off_is_not_kept_as_its_models_answer(ghost, model):
    def limit(call):
        return call.get("max_tokens") or call["max_completion_tokens"]

    def script(call):
        if limit(call) < 1500:
            return say("Let me see", finish="length", usage=(10, limit(call)))
        return vote(asked(call).split()[1], usage=(10, 1500))

    model.script = script
    run = submit_fit(ghost.serve(node(model)), tasks=TASKS[:10], budget={"tokens": 3000}).json()
    assert run["error"]["code"] == "budget_exceeded" and min(map(limit, model.calls)) < 1500
    run = fit(ghost, tasks=TASKS[:10], budget={"tokens": 10**7})
    assert run["steps"][0]["accuracy"] == 1


def test_no_model_is_dropped_for_its_mistakes_on_corrected_tasks(ghost, model):
    def script(call):
        number = int(asked(call).split()[1])
        return vote(0 if number >= 100 and call["model"] == "d" else number)

    model.script = script
    served = [node(model, name=f"node-{name}", model=name) for name in "abcd"]
    hard = [{"task": f"Ticket {n}", "expected": n, "corrected": True} for n in range(100, 160)]
    run = fit(ghost.serve(*served), tasks=TASKS + hard)
    assert len(run["report"]["models"]) == 4


def test_one_model_is_judged_by_its_log_probabilities(ghost, model):
    def doubting(call):
        assert call["logprobs"]
        answer = reply_to(call)
        logprobs = {"content": [{"token": "x", "logprob": -0.9 if answer > 999 else -0.1}]}
        choice = {"index": 0, "delta": {"content": f"Final answer: {answer}"}, "logprobs": logprobs}
        return Response([event({"choices": [choice]}), ending()])

    model.script = doubting
    fit(ghost.serve(*nodes(model, "a")), precision=0.95)
    assert len(model.calls) == 7 * len(TASKS)
    assert [ask(ghost, number)["abstained"] for number in (105, 110)] == [False, True]


def test_structured_answers_are_compared_on_the_voted_field(ghost, model):
    model.script = lambda call: say(json.dumps({"number": reply_to(call), "why": call["model"]}))
    job = {"response_format": {"type": "json_object"}, "vote_on": ["number"]}
    tasks = [each | {"expected": {"number": n} if n % 2 else n} for n, each in enumerate(TASKS)]
    run = fit(ghost.serve(*nodes(model)), tasks=tasks, job=job, precision=0.95)
    assert {each["accuracy"]["value"] for each in run["report"]["models"]} == {0.8}
    easy = ask(ghost, 105)
    assert (easy["output"]["number"], easy["abstained"]) == (105, False)


def test_a_cascade_belongs_to_its_owner_and_goes_with_them(ghost, model):
    model.script = sorting
    fit(ghost.serve(*nodes(model, "ab"), key("other")), user="ann", tasks=TASKS[:10])
    assert ask(ghost, 105, user="ann")["answer"] == "105"
    error_of(ghost.submit(cascade="tickets", user="bob"), 404)
    error_of(ghost.submit(as_key("other"), cascade="tickets", user="ann"), 404)
    assert ghost.http.delete("/api/memory", params={"user": "ann"}).status_code == 200
    assert ghost.get("/api/cascades", user="ann")["data"] == []


def test_a_fit_that_cannot_work_is_refused_before_any_call(ghost, model):
    ghost.serve(node(model, name="free"))
    for fields, param in [
        ({"name": "../x"}, "name"),
        ({"precision": 95}, "precision"),
        ({"precision": 0.9, "usd_per_task": 1}, "precision"),
        ({"tasks": TASKS[:1] * 50}, "tasks"),
        ({"tasks": [*TASKS, {"task": "x", "expected": " "}]}, "tasks"),
        ({"nodes": []}, "nodes"),
    ]:
        assert error_of(submit_fit(ghost, **fields), 400)["param"] == param
    assert submit_fit(ghost, nodes=["absent"]).json()["error"]["code"] == "unknown_node"
    assert submit_fit(ghost, usd_per_task=1).json()["error"]["code"] == "no_price"
    assert error_of(ghost.submit(strategy="cascade"), 400)["param"] == "cascade"
    assert not model.calls


def test_the_commands_go_from_labels_to_marked_rows_and_back(ghost, model, tmp_path):
    model.script = sorting
    ghost.configure(*nodes(model))
    labels, rows, output, report = (
        tmp_path / name for name in ("l.csv", "r.csv", "o.csv", "r.html")
    )
    labels.write_text("task,label\n" + "".join(f"Ticket {n},{n}\n" for n in range(60)))
    rows.write_text("task\nTicket 105\nTicket 110\n")
    command = "fit", str(labels), "--name=tickets", "--precision=0.95", f"--report={report}"

    assert "180 calls" in ghost.run(*command, "--dry-run").stderr and not model.calls
    done = ghost.run(*command)
    assert done.returncode == 0 and "tasks that the fit did not see" in done.stdout, done.stderr
    assert report.read_text().count("<svg") == 3
    assert "abstains" in ghost.run("ask", "--cascade=tickets", "Ticket 110").stderr

    done = ghost.run("batch", str(rows), "--cascade=tickets", f"--output={output}")
    assert "abstained on 1" in done.stderr
    easy, hard = csv.DictReader(output.read_text().splitlines())
    assert (easy["answer"], easy["abstained"], hard["abstained"]) == ("105", "false", "true")

    with output.open("w") as file:
        writer = csv.DictWriter(file, [*easy, "expected"])
        writer.writeheader()
        writer.writerows([easy, hard | {"expected": "110"}])
    run = json.loads(ghost.run(*command, f"--corrected={output}", "--json").stdout)
    assert (run["report"]["corrected_tasks"], run["usage"]["calls"]) == (1, 3)


def test_remote_workers_serve_a_fit_and_its_cascade(cluster, model):
    model.script = sorting
    ghost = cluster.serve(model)
    cluster.join(*nodes(model))
    fit(ghost, tasks=TASKS[:20], nodes=["node-a", "node-b", "node-c"])
    assert ask(ghost, 105)["answer"] == "105"
