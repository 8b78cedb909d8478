"""Schedules, and the webhooks that report the end of a run."""

import json
import signal
import sqlite3
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from autonomy import complete, created, opening, run_goal, steps, verified, write
from harness import KEY, as_key, asked, error_of, key, node, results, table, until
from scripted import Gate, by_turn, calling, refuse, say, vote
from standardwebhooks import Webhook, WebhookVerificationError


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        self.send_response(server.status)
        server.got.append((body, dict(self.headers)))
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    server.status, server.got, host = 200, [], f"127.0.0.1:{server.server_port}"
    server.url, server.allowed = f"http://{host}/hook", table("[web]", allow_hosts=[host])
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def schedule(ghost, **fields):
    return f"/api/schedules/{created(ghost, '/api/schedules', **fields)['id']}"


def firings(ghost, path):
    return ghost.get("/api/runs", schedule_id=path.split("/")[-1])["data"][::-1]


def deliveries(ghost, run):
    return ghost.get(f"/api/runs/{run['id']}/deliveries")["data"]


@pytest.mark.slow
def test_each_firing_is_a_run_that_is_shown_what_the_last_one_found(ghost, model):
    model.script = lambda _: say(f"Report {len(model.calls)}")
    path = schedule(ghost.serve(node(model)), every="1s", prompt="What is new?", user="ann")
    ghost.answer()
    until(lambda: len(model.calls) >= 4)
    assert ghost.http.patch(path, json={"paused": True}).json()["next_at"] is None
    runs = firings(ghost, path)
    assert [run["text"] for run in runs[:2]] == ["Report 2", "Report 3"] and runs[0][
        "user"
    ] == "ann"
    assert "Report" not in asked(model.calls[1]) and "Report 2" in asked(model.calls[2])
    assert ghost.recalled("new report", user="ann") == []


@pytest.mark.slow
def test_a_job_and_a_goal_can_be_scheduled_and_run_now(ghost, model):
    ghost.serve(node(model))
    job = schedule(ghost, cron="30 2 1 1 *", timezone="Asia/Tokyo", job={"task": "6 * 7?"})
    assert ghost.get(job)["next_at"].endswith("-12-31T17:30:00Z")
    model.script, before = vote(42), ghost.get(job)["next_at"]
    assert ghost.post(f"{job}/run", wait=True)["answer"] == "42"
    assert ghost.get(job)["next_at"] == before

    model.calls.clear()
    model.script = verified(complete("Two new stars"))
    soon = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
    goal = schedule(ghost, at=soon, goal={"goals": ["Count"], "output": "{date}.md"})
    [run] = until(lambda: firings(ghost, goal))
    assert ghost.ended(run["id"])["artifacts"][0]["path"] == f"{run['created_at'][:10]}.md"
    assert ghost.get(goal)["status"] == "finished"
    ghost.post(f"{goal}/run", wait=True)
    assert "Two new stars" in opening(steps(model)[1])
    changed = ghost.http.patch(goal, json={"every": "1d", "prompt": "Hi"}).json()
    assert (changed["status"], "at" in changed, "goal" in changed) == ("active", False, False)


@pytest.mark.slow
def test_a_firing_never_overlaps_its_predecessor_even_across_a_kill(ghost, model):
    model.script = gate = Gate(say("Done"))
    path = schedule(ghost.serve(node(model)), every="1s", prompt="Work")
    [first] = until(lambda: firings(ghost, path))
    until(lambda: model.calls)
    ghost.crash_and_restart()
    until(
        lambda: (
            datetime.fromisoformat(ghost.get(path)["next_at"])
            < datetime.now(UTC) - timedelta(seconds=2)
        )
    )
    assert error_of(ghost.http.post(f"{path}/run"), 409) and len(firings(ghost, path)) == 1
    gate.release()
    until(lambda: len(firings(ghost, path)) > 1)
    ended, second = firings(ghost, path)[:2]
    assert (ended["id"], ended["status"]) == (first["id"], "done")
    assert datetime.fromisoformat(second["created_at"]) >= datetime.fromisoformat(ended["ended_at"])


def test_a_server_that_was_down_over_fifty_firings_catches_up_once(ghost, model):
    path = schedule(ghost.serve(node(model)), every="1h", prompt="Work")
    due = ghost.get(path)["next_at"]
    ghost.stop(signal.SIGKILL)
    with sqlite3.connect(ghost.home / "ghostswarm.db") as db:
        db.execute("UPDATE schedules SET next_at = next_at - 50 * 3600000")
    db.close()
    assert ghost.run("ask", "Hi").returncode == 0 and len(model.calls) == 1, "a command fires none"
    ghost.serve()
    [run] = until(lambda: firings(ghost, path))
    ghost.ended(run["id"])
    ghost.crash_and_restart()
    assert ghost.get(path)["next_at"][:19] == due[:19] and len(firings(ghost, path)) == 1


@pytest.mark.slow
def test_a_schedule_that_keeps_failing_pauses_itself_and_says_so(ghost, model, hook):
    model.script = refuse(400, "the model is retired")
    path = schedule(
        ghost.serve(node(model), hook.allowed), every="1s", prompt="Hi", webhook=hook.url
    )
    until(lambda: len(hook.got) == 4)
    paused = ghost.get(path)
    assert paused["status"] == "paused" and "the model is retired" in paused["pause_reason"]
    events = sorted(json.loads(body)["event"] for body, _ in hook.got)
    assert events == ["run.failed"] * 3 + ["schedule.paused"]
    model.script = say("Back")
    assert ghost.http.patch(path, json={"paused": False}).json()["failures"] == 0
    until(lambda: firings(ghost, path)[-1]["status"] == "done")


@pytest.mark.slow
def test_the_schedule_of_a_key_that_is_gone_spends_nothing(ghost, model):
    ghost.serve(node(model), key("ann"))
    made = created(ghost, "/api/schedules", as_key("ann"), every="3s", prompt="Hi")
    ghost.reconfigure(node(model))
    until(lambda: "a schedule is paused" in ghost.log)
    ghost.reconfigure(node(model), key("ann"))
    paused = until(
        lambda: (
            ghost.http.get(f"/api/schedules/{made['id']}", headers=as_key("ann"))
            .json()
            .get("pause_reason")
        )
    )
    assert "`ann`" in paused and not model.calls


@pytest.mark.parametrize(
    "fields, param, said",
    [
        ({"cron": "0 0 30 2 *"}, "cron", "never fires"),
        ({"cron": "61 * * * *"}, "cron", "minute, hour"),
        ({"cron": "* * * * *", "timezone": "Paris"}, "timezone", "Europe/Paris"),
        ({"every": "500ms"}, "every", "1s"),
        ({"every": "often"}, "every", "duration"),
        ({"at": "2020-01-01T00:00:00Z"}, "at", "past"),
        ({"at": "2040-03-25 02:30", "timezone": "Europe/Paris"}, "at", "skipped"),
        ({"every": "1h", "cron": "* * * * *"}, "cron", "exactly one"),
        ({"every": "1h", "job": {"task": "x"}}, "prompt", "exactly one"),
        ({"every": "1h", "prompt": None, "job": {"task": "x", "node": "nope"}}, "node", "nope"),
        ({"every": "1h", "prompt": None, "goal": {"goals": []}}, "goals", "1 to"),
    ],
)
def test_a_schedule_that_could_not_work_is_refused(ghost, model, fields, param, said):
    response = ghost.serve(node(model)).http.post("/api/schedules", json={"prompt": "Hi"} | fields)
    error = error_of(response, 400)
    assert error["param"] == param and said in error["message"]


def test_the_agent_schedules_within_its_own_tools_and_its_owners_limit(ghost, model):
    def create(**when):
        return ("manage_schedules", {"action": "create", "prompt": "Water the plants"} | when)

    calls = create(cron="* * * * *"), create(cron="0 8 * * *"), create(every_minutes=60)
    model.script = by_turn(calling(*calls), say("Set."))
    ghost.serve(node(model), table("[schedules]", per_owner=1))
    limits = {"tools": ["manage_schedules"], "budget": {"tokens": 90_000}}
    ghost.answer("Remind me", user="ann", ghost=limits)
    too_fast, made, too_many = results(model.calls[-1])
    assert "every 5 minutes" in too_fast and "T08:00:00Z" in made and "per_owner" in too_many
    [listed] = ghost.get("/api/schedules", user="ann")["data"]
    assert listed["tools"] == ["manage_schedules"]
    fired = ghost.post(f"/api/schedules/{listed['id']}/run", wait=True)
    assert fired["budget"]["tokens"] == 90_000
    assert all("only list and pause" in result for result in results(model.calls[-1]))
    run_goal(ghost, user="bob", max_iterations=2)
    assert all("only list and pause" in result for result in results(model.calls[-1]))
    assert schedule(ghost, every="1h", prompt="Hi", user="bob")


def test_a_firing_that_needs_an_approval_tells_its_webhook(ghost, model, hook):
    model.script = by_turn(calling(write("a")), say("Written"))
    ghost.serve(node(model), hook.allowed, table("[tools]", approve=["write_file"]))
    run = created(ghost, f"{schedule(ghost, every='1h', prompt='Write', webhook=hook.url)}/run")
    until(lambda: hook.got)
    [approval] = ghost.get("/api/approvals")["data"]
    ghost.post(f"/api/approvals/{approval['id']}", approve=True)
    until(lambda: len(hook.got) == 2)
    told = [json.loads(body) for body, _ in hook.got]
    assert [(each["id"], each["event"], each["status"]) for each in told] == [
        (run["id"], "run.waiting", "waiting"),
        (run["id"], "run.done", "done"),
    ]


@pytest.mark.slow
def test_a_webhook_is_signed_and_is_retried_across_a_kill_under_one_id(ghost, model, hook):
    model.script, hook.status = vote(42), 503
    run = ghost.serve(node(model), hook.allowed, key("ann")).job(webhook=hook.url, wait=True)
    until(lambda: "503" in (deliveries(ghost, run)[0]["error"] or ""))
    ghost.stop(signal.SIGKILL)
    hook.status = 204
    ghost.serve()
    until(lambda: deliveries(ghost, run)[0]["status"] == "delivered")
    assert len({headers["webhook-id"] for _, headers in hook.got}) == 1 < len(hook.got)

    secret = ghost.get("/api/webhooks/secret")["secret"]
    assert Webhook(secret).verify(*hook.got[-1]) == run | {"event": "run.done"}
    assert KEY not in str(hook.got)
    for other in [
        ghost.get("/api/webhooks/secret", as_key("ann")),
        ghost.post("/api/webhooks/secret"),
    ]:
        with pytest.raises(WebhookVerificationError):
            Webhook(other["secret"]).verify(*hook.got[-1])


def test_a_webhooks_address_is_checked_when_it_is_set_and_when_it_is_called(ghost, model, hook):
    model.script = gate = Gate(complete())
    ghost.serve(node(model))
    for url in [hook.url, hook.url.replace("127.0.0.1", "localhost")]:
        assert "web.allow_hosts" in error_of(ghost.submit(webhook=url), 400)["message"]
    assert error_of(ghost.chat(ghost={"webhook": hook.url}), 400)["param"] == "webhook"

    ghost.reconfigure(node(model), hook.allowed)
    run = until(
        lambda: (
            ghost.http.post("/api/goals", json={"goals": ["x"], "webhook": hook.url})
            .json()
            .get("id")
        )
    )
    ghost.reconfigure(node(model))
    until(lambda: ghost.submit(webhook=hook.url, samples=0).json()["error"]["param"] == "webhook")
    run = ghost.post(f"/api/runs/{run}/cancel")
    gate.release()
    until(lambda: "loopback" in (deliveries(ghost, run)[0]["error"] or ""))
    assert deliveries(ghost, run)[0]["event"] == "run.cancelled" and not hook.got


@pytest.mark.parametrize("status, outcome", [(307, "pending"), (410, "failed")])
def test_a_webhooks_redirect_is_not_followed_and_a_410_ends_the_attempts(
    ghost, model, hook, status, outcome
):
    model.script, hook.status = vote(42), status
    run = ghost.serve(node(model), hook.allowed).job(webhook=hook.url, wait=True)
    [delivery] = until(lambda: [each for each in deliveries(ghost, run) if each["attempts"]])
    assert delivery["status"] == outcome and str(status) in delivery["error"]
