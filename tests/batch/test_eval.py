"""The command `ghostswarm eval`."""

import json
import signal
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from html.parser import HTMLParser

import pytest
from harness import KEY, key, node, table, until
from scripted import HANG, Gate, Response, by_turn, calling, in_turn, plain, refuse, say, vote

PRICE = {"input": 100, "output": 100}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def doubling(count):
    rows = ({"question": f"Double {n}", "answer": f"Add.\n#### {2 * n}"} for n in range(count))
    with open("tasks.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def number(body):
    return int(body["messages"][-1]["content"].split("\n\nYour last reply")[0].split()[-1])


def right(body, **options):
    return vote(2 * number(body), **options)


def wrong_at_first():
    """Returns a script that is wrong only the first time that it sees an odd task."""
    seen, lock = Counter(), threading.Lock()

    def script(body):
        with lock:
            seen[number(body)] += 1
            return vote(-1) if number(body) % 2 and seen[number(body)] == 1 else right(body)

    return script


def evaluate(ghost, *flags, status=0, file="tasks.jsonl"):
    done = ghost.run("eval", file, "--json", *flags)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_a_swarm_that_helps_is_recommended_with_its_figures(ghost, model):
    model.script = wrong_at_first()
    ghost.configure(node(model, usd_per_million=PRICE))
    doubling(16)
    result = evaluate(ghost, "--concurrency", "1")
    single, swarm = result["strategies"]
    assert (single["name"], single["right"], single["tokens"]) == ("single", 8, 16 * 15)
    assert single["interval"] == pytest.approx([0.28, 0.72], abs=0.001)
    assert (swarm["name"], swarm["accuracy"], single["usd"]) == ("vote", 1, 0.024)
    assert swarm["against_single"]["p"] == pytest.approx(2 / 2**8)
    assert (result["recommendation"]["choice"], result["recommendation"]["strategy"]) == (
        "swarm",
        "vote",
    )
    assert result["spent"]["total_tokens"] == 15 * len(model.calls) == 240 + swarm["tokens"]

    calls = len(model.calls)
    done = ghost.run("eval", "tasks.jsonl")
    row = "one answer 8/16 50.0% 28.0 to 72.0 - 15 0.00150"
    assert " ".join(done.stdout.splitlines()[1].split()).startswith(row)
    assert "Use vote. It is 50.0 points" in done.stdout and "earlier run: 32" in done.stderr
    assert len(model.calls) == calls


@pytest.mark.slow
def test_a_swarm_that_adds_nothing_is_not_recommended(ghost, model):
    model.script = right
    ghost.serve(node(model))
    doubling(60)
    done = ghost.run("eval", "tasks.jsonl", "--limit", "5")
    assert "Too few tasks to tell" in done.stdout and "[10/10] line" in done.stderr
    remote = ["--url", ghost.url, "--api-key", KEY, "--data-dir", "elsewhere"]
    assert evaluate(ghost, *remote)["recommendation"]["choice"] == "no_swarm"


def test_an_edited_file_pays_only_for_what_is_new(ghost, model, tmp_path):
    model.script = right
    ghost.configure(node(model))
    tasks = tmp_path / "tasks.csv"
    tasks.write_text("Quiz\r\nTask;Expected\r\nDouble 1;2\r\n;\r\nDouble 2;5\r\n", "utf-16")
    assert evaluate(ghost, "--samples", "1", file=tasks)["strategies"][0]["right"] == 1
    tasks.write_text("question,answer\nDouble 3,6\nDouble 2,4\nDouble 1,2\n")
    assert evaluate(ghost, "--samples", "1", file=tasks)["strategies"][0]["right"] == 3
    assert len(model.calls) == 6
    evaluate(ghost, "--samples", "1", "--fresh", file=tasks)
    assert len(model.calls) == 12


def test_one_models_results_are_not_taken_for_anothers(ghost, model):
    model.script = right
    ghost.configure(node(model))
    doubling(2)
    evaluate(ghost, "--limit", "1")
    model.script = vote(-1)
    other = evaluate(ghost, "--model", "other")
    assert (list(other["models"].values()), other["strategies"][0]["right"]) == (["other"], 0)
    model.pages["/v1/models"] = plain({"data": [{"id": "swapped"}]})
    done = ghost.run("eval", "tasks.jsonl")
    assert done.returncode == 2 and "`swapped`; give --fresh" in done.stderr


def test_a_killed_evaluation_finds_its_jobs_on_the_server_and_pays_for_none_twice(ghost, model):
    model.script = gate = Gate(vote(0))
    ghost.serve(node(model))
    doubling(6)
    running = ghost.spawn("eval", "tasks.jsonl", "--samples", "1")
    gate.release(5)
    until(lambda: len(model.calls) == 9)
    assert "another `ghostswarm eval`" in ghost.run("eval", "tasks.jsonl").stderr
    running.kill()
    running.wait()
    gate.release()
    result = evaluate(ghost, "--samples", "1")
    assert (result["compared"], result["spent"]["calls"], len(model.calls)) == (6, 12, 12)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_without_a_server_only_the_jobs_in_flight_are_done_again(ghost, model, how):
    model.script = lambda body: right(body) if number(body) < 3 else Response([HANG])
    ghost.configure(node(model))
    doubling(6)
    running = ghost.spawn("eval", "tasks.jsonl", "--samples", "1", "--concurrency", "2")
    until(lambda: len(model.calls) == 8)
    running.send_signal(how)
    out, _ = running.communicate(timeout=30)
    if how == signal.SIGINT:
        assert running.returncode == 1 and "Compared 3 of 6 tasks" in out
    model.script = right
    assert evaluate(ghost, "--samples", "1")["strategies"][1]["right"] == 6
    assert len(model.calls) == 14


@pytest.mark.parametrize(
    "flag, small, large", [("--budget-tokens", "9000", "900000"), ("--budget-usd", "0.9", "90")]
)
@pytest.mark.slow
def test_one_budget_covers_all_jobs_and_all_runs(ghost, model, flag, small, large):
    billed = []

    def script(body):
        billed.append(40 + min(460, body["max_tokens"]))
        finish = "stop" if billed[-1] == 500 else "length"
        return right(body, usage=(40, billed[-1] - 40), finish=finish)

    model.script = script
    ghost.configure(node(model, usd_per_million=PRICE))
    doubling(12)
    for _ in range(2):
        result = evaluate(ghost, flag, small, status=1)
        assert "the budget is spent" in result["stopped"] and 0 < result["compared"] < 12
        assert 8000 < sum(billed) == result["spent"]["total_tokens"] <= 9000
        assert [each["accuracy"] for each in result["strategies"]] == [1, 1]
    result = evaluate(ghost, flag, large)
    assert [each["right"] for each in result["strategies"]] == [12, 12]
    assert result["spent"]["total_tokens"] == sum(billed)


def test_a_long_reply_under_a_tight_budget_is_neither_cut_short_nor_paid_twice(ghost, model):
    def script(body):
        wanted = 3000 if number(body) == 1 else 5
        finish = "stop" if wanted <= body["max_tokens"] else "length"
        return right(body, usage=(10, min(wanted, body["max_tokens"])), finish=finish)

    model.script = script
    ghost.configure(node(model))
    doubling(8)
    result = evaluate(ghost, "--samples", "1", "--budget-tokens", "18000", "--concurrency", "8")
    assert [each["right"] for each in result["strategies"]] == [8, 8]
    assert len(model.calls) == 16 and result["spent"]["total_tokens"] <= 18000


def test_a_failed_job_is_left_out_and_retried_but_an_empty_answer_counts_as_wrong(ghost, model):
    special = {1: refuse(400, "not today"), 2: say("")}
    model.script = lambda body: special.get(number(body)) or right(body)
    ghost.configure(node(model))
    doubling(4)
    result = evaluate(ghost, status=1)
    assert (result["compared"], result["strategies"][0]["right"]) == (3, 2)
    assert "not today" in result["results"][1]["answers"][0]["error"]
    model.script = right
    assert evaluate(ghost)["strategies"][0]["right"] == 3


def test_rows_that_always_fail_do_not_block_the_rest(ghost, model):
    model.script = lambda body: refuse(400, "never") if number(body) < 3 else right(body)
    ghost.configure(node(model))
    doubling(5)
    assert [evaluate(ghost, "--concurrency", "1", status=1)["compared"] for _ in "ab"] == [0, 2]


def test_what_was_spent_under_other_options_still_counts(ghost, model):
    model.script = right
    ghost.configure(node(model))
    doubling(1)
    evaluate(ghost)
    assert evaluate(ghost, "--samples", "9")["spent"]["calls"] == len(model.calls) == 7


def test_a_node_that_refuses_everything_stops_the_evaluation_early(ghost, model):
    model.script = refuse(401, "no")
    ghost.configure(node(model))
    doubling(50)
    done = ghost.run("eval", "tasks.jsonl", "--samples", "1", "--concurrency", "1")
    assert done.returncode == 1 and "401" in done.stderr.splitlines()[-1]
    assert done.stderr.count(": failed: ") == 5 and "Compared 0 of 50" in done.stdout


def test_a_keys_daily_limit_makes_no_answer_wrong(ghost, model):
    model.script = lambda body: right(body, usage=(100, 20))
    ghost.configure(node(model), key("admin", daily_tokens=1500))
    doubling(20)
    result = evaluate(ghost, status=1)
    assert "daily_tokens" in result["stopped"]
    assert not any(cell["right"] is False for row in result["results"] for cell in row["answers"])


def test_the_job_file_reaches_every_job_and_nobody_is_asked_to_approve(ghost, model, tmp_path):
    model.script = by_turn(calling(("write_file", {"path": "a", "content": ""})), vote(0))
    ghost.configure(node(model), table("[tools]", approve=["write_file"]))
    doubling(1)
    job = {"system": "Be brief.", "tools": ["write_file"], "samples": 2, "stop": "never"}
    (tmp_path / "job.json").write_text(json.dumps(job))
    assert evaluate(ghost, "--job", "job.json")["spent"]["calls"] == 6
    assert all("Be brief." in call["messages"][0]["content"] for call in model.calls)
    assert "nobody approves" in model.calls[-1]["messages"][-1]["content"]


def test_the_report_is_self_contained_and_escapes_markup(ghost, model, tmp_path):
    markup = '<script>alert(1)</script><img src="x"> &amp; {advice}'
    model.script = vote(markup)
    ghost.configure(node(model))
    done = ghost.run("eval", "-", stdin=json.dumps({"task": markup, "expected": markup + "!"}))
    assert "Report: tasks-eval.html" in done.stdout
    tags, texts = Counter(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.update([tag, *dict(attributes)])

        def handle_data(self, data):
            texts.append(data)

    Reader().feed((tmp_path / "tasks-eval.html").read_text())
    assert not {"script", "img", "link", "src", "href"} & set(tags)
    assert tags["circle"] == 2 and sum(markup in text for text in texts) == 4


def test_wrong_usage_is_refused_before_anything_is_paid(ghost, model, tmp_path):
    ghost.configure(node(model))
    doubling(2)
    (tmp_path / "gap.csv").write_text("task,answer\na,1\nb,\n")
    (tmp_path / "job.json").write_text('{"sistem": ""}')
    with open("huge.csv", "w") as huge:
        huge.truncate(65 << 20)
    for arguments, cause in [
        (["nowhere.csv"], "cannot read nowhere.csv"),
        (["gap.csv"], "line 3 has no expected answer"),
        (["huge.csv"], "64 MiB"),
        (["tasks.jsonl", "--swarm", "vote,bees"], "bees"),
        (["tasks.jsonl", "--swarm", "vote,verify"], "`check`"),
        (["tasks.jsonl", "--task-column", "text"], "`question`"),
        (["tasks.jsonl", "--job", "job.json"], "`system`"),
        (["tasks.jsonl", "--report", "tasks.jsonl"], "overwrite"),
        (["tasks.jsonl", "--report", "no/such.html"], "does not exist"),
        (["tasks.jsonl", "--budget-usd", "1"], "no price"),
    ]:
        done = ghost.run("eval", *arguments)
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr, done.stderr
    assert not model.calls and evaluate(ghost)["compared"] == 2


@pytest.mark.slow
def test_a_full_server_is_waited_for(ghost, model):
    model.script = gate = Gate(vote(0))
    ghost.serve(node(model), table("[server]", max_runs=1))
    doubling(1)
    ghost.submit(samples=1)
    running = ghost.spawn("eval", "tasks.jsonl")
    assert any("asks for a pause" in line for line in running.stderr)
    gate.release()
    assert "Compared 1 of 1" in running.communicate(timeout=60)[0]


def test_what_a_killed_command_had_paid_still_counts(ghost, model):
    model.script = in_turn(vote(0), vote(0), vote(0), Response([HANG]))
    ghost.configure(node(model, max_concurrent=1))
    doubling(1)
    running = ghost.spawn("eval", "tasks.jsonl", "--concurrency", "1")
    until(lambda: len(model.calls) == 4)
    with closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db:
        done = "SELECT count(*) FROM runs WHERE kind = 'worker' AND status = 'done'"
        until(lambda: db.execute(done).fetchone() == (3,))
    running.kill()
    running.wait()
    model.script = right
    assert evaluate(ghost)["spent"]["total_tokens"] >= 15 * (len(model.calls) - 1)


def test_strategies_can_be_added_and_each_gets_only_the_fields_that_it_takes(ghost, model):
    model.script = vote(0)
    ghost.configure(node(model))
    doubling(1)
    first = evaluate(ghost)["results"][0]["answers"]
    with open("job.json", "w") as job:
        json.dump({"parts": ["Left half", "Right half"]}, job)
    result = evaluate(ghost, "--swarm", "vote,merge", "--job", "job.json")
    scores = [(each["name"], each["right"]) for each in result["strategies"]]
    assert scores == [("single", 1), ("vote", 1), ("merge", 1)]
    assert result["results"][0]["answers"][:2] == first and "Left half" in str(model.calls)
