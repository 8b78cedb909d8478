"""Projects, approvals and reports in Slack."""

import json
import signal

import pytest
from autonomy import complete, created, verified, write
from harness import as_key, asked, error_of, key, node, results, table, until
from scripted import (
    by_turn,
    calling,
    refuse,
    say,
)
from slack_app import ANN, BOB, EVE, TEAM, config, then_report


def is_delivered(ghost, run):
    return ghost.get(f"/api/runs/{run['id']}/deliveries")["data"][0]["status"] == "delivered"


def buttons(slack):
    return until(lambda: [message for message in slack.ours() if message.get("blocks")])[-1]


def test_project_commands_work_by_slash_and_by_mention(
    ghost, slack, model, serve, wait_for_replies
):
    serve()
    assert slack.command(ANN, "new Moon: land there", "DWITHBOB") is None
    assert slack.command(ANN, "new Shed", "COPS") == {"response_type": "in_channel"}
    wait_for_replies()
    told = {message["channel"]: message["text"] for message in slack.ours()}
    assert "project Moon" in told["DANN"] and "project Shed" in told["COPS"]
    (listed,) = wait_for_replies(slack.mention(BOB, "/project list"))
    assert "Shed" in listed and "Moon" not in listed and not model.calls

    slack.command(ANN, "new Lost", "CAWAY")
    wait_for_replies()
    assert "invite the app" in slack.responses[0]["text"]
    assert len(ghost.get("/api/projects", TEAM)["data"]) == 2

    file = slack.share("plan.txt", b"oak")
    model.script = then_report(("read_file", {"path": f"slack/{file['id']}/plan.txt"}), write("b"))
    assert "oak" in wait_for_replies(slack.mention(ANN, "read", files=[file]))[0]
    assert [upload[2] for upload in slack.uploads] == ["b"], "both in the project's folder"


@pytest.mark.slow
def test_advancing_a_project_asks_and_reports_where_it_was_started(ghost, slack, model, serve):
    model.script = verified(by_turn(calling(write("wall.txt")), complete("Built")))
    serve(table("[tools]", approve=["write_file"]))
    for command in ["new Shed", "task add Build a wall", "advance"]:
        slack.command(ANN, command, "COPS")
    question = buttons(slack)
    (run,) = ghost.get("/api/runs", kind="project")["data"]
    until(lambda: is_delivered(ghost, run))
    ghost.crash_and_restart()
    slack.press(BOB, question, "Approve")
    until(lambda: slack.ephemerals)
    slack.press(ANN, question, "Approve")
    report = until(lambda: [each for each in slack.ours() if each["text"].startswith("*Shed*")])
    assert report[0]["channel"] == "COPS"
    assert ghost.ended(run["id"])["completed_tasks"] == ["t1"]
    assert sum("May I call" in message["text"] for message in slack.ours()) == 1


def test_only_the_asker_can_answer_an_approval(ghost, slack, model, serve, wait_for_replies):
    model.script = then_report(write("a.txt", "<!channel> " + "x" * 4000))
    serve(table("[tools]", approve=["write_file"]))
    message = slack.mention(ANN, "write")
    question = buttons(slack)
    shown = dict(question)
    assert "".join(slack.replies(message)).count("x") >= 4000, "all of the call can be read"
    assert [name for each in slack.ours() for name in each["notifies"]] == [f"@{ANN}"]
    for other in (BOB, EVE):
        slack.press(other, question, "Approve")
    until(lambda: len(slack.ephemerals) == 2)
    assert all("only the person who asked" in text for *_, text in slack.ephemerals)
    assert len(ghost.get("/api/approvals")["data"]) == 1

    slack.press(ANN, question, "Approve")
    until(lambda: question["blocks"] == [])
    wait_for_replies()
    assert question["text"].endswith("```\n*Approved.*") and len(slack.uploads) == 1
    question["text"] = ""
    slack.press(ANN, shown, "Refuse")
    assert until(lambda: question["text"]).endswith("*Approved.*"), "the first answer stands"


def test_a_call_is_refused_by_a_button_or_by_a_timeout(
    ghost, slack, model, serve, wait_for_replies
):
    model.script, approve = then_report(write("a.txt")), table("[tools]", approve=["write_file"])
    serve(approve)
    message = slack.write(ANN, "write")
    slack.press(ANN, buttons(slack), "Refuse")
    assert "refused" in wait_for_replies(message)[0]
    ghost.reconfigure(*config(slack, model, approve, approval_time="1ms"))
    assert "nobody answered in time" in wait_for_replies(slack.write(BOB, "write"))[0]
    assert not slack.uploads


@pytest.mark.slow
def test_a_schedule_reports_to_a_channel_once_whatever_fails(
    ghost, slack, model, serve, wait_for_replies
):
    model.script = by_turn(calling(write("sales.csv", "1")), say("**Up** @here\n\n" + "ok " * 999))
    serve()
    ghost.tell("The sales secret is zebra", headers=TEAM)
    slack.failures["files.completeUploadExternal"] = [500] * 1000
    fields = {"name": "Sales *daily*", "prompt": "The sales secret?", "webhook": "slack:COPS"}
    schedule = created(ghost, "/api/schedules", TEAM, every="1d", **fields)
    run = ghost.post(f"/api/schedules/{schedule['id']}/run", TEAM, wait=True)
    until(lambda: slack.called("files.completeUploadExternal"))
    ghost.stop(signal.SIGKILL)
    slack.failures.clear()
    ghost.serve()
    until(lambda: is_delivered(ghost, run))
    first, *rest = slack.ours()
    assert first["text"].startswith("*Sales *daily**\n\n*Up*") and "thread_ts" not in first
    assert {each["thread_ts"] for each in rest} == {first["ts"]} and not first["notifies"]
    assert "".join(each["text"] for each in slack.ours()).count("ok") == 999
    assert slack.uploads == [("COPS", first["ts"], "sales.csv", b"1")]
    assert "zebra" not in json.dumps(model.calls)

    model.script = say("Because")
    wait_for_replies(slack.mention(BOB, "why?", thread=first))
    assert "*Up*" in asked(model.calls[-1])


def test_a_schedule_that_is_asked_for_in_slack_reports_there(
    ghost, slack, model, serve, wait_for_replies
):
    routine = {"action": "create", "every_minutes": 60, "prompt": "Stretch"}
    model.script = then_report(("manage_schedules", routine))
    serve()
    wait_for_replies(slack.mention(BOB, "remind us"))
    wait_for_replies(slack.write(ANN, "remind me"))
    private, shared = ghost.get("/api/schedules", TEAM)["data"]
    assert (private["webhook"], shared["webhook"]) == ("slack:UANN", "slack:COPS/UBOB")

    model.script = lambda body: say("Now") if results(body) else calling(write("pose.txt"))
    ghost.post(f"/api/schedules/{private['id']}/run", TEAM, wait=True)
    assert until(lambda: slack.uploads)[0][0] == "DANN"
    assert slack.ours()[-1]["text"] == "*Stretch*\n\nNow"

    model.script = refuse(400, "no")
    for _ in range(3):
        ghost.post(f"/api/schedules/{shared['id']}/run", TEAM, wait=True)
    assert ghost.get(f"/api/schedules/{shared['id']}", TEAM)["paused"]
    told = [" is failed: ", " is paused: "]
    until(lambda: [sum(word in each["text"] for each in slack.ours()) for word in told] == [3, 1])


def test_a_slack_webhook_address_is_checked_when_it_is_set(ghost, slack, model, serve):
    def refusal(webhook, headers=TEAM):
        fields = {"every": "1d", "prompt": "x", "webhook": webhook}
        response = ghost.http.post("/api/schedules", json=fields, headers=headers)
        return error_of(response, 400)["message"]

    serve(key("other"))
    assert "slack.channels" in refusal("slack:CLOBBY")
    assert "slack.users" in refusal("slack:UEVE") and "slack.users" in refusal("slack:COPS/UEVE")
    assert "by its id" in refusal("slack:#ops") and "by its id" in refusal("slack:UEVE/UANN")
    assert "slack.spend_as" in refusal("slack:COPS", as_key("other"))
    ghost.reconfigure(node(model), key("team"))
    assert "no `[slack]`" in refusal("slack:COPS")


def test_a_goal_that_reports_to_a_channel_recalls_nothing_unasked(ghost, slack, model, serve):
    serve(), ghost.tell("My locker code is zebra", headers=TEAM, user="slack:UANN")
    model.script = verified(by_turn(complete("Done")))
    goal = {"goals": ["Tell my locker code"], "user": "slack:UANN", "webhook": "slack:COPS"}
    ghost.post("/api/goals", TEAM, wait=True, **goal)
    until(lambda: [message for message in slack.ours() if "Done" in message["text"]])
    assert "zebra" not in json.dumps(model.calls)
    ghost.post("/api/goals", TEAM, wait=True, memory=True, **goal)
    assert "zebra" in json.dumps(model.calls)
