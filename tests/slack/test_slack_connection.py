"""Staying connected to Slack, and losing nothing when that fails."""

import signal

import pytest
from autonomy import write
from fake_slack import APP_TOKEN, BOT_TOKEN, ME
from harness import node, skip_or_fail, until
from scripted import (
    Gate,
    say,
)
from slack_app import ANN, EVE, config, state, then_report


@pytest.mark.slow
def test_slacks_own_sdk_works_with_the_fake_server(slack):
    try:
        from slack_sdk import WebClient
        from slack_sdk.errors import SlackApiError
        from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler
        from slack_sdk.models.blocks import Block
        from slack_sdk.socket_mode import SocketModeClient
        from slack_sdk.socket_mode.response import SocketModeResponse
    except ImportError:
        skip_or_fail("there is no slack_sdk; scripts/venv installs it")
    retry = [RateLimitErrorRetryHandler()]
    web, got = WebClient(BOT_TOKEN, f"{slack.url}/api/", retry_handlers=retry), []
    client = SocketModeClient(APP_TOKEN, web_client=web)
    web.proxy = client.proxy = None

    def listener(client, request):
        got.append(request)
        client.send_socket_mode_response(SocketModeResponse(request.envelope_id))

    client.socket_mode_request_listeners.append(listener)
    client.connect()
    try:
        first = until(lambda: slack.links)[0]
        first.send({"type": "disconnect", "reason": "refresh_requested"})
        until(lambda: slack.links and first not in slack.links)
        question = slack.mention(ANN, "hi")
        until(lambda: not slack.unacked)
    finally:
        client.close()
    assert (got[0].type, got[0].payload["event"]["type"]) == ("events_api", "app_mention")

    slack.failures["chat.postMessage"] = [429]
    where = {"channel": "COPS", "thread_ts": question["ts"]}
    ts = web.chat_postMessage(text="a", **where)["ts"]
    web.chat_update(channel="COPS", ts=ts, text="b", blocks=[Block.parse({"type": "divider"})])
    web.files_upload_v2(filename="a.txt", content=b"abc", **where)
    thread = web.conversations_replies(channel="COPS", ts=question["ts"])["messages"]
    assert [message["text"] for message in thread] == [f"<@{ME}> hi", "b"]
    assert slack.uploads == [("COPS", question["ts"], "a.txt", b"abc")]
    web.token = "xoxb-wrong"
    with pytest.raises(SlackApiError, match="invalid_auth"):
        web.auth_test()


def test_an_event_is_acknowledged_first_and_answered_once_if_redelivered(
    ghost, slack, model, serve, wait_for_replies
):
    model.script = gate = Gate(say("Once"))
    serve()
    message = slack.mention(ANN, "hello")
    until(lambda: not slack.unacked and model.waiting)
    retry = {"retry_attempt": 1, "retry_reason": "timeout"}
    slack.acked(*slack.announce(message, **retry))
    gate.release()
    assert wait_for_replies(message) == ["Once"]
    ghost.crash_and_restart()
    slack.acked(*slack.announce(message, **retry))
    assert wait_for_replies(message) == ["Once"] and len(model.calls) == 1


@pytest.mark.slow
def test_an_answer_that_slack_could_not_take_is_posted_by_the_next_server(
    ghost, slack, model, serve, wait_for_replies
):
    serve()
    slack.failures["chat.update"] = [503] * 1000
    message = slack.write(ANN, "hello")
    until(lambda: len(slack.called("chat.update")) > 1)
    assert "503" in state(ghost)["last_error"]
    ghost.stop(signal.SIGKILL)
    slack.failures.clear()
    ghost.serve()
    assert wait_for_replies(message) == ["Hi"] and len(model.calls) == 1


@pytest.mark.slow
def test_the_app_reconnects_when_asked_and_when_cut_off_and_misses_nothing(
    ghost, slack, serve, wait_for_replies
):
    serve()
    (old,) = slack.links
    old.send({"type": "disconnect", "reason": "warning"})
    until(lambda: len(slack.links) == 2)
    event = {"type": "message", "channel": "DANN", "user": ANN, "text": "late", "ts": "1.5"}
    slack.envelope("events_api", {"event": event}, link=old)
    assert wait_for_replies(event) == ["Hi"] and state(ghost)["last_error"] is None

    slack.failures["apps.connections.open"] = [429, 500]
    for link in list(slack.links):
        link.cut()
    assert wait_for_replies(slack.write(ANN, "while away")) == ["Hi"]
    assert state(ghost)["connected"] and "500" in state(ghost)["last_error"]


@pytest.mark.slow
def test_the_app_drops_a_connection_that_answers_no_ping(ghost, slack, serve, wait_for_replies):
    serve()
    (dead,) = slack.links
    dead.unresponsive = True
    message = slack.write(ANN, "unacknowledged")
    until(lambda: slack.links and dead not in slack.links, seconds=90)
    assert dead.pings and "silent" in state(ghost)["last_error"]
    assert wait_for_replies(message) == ["Hi"]


@pytest.mark.slow
def test_a_429_is_waited_out(slack, model, serve, wait_for_replies):
    model.script = then_report(write("a.txt"))
    serve()
    methods = ["chat.postMessage", "chat.update", "files.getUploadURLExternal"]
    slack.failures = {method: [429, 429] for method in methods}
    (reply,) = wait_for_replies(slack.write(ANN, "hello"))
    assert "a.txt" in reply and len(slack.uploads) == 1 and len(model.calls) == 2
    assert not any(slack.failures.values()) and len(slack.called("chat.postMessage")) == 3


@pytest.mark.parametrize("name, token", [("bot_token", "xoxb-bad"), ("app_token", "xapp-bad")])
def test_a_bad_token_is_named_and_a_reload_fixes_it(
    name, token, ghost, slack, model, wait_for_replies
):
    ghost.serve(*config(slack, model, **{name: token}))
    error = until(lambda: state(ghost)["last_error"])
    assert "invalid_auth" in error and f"`slack.{name}`" in error
    assert not state(ghost)["connected"] and ghost.answer() == "Hi"
    doctor = ghost.run("doctor")
    assert doctor.returncode == 1 and f"FAILED  Slack: {error}" in doctor.stdout
    assert error in ghost.log and token not in ghost.log

    ghost.reconfigure(*config(slack, model))
    assert wait_for_replies(slack.write(ANN, "hello")) == ["Hi"]
    assert (state(ghost)["workspace"], state(ghost)["last_error"]) == ("Acme", None)


def test_doctor_checks_the_scopes_and_only_a_server_connects(ghost, slack, model):
    ghost.configure(*config(slack, model))
    assert "ok      Slack: both tokens work, for @ghost in Acme" in ghost.run("doctor").stdout
    slack.scopes.remove("files:write")
    assert "lacks the scopes files:write;" in ghost.run("doctor").stdout
    assert ghost.run("ask", "hello").stdout.strip() == "Hi"
    assert "/link/" not in slack.requests


def test_slack_is_off_until_configured_and_follows_reloads(ghost, slack, model, wait_for_replies):
    ghost.serve(node(model))
    assert state(ghost) is None
    ghost.reconfigure(*config(slack, model, users=[]))
    wait_for_replies(slack.write(ANN, "hello"))
    until(lambda: slack.ephemerals)
    ghost.reconfigure(*config(slack, model, users=["*"], channels=["*"]))
    assert wait_for_replies(slack.mention(EVE, "hello", "CLOBBY")) == ["Hi"]
    assert len(model.calls) == len(slack.called("apps.connections.open")) == 1
    ghost.reconfigure(node(model))
    until(lambda: not slack.links)
    assert state(ghost) is None
