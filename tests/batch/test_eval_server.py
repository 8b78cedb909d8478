"""Evaluations as runs in the server, judging prose, and the journals of earlier versions."""

import hashlib
import itertools
import json
import re
import signal
import sqlite3
from contextlib import closing

import pytest
from browser import shows, visit
from harness import KEY, as_key, error_of, key, node, until
from scripted import HANG, Response, refuse, say, vote

TASKS = [{"task": f"Double {n}", "expected": 2 * n} for n in range(4)]
LETTERS = [{"task": f"Write letter {n}"} for n in range(8)]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def doubled(body):
    return vote(2 * int(re.search(r"Double (\d+)", str(body["messages"]))[1]))


def evaluate(ghost, headers=None, **fields):
    return ghost.post("/api/evals", headers, **{"tasks": TASKS, "wait": True} | fields)


def writer(judge):
    """Returns a script whose drafts are plain, and whose synthesis is fine."""
    numbers = itertools.count()

    def script(body):
        text = "\n".join(str(message["content"]) for message in body["messages"])
        replies = re.findall(r"<reply[^>]*>\n(.*?)\n</reply>", text, re.S)
        if "Better: 1" in text or '"Score: "' in text:
            return judge(replies)
        return say("A fine letter." if "<draft>" in text else f"Plain letter {next(numbers)}.")

    return script


def fair(replies):
    if len(replies) == 1:
        return say("Score: 9" if "fine" in replies[0] else "Score: 4")
    return say(f"It reads well.\nBetter: {1 if 'fine' in replies[0] else 2}")


def split(result):
    arm = result["judge"]["strategies"][1]
    return arm["wins"], arm["ties"], arm["losses"]


def test_an_evaluation_survives_a_crash_and_its_answers_are_its_owners_alone(ghost, model):
    model.script = lambda body: Response([HANG]) if "Double 2" in str(body) else doubled(body)
    ghost.serve(node(model), key("bob"))
    options = {"job": {"samples": 1}, "concurrency": 1}
    started = ghost.http.post("/api/evals", json={"tasks": TASKS} | options).json()
    until(lambda: len(model.calls) == 5)
    model.script = doubled
    ghost.crash_and_restart()
    ghost.ended(started["id"])
    result = ghost.get(f"/api/evals/{started['id']}")
    assert [arm["right"] for arm in result["strategies"]] == [4, 4] and len(model.calls) == 9

    again = evaluate(ghost, tasks=TASKS[::-1], **options)
    assert (again["compared"], again["usage"]["calls"]) == (4, 0)
    assert evaluate(ghost, user="ann", **options)["usage"]["calls"] == 8
    error_of(ghost.http.get(f"/api/evals/{started['id']}", headers=as_key("bob")), 404)
    error_of(ghost.http.get(f"/api/evals/{ghost.job(task='Double 1', wait=True)['id']}"), 404)

    assert ghost.http.delete(f"/api/runs/{started['id']}").is_success
    assert ghost.get(f"/api/evals/{again['id']}")["compared"] == 0
    assert evaluate(ghost, **options)["usage"]["calls"] == 8


def test_a_bad_request_names_its_field_and_costs_nothing(ghost, model):
    ghost.serve(node(model))
    for fields, cause in [
        ({"tasks": []}, "`tasks`"),
        ({"tasks": LETTERS}, "tasks[0].expected"),
        ({"tasks": [{"task": " ", "expected": "a"}]}, "tasks[0].task"),
        ({"concurrency": 0}, "concurrency"),
        ({"job": {"task": "a"}}, "job.task"),
        ({"judge": {"method": "rubric"}}, "judge.rubric"),
        ({"judge": {"node": "nowhere"}}, "judge: "),
    ]:
        response = ghost.http.post("/api/evals", json={"tasks": TASKS} | fields)
        assert response.is_client_error and cause in response.json()["error"]["message"]
    assert not model.calls


def test_prose_is_judged_in_both_orders_or_by_a_rubric(ghost, model, tmp_path):
    model.script = writer(fair)
    ghost.serve(node(model))
    (tmp_path / "letters.csv").write_text("task\n" + "".join(f"{t['task']}\n" for t in LETTERS))
    command = "eval", "letters.csv", "--swarm", "synthesize"
    assert "--judge pairs" in ghost.run(*command).stderr
    done = ghost.run(*command, "--judge", "pairs")
    assert "8/0/0" in done.stdout and "Use synthesize" in done.stdout, done.stderr
    assert "The judge took 240 tokens" in done.stdout and len(model.calls) == 8 * (1 + 4 + 2)
    assert model.calls[0]["messages"][-1]["content"].startswith("Write letter")
    assert "Final answer" not in str(model.calls)
    assert "✓ A fine letter." in (tmp_path / "letters-eval.html").read_text()

    result = json.loads(ghost.run(*command, "--rubric", "Be fine.", "--json").stdout)
    assert [arm["score"] for arm in result["judge"]["strategies"]] == [4, 9]
    assert split(result) == (8, 0, 0) and 0.5 < result["judge"]["strategies"][1]["interval"][0] < 1
    assert result["spent"]["calls"] == len(model.calls) == 8 * (1 + 4 + 2 + 2)
    assert ghost.run(*command, "--judge", "pairs").returncode == 0 and len(model.calls) == 72

    def judged_by(rubric, reply):
        model.script = writer(lambda _: reply)
        judge = {"method": "pairs", "rubric": rubric}
        return evaluate(ghost, tasks=LETTERS, strategies=["synthesize"], judge=judge)

    assert split(judged_by("Always the first", say("Better: 1"))) == (0, 8, 0)
    vague = judged_by("No verdict", say("Both have merit."))
    assert (vague["compared"], vague["judge"]["unreadable"]) == (0, 16)
    broken = judged_by("Refused", refuse(400, "not today"))
    assert broken["compared"] == 0 and "the judge" in broken["results"][0]["answers"][1]["error"]


def test_the_judge_spends_from_the_budget(ghost, model):
    model.script = writer(lambda _: say("Better: tie", usage=(400, 100)))
    ghost.serve(node(model, max_output_tokens=100))
    request = {"tasks": LETTERS, "strategies": ["synthesize"], "judge": {}, "name": "letters"}
    paused = evaluate(ghost, budget={"tokens": 4000}, **request)
    assert paused["error"]["code"] == "budget_exceeded" and 0 < paused["compared"] < 8
    assert paused["judge"]["usage"]["total_tokens"] < paused["spent"]["total_tokens"] <= 4000
    done = evaluate(ghost, budget={"tokens": 40_000}, **request)
    assert (done["id"], split(done), len(model.calls)) == (paused["id"], (0, 8, 0), 56)


def compact(value):
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()


def sha(data):
    return hashlib.sha256(data).digest()


def write_journal(ghost, tasks, entries):
    """Writes a journal as the release with format 9 did, for `eval --url … --samples 1`."""
    nodes = [[each["name"], each["pool"]] for each in ghost.status()["nodes"]]
    name = sha(sha(bytes(tasks.resolve())) + sha(compact([nodes, None])))[:12].hex()
    lines = []
    for task, arm, run, answer in entries:
        job = compact([arm, {"samples": 1, "strategy": "vote"}])
        trial = sha(bytes(4) + task.encode() + sha(job))[:16].hex()
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, "calls": 1}
        end = {"run": run, "usage": usage | {"usd": 0, "estimated": False}, "seconds": 0.5}
        lines.append({"started": [trial, {"idempotency_key": f"eval-{trial}", "share": {}}]})
        if run:
            lines.append({"ended": [trial, end | {"outcome": {"answer": answer}}]})
        else:
            headers = {"Idempotency-Key": f"eval-{trial}"}
            ghost.job(headers, task=task, samples=1, wait=True)
    (ghost.home / "evals").mkdir()
    text = "".join(json.dumps(line) + "\n" for line in lines) + '{"ended": ["torn'
    (ghost.home / "evals" / f"{name}.jsonl").write_text(text)


def test_an_old_journal_is_imported_once_and_can_be_forgotten(ghost, model, tmp_path):
    model.script = doubled
    ghost.serve(node(model))
    (tasks := tmp_path / "tasks.csv").write_text("task,answer\nDouble 1,2\nDouble 2,4\n")
    kept = ghost.job(task="Double 1", samples=1, wait=True)["id"]
    entries = [
        ("Double 1", "single", kept, "2"),
        ("Double 1", "vote", "run_expired", "2"),
        ("Double 2", "single", None, None),
        ("Double 2", "vote", "run_gone", "wrong"),
        ("Removed", "vote", "run_lost", "quetzal"),
    ]
    write_journal(ghost, tasks, entries)
    ghost.crash_and_restart()
    assert not (ghost.home / "evals").exists()
    for _ in range(2):
        remote = "--url", ghost.url, "--api-key", KEY
        result = json.loads(ghost.run("eval", tasks, "--samples", "1", "--json", *remote).stdout)
        assert [arm["right"] for arm in result["strategies"]] == [2, 1]
        assert (result["spent"]["total_tokens"], len(model.calls)) == (75, 2)

    def is_on_disk():
        return any(b"quetzal" in file.read_bytes() for file in ghost.home.glob("ghostswarm.db*"))

    assert is_on_disk()
    assert ghost.http.delete("/api/memory?user=ann").is_success and not is_on_disk()


def test_a_journal_that_cannot_be_stored_waits_for_the_next_start(ghost, model, tmp_path):
    def restart_after(sql):
        ghost.stop(signal.SIGKILL)
        with closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db:
            db.executescript(sql)
        ghost.serve()

    ghost.serve(node(model))
    write_journal(ghost, tmp_path / "tasks.csv", [("Double 1", "vote", "run_gone", "2")])
    restart_after(
        "CREATE TRIGGER refuse BEFORE INSERT ON journal_trials BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    assert ghost.status()["nodes"] and any((ghost.home / "evals").iterdir())
    restart_after("DROP TRIGGER refuse")
    assert not (ghost.home / "evals").exists()


def test_the_page_shows_an_evaluations_figures(page, ghost, model):
    model.script = doubled
    ghost.serve(node(model))
    visit(page, ghost, f"runs/{evaluate(ghost)['id']}")
    shows(page, "Too few tasks to tell"), shows(page, "100% (51% to 100%)"), shows(page, "✓ 6")
    model.script = writer(fair)
    judged = evaluate(ghost, tasks=LETTERS, strategies=["synthesize"], judge={})
    visit(page, ghost, f"runs/{judged['id']}")
    shows(page, "8 / 0 / 0"), shows(page, "The judge took 240 tokens")
