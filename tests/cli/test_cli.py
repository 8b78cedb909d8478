"""The commands `ask` and `doctor`."""

import json
import signal

import pytest
from harness import KEY, key, node, until
from scripted import HANG, Gate, Response, refuse, say, vote


def test_ask_prints_the_answer_alone_on_standard_output(ghost, model):
    model.script = say("Hel", "lo\x1b[2J")
    ghost.env["GHOST_UPSTREAM_KEY"] = "upstream-secret"
    done = ghost.run("ask", "-", "--upstream-url", model.url, "--model", "m", stdin="piped")
    assert (done.returncode, done.stdout) == (0, "Hello[2J\n") and "15 tokens" in done.stderr
    assert (model.calls[0]["model"], model.calls[0]["messages"][-1]["content"]) == ("m", "piped")
    assert model.keys == ["Bearer upstream-secret"]


def test_ask_swarm_prints_only_the_answer_into_a_pipe(ghost, model, tmp_path):
    model.script = vote("Paris")
    ghost.configure(node(model))
    done = ghost.run("ask", "--swarm", "vote", "--samples", "5", "Capital?")
    assert done.stdout == "Paris\n"
    assert done.stderr.endswith(
        "Votes (3 drawn, decided):\n    3  Paris\nUsed 45 tokens in 3 calls\n"
    )

    job = tmp_path / "job.json"
    job.write_text('{"task": "Capital?",\r\n"samples": 9, "stop": "never"}', "utf-8-sig")
    run = json.loads(ghost.run("ask", "--job", str(job), "--samples", "4", "--json").stdout)
    assert run["votes"] == [{"answer": "Paris", "count": 4}]


def test_exit_status_tells_failure_from_wrong_usage(ghost, model):
    model.script = refuse(401, "no")
    ghost.configure(node(model))
    for arguments, status, cause in [
        (["Hi"], 1, "401"),
        (["Hi", "--swarm", "vote"], 1, "401"),
        (["Hi", "--budget-usd", "1"], 2, "no price"),
        (["Hi", "--swarm", "bees"], 2, "vote"),
        ([" "], 2, "empty"),
        (["Hi", "--config", "nowhere.toml"], 2, "nowhere.toml"),
        (["Hi", "--upstream-url", "localhost:1"], 2, "http://"),
    ]:
        done = ghost.run("ask", *arguments)
        assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr, done.stderr


def test_ask_uses_the_server_that_holds_the_folder_or_the_one_named(ghost, model, tmp_path):
    model.script = Response([HANG])
    ghost.serve(node(model))
    asking = ghost.spawn("ask", "Hi")
    until(lambda: ghost.status()["runs"]["calls_in_flight"])
    asking.kill()
    model.script = say("Hi")
    remote = ["ask", "Hi", "--data-dir", str(tmp_path / "other"), "--url", ghost.url, "--api-key"]
    assert ghost.run(*remote, KEY).stdout == "Hi\n"
    assert ghost.run(*remote, "wrong").returncode == 1


@pytest.mark.parametrize("with_server", [False, True])
def test_ctrl_c_cancels_the_job(ghost, model, with_server):
    model.script = Response([HANG])
    (ghost.serve if with_server else ghost.configure)(node(model))
    asking = ghost.spawn("ask", "--swarm", "vote", "Hi")
    assert "Asking 3" in asking.stderr.readline()
    asking.send_signal(signal.SIGINT)
    assert asking.wait(20) == 1
    [run] = (ghost if with_server else ghost.serve()).get("/api/runs")["data"]
    assert run["status"] == "cancelled"


def test_commands_work_side_by_side_and_a_server_leaves_their_runs_alone(ghost, model):
    model.script = gate = Gate(vote(1))
    ghost.configure(node(model))
    killed, *others = (ghost.spawn("ask", "--samples", "1", "Hi") for _ in range(3))
    until(lambda: model.waiting == 3)
    killed.kill()
    killed.wait()
    ghost.serve()
    gate.release()
    assert [other.wait(20) for other in others] == [0, 0]
    assert sorted(run["status"] for run in ghost.get("/api/runs")["data"]) == [
        "done",
        "done",
        "failed",
    ]
    assert len(model.calls) == 3


def test_a_command_does_not_resume_the_servers_runs(ghost, model):
    model.script = Response([HANG])
    job = ghost.serve(node(model)).job(samples=1)
    until(lambda: model.calls)
    ghost.stop(signal.SIGKILL)
    model.script = vote(1)
    assert ghost.run("ask", "Hi").returncode == 0 and len(model.calls) == 2
    assert ghost.serve().ended(job["id"])["status"] == "done"


def test_commands_at_once_share_one_daily_budget(ghost, model):
    model.script = lambda body: say("Hi", usage=(10, body["max_tokens"]))
    ghost.configure(node(model), key("admin", daily_tokens=1000))
    asking = [ghost.spawn("ask", "Hi") for _ in range(4)]
    assert sorted(each.wait(30) for each in asking) == [0, 1, 1, 1]


def test_doctor_tells_a_healthy_node_from_one_that_is_down(ghost, models):
    up, down = models(), models()
    down.close()
    ghost.configure(node(up, name="up"), node(down, name="down"))
    done = ghost.run("doctor", "--json")
    checks = {each["check"]: each for each in json.loads(done.stdout)["checks"]}
    assert (done.returncode, checks["node up"]["status"], len(up.calls)) == (1, "ok", 1)
    assert "Is the model server running?" in checks["node down"]["message"]
