"""`ghostswarm batch`, with a server and without."""

import csv
import io
import json
import re
import signal

import pytest
from autonomy import sandbox
from harness import asked, node, table, until
from scripted import HANG, Response, in_turn, refuse, say, vote

TASK = "--task", "Say the number in: {{text}}"


def number(call):
    return int(re.search(r"item (\d+)", asked(call))[1])


def echo(call):
    return vote(number(call), usage=(100, 100))


def items(folder, count):
    path = folder / "items.csv"
    path.write_text("id,text\n" + "".join(f"i{n},item {n}\n" for n in range(count)))
    return path


def read(text, **options):
    return list(csv.DictReader(io.StringIO(text), **options))


def answers(done):
    return [row["answer"] for row in read(done.stdout)]


@pytest.fixture(params=["server", "own runtime"])
def ghost_in_each_mode(request, ghost, model):
    model.script = echo
    price = {"input": 1000, "output": 1000}
    ghost.configure(node(model, max_concurrent=2, max_output_tokens=100, usd_per_million=price))
    return ghost.serve() if request.param == "server" else ghost


def test_a_spreadsheets_file_comes_back_with_its_own_columns_and_no_formula(ghost, model, tmp_path):
    model.script = in_turn(vote("=1+1"), vote("no"), vote("=1+1"))
    ghost.configure(node(model, max_concurrent=1))
    source, output, job = tmp_path / "in.csv", tmp_path / "out.csv", tmp_path / "job.json"
    lines = ["Tickets", "", "Text;Status;Answer;Sum", '"@café\r\nagain";open;-;-3,5', ";;;"]
    source.write_bytes("\r\n".join(lines).encode("cp1252"))
    job.write_text(json.dumps({"task": "Sort {text}", "samples": 3, "stop": "never"}))

    options = "--encoding", "windows-1252", "--json"
    done = ghost.run("batch", source, "--job", job, "--output", output, *options)
    assert done.returncode == 0 and "disagreed on 1" in done.stderr, done.stderr
    assert json.loads(done.stdout)["counts"] == {"total": 1, "done": 1, "failed": 0}
    assert "Sort @café\nagain" in asked(model.calls[0])
    assert read(output.read_text("utf-8-sig"), delimiter=";") == [
        {"Text": "'@café\nagain", "Status": "open", "Answer": "-", "Sum": "-3,5"}
        | {"ghost_answer": "'=1+1", "agreement": "0,66", "samples_used": "3"}
        | {"valid_samples": "3", "ghost_status": "done", "error": ""}
    ]


def test_a_file_in_another_encoding_is_read_only_once_that_is_named(ghost, model, tmp_path):
    model.script = in_turn(vote("fruit"))
    ghost.configure(node(model))
    source, job = tmp_path / "stock.csv", tmp_path / "job.json"
    source.write_bytes("товар,цена\nяблоки,3\n".encode("cp1251"))
    job.write_text(json.dumps({"task": "Sort {{товар}}", "samples": 1}))

    refused = ghost.run("batch", source, "--job", job)
    assert refused.returncode == 2 and "line 1" in refused.stderr and "--encoding" in refused.stderr
    unknown = ghost.run("batch", source, "--job", job, "--encoding", "klingon")
    assert unknown.returncode == 2 and "windows-1251" in unknown.stderr
    assert not model.calls

    done = ghost.run("batch", source, "--job", job, "--encoding", "windows-1251")
    assert done.returncode == 0, done.stderr
    assert "Sort яблоки" in asked(model.calls[0])
    assert [(row["товар"], row["answer"]) for row in read(done.stdout)] == [("яблоки", "fruit")]


def test_json_lines_keep_their_values_and_a_failed_row_is_named(ghost, model):
    model.script = lambda call: refuse(400, "too rude") if number(call) == 2 else echo(call)
    ghost.configure(node(model))
    given = [
        {"task": "item 1", "id": 10**25, "tags": ["a"], "text": "mine"},
        {"id": "b", "task": "item 2"},
    ]
    done = ghost.run("batch", "-", stdin="\n".join(map(json.dumps, given)))
    assert done.returncode == 1 and re.search("line 2: .*too rude", done.stderr), done.stderr
    first, second = map(json.loads, done.stdout.splitlines())
    assert list(first.items())[:4] == list(given[0].items())
    assert (first["answer"], first["agreement"]) == ("1", 1) and "Let me" in first["ghost_text"]
    assert (second["status"], second["error"]["code"]) == ("failed", "invalid_request")


@pytest.mark.slow
def test_a_larger_budget_resumes_the_batch_and_only_changed_tasks_are_paid_for_again(
    ghost_in_each_mode, model, tmp_path
):
    command = "batch", items(tmp_path, 10), *TASK
    short = ghost_in_each_mode.run(*command, "--budget-usd", "3")
    assert short.returncode == 1 and "larger --budget-usd" in short.stderr, short.stderr
    assert re.search(r"[1-4] of 10 rows, \$2\.\d+ spent, about \$6.00 in all", short.stderr)
    assert [row["status"] for row in read(short.stdout)][::9] == ["done", "pending"]

    for _ in range(2):
        done = ghost_in_each_mode.run(*command, "--budget-usd", "10")
        assert done.returncode == 0, done.stderr
        assert answers(done) == list("0123456789") and len(model.calls) == 30
    assert "kept results" in done.stderr

    assert ghost_in_each_mode.run(*command, "--fresh").returncode == 0 and len(model.calls) == 60
    command[1].write_text("id,text\ni0,item 7\n")
    assert answers(ghost_in_each_mode.run(*command)) == ["7"]


@pytest.mark.slow
def test_the_same_command_does_only_the_row_that_failed(ghost_in_each_mode, model, tmp_path):
    command = "batch", items(tmp_path, 6), *TASK
    model.script = lambda call: refuse(500, "it broke") if number(call) == 4 else echo(call)
    first = ghost_in_each_mode.run(*command)
    assert first.returncode == 1 and "only the failed rows" in first.stderr, first.stderr

    model.script, calls = echo, len(model.calls)
    done = ghost_in_each_mode.run(*command)
    assert done.returncode == 0 and answers(done) == list("012345"), done.stderr
    assert list(map(number, model.calls[calls:])) == [4] * 3


@pytest.mark.slow
def test_the_same_command_finishes_a_batch_that_ran_out_of_credit(
    ghost_in_each_mode, model, tmp_path
):
    command = "batch", items(tmp_path, 40), *TASK
    model.script = lambda call: refuse(400, "No credit") if model.calls[30:] else echo(call)
    first = ghost_in_each_mode.run(*command)
    assert first.returncode == 1 and "No credit" in first.stderr, first.stderr
    assert "failed" not in {row["status"] for row in read(first.stdout)}

    model.script = echo
    done = ghost_in_each_mode.run(*command)
    assert done.returncode == 0 and answers(done) == [str(n) for n in range(40)], done.stderr
    assert {row["agreement"] for row in read(done.stdout)} == {"1"}


def test_a_row_whose_check_never_passed_is_not_called_done(ghost, model, docker, tmp_path):
    model.script = lambda call: say(f"```\n{number(call)}\n```")
    ghost.configure(node(model), sandbox())
    check = {"command": "grep -q 1 answer.txt", "answer_file": "answer.txt"}
    (job := tmp_path / "job.json").write_text(json.dumps({"check": check, "samples": 1}))
    done = ghost.run("batch", items(tmp_path, 2), *TASK, "--job", job)
    assert done.returncode == 1 and "no candidate passed" in done.stderr, done.stderr
    assert [row["status"] for row in read(done.stdout)] == ["unverified", "done"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
@pytest.mark.slow
def test_after_a_signal_the_same_command_resumes_the_batch(
    ghost_in_each_mode, model, tmp_path, how
):
    command, stopped = ("batch", items(tmp_path, 20), *TASK), []

    def script(call):
        if len(model.calls) > 30:
            until(lambda: stopped)
        return echo(call)

    model.script = script
    first = ghost_in_each_mode.spawn(*command)
    until(lambda: len(model.calls) >= 32 and model.waiting == 2)
    assert "another `ghostswarm batch`" in ghost_in_each_mode.run(*command).stderr
    first.send_signal(how)
    while how == signal.SIGINT and "Pausing" not in first.stderr.readline():
        assert first.poll() is None
    if how == signal.SIGKILL:
        first.wait()
    stopped.append(True)
    first.communicate()
    assert first.returncode == (1 if how == signal.SIGINT else -how)

    done = ghost_in_each_mode.run(*command)
    assert done.returncode == 0 and answers(done) == [str(n) for n in range(20)], done.stderr
    # Only a runtime that is killed loses its calls in flight.
    assert len(model.calls) == 60 + 2 * (how == signal.SIGKILL and not ghost_in_each_mode.process)


def test_a_server_takes_over_a_killed_commands_batch_only_when_told_to(ghost, model, tmp_path):
    model.script = Response([HANG])
    ghost.configure(node(model))
    command = "batch", items(tmp_path, 3), *TASK
    first = ghost.spawn(*command)
    until(lambda: model.calls)
    first.kill()
    first.communicate()
    model.script = echo
    (batch,) = ghost.serve().get("/api/swarm/batches")["data"]
    assert (batch["status"], batch["error"]["code"]) == ("waiting", "interrupted")
    done = ghost.run(*command)
    assert answers(done) == ["0", "1", "2"] and batch["id"] in done.stderr


@pytest.mark.slow
def test_bad_input_is_reported_with_its_line_before_anything_is_spent(ghost, model, tmp_path):
    ghost.serve(node(model), table("[server]", max_body="2KB"))
    path = tmp_path / "in.csv"
    for text, flags, words in [
        ("id,text\na,1\n\nb,2\na,3\n", TASK, "line 5: the id `a` is a duplicate of line 2"),
        ("Export\nid,body\na,1\n", TASK, "line 2, taken as the header: there is no column `text`"),
        ('{"text": "a"}\n{"txet": "b"}', TASK, "line 2: there is no column `text` among `txet`"),
        ("id,text\na,1\n,2\n", TASK, "line 3: the id is empty"),
        ("id,text\na,\n", TASK, "line 2: there is nothing in `text`"),
        ("id,text\na\n", TASK, "line 2: the row ends before the column `text`"),
        ("id,text\na,1\n", (), "with --task"),
        ("id,text\na,1\n", ("--task", "Sort it"), "names no column"),
        ("id,text\na,1\n", (*TASK, "--id-column", "key"), "no column `key`"),
        ("id,text\na,1\n", (*TASK, "--output", path), "would overwrite the input"),
        ("id,text\na,1\n", (*TASK, "--budget-usd", "1"), "no price"),
        ("text\n" + "words " * 3_000_000, TASK, "split the file"),
    ]:
        path.write_text(text)
        done = ghost.run("batch", path, *flags)
        assert (done.returncode, done.stdout) == (2, "") and words in done.stderr, done.stderr
    assert not model.calls
