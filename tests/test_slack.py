"""Slack, against a stand-in on loopback."""

import base64
import contextlib
import json
import signal
import sqlite3
import threading

import pytest
from autonomy import complete, created, verified, write
from harness import as_key, asked, error_of, key, lacking, node, results, table, until
from scripted import (
    HANG,
    PNG,
    Gate,
    Response,
    by_turn,
    calling,
    delta,
    drawing,
    ending,
    in_turn,
    refuse,
    say,
)
from slack_stand_in import APP_TOKEN, BOT_TOKEN, ME, PING, Refusal, Slack

ANN, BOB, EVE = "UANN", "UBOB", "UEVE"
TEAM = as_key("team")
THINKING = "_Thinking…_"
DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


@pytest.fixture
def slack():
    slack = Slack()
    yield slack
    slack.close()


def config(slack, model, *tables, limits=None, **fields):
    usual = {"bot_token": BOT_TOKEN, "app_token": APP_TOKEN, "api_url": f"{slack.url}/api"}
    usual |= {"spend_as": "team", "users": [ANN, BOB], "channels": ["COPS", "CAWAY"]}
    return node(model), key("team", **limits or {}), table("[slack]", **usual | fields), *tables


@pytest.fixture
def serve(ghost, slack, model):
    def serve(*tables, **fields):
        ghost.serve(*config(slack, model, *tables, **fields))
        until(lambda: state(ghost)["connected"])

    return serve


@pytest.fixture
def settle(ghost, slack):
    """Waits until all that was sent is answered. Gives the replies in a message's thread."""

    def settle(message=None):
        until(lambda: not slack.unacked and not state(ghost)["unanswered"])
        return message and slack.replies(message)

    return settle


def state(ghost):
    return ghost.status()["slack"]


def said(call):
    return [message["content"] for message in call["messages"] if message["role"] != "system"]


def then_report(*calls):
    """Makes these calls in each turn, and then says what they gave."""

    def script(body):
        is_back = body["messages"][-1]["role"] == "tool"
        return say(" ".join(results(body))) if is_back else calling(*calls)

    return script


def is_delivered(ghost, run):
    return ghost.get(f"/api/runs/{run['id']}/deliveries")["data"][0]["status"] == "delivered"


def buttons(slack):
    return until(lambda: [message for message in slack.ours() if message.get("blocks")])[-1]


def test_slacks_own_sdk_works_with_the_stand_in(slack):
    try:
        from slack_sdk import WebClient
        from slack_sdk.errors import SlackApiError
        from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler
        from slack_sdk.models.blocks import Block
        from slack_sdk.socket_mode import SocketModeClient
        from slack_sdk.socket_mode.response import SocketModeResponse
    except ImportError:
        lacking("there is no slack_sdk; scripts/venv installs it")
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


def test_a_thread_is_a_conversation_that_outlives_a_crash(ghost, slack, model, serve, settle):
    model.script = in_turn(say("One"), say("Two"), say("Three"))
    serve()
    first = slack.write(ANN, "Is a &lt; b in <http://x.py|x.py>?")
    assert settle(first) == ["One"]
    ghost.crash_and_restart()
    slack.write(ANN, "And then?", thread=first)
    assert settle(first) == ["One", "Two"]
    assert said(model.calls[1]) == ["Is a < b in x.py?", "One", "And then?"]
    assert model.calls[1]["messages"][0] == model.calls[0]["messages"][0]

    assert settle(slack.write(BOB, "Another matter")) == ["Three"]
    assert said(model.calls[2]) == ["Another matter"]
    runs = ghost.get("/api/runs", kind="chat")["data"]
    owners = [("team", f"slack:{user}") for user in (BOB, ANN, ANN)]
    assert [(run["key"], run["user"]) for run in runs] == owners
    assert BOT_TOKEN not in ghost.log and APP_TOKEN not in ghost.log


def test_a_mention_catches_up_on_its_thread(slack, model, serve, settle):
    serve()
    alert = slack.write("UPAGER", "The disk is full", "COPS", bot_id="B2")
    for user, text in [(BOB, "since noon"), (EVE, "unlisted"), (ANN, "on db1"), (BOB, "again")]:
        slack.write(user, text, "COPS", thread=alert)
    assert settle(slack.mention(ANN, "why?", thread=alert)) == ["Hi"]
    lines = ["An app: The disk is full", "<@UBOB>: since noon", "<@UANN>: on db1", "<@UBOB>: again"]
    assert asked(model.calls[0]).endswith("\n".join([*lines, "</context>", "", "<@UANN>: why?"]))

    slack.write(ANN, "I freed some", "COPS", thread=alert)
    settle(slack.mention(BOB, "and now?", thread=alert))
    _, answer, question = said(model.calls[1])
    assert answer == "Hi" and question.count("<@") == 2 and "I freed some" in question

    slack.scopes.remove("channels:history")
    *answers, notice = settle(slack.mention(BOB, "still?", thread=alert))
    assert answers == ["Hi"] * 3 and "needs the scope channels:history" in notice


def test_a_channel_reaches_nothing_private_even_through_tools(ghost, slack, model, serve, settle):
    serve()
    private = {"user": f"slack:{ANN}"}
    settle(slack.write(ANN, "My locker code is zebra"))
    put = ghost.http.put("/api/files/diary.txt", content="zebra", params=private, headers=TEAM)
    assert put.status_code == 200
    created(ghost, "/api/projects", TEAM, name="zebra", **private)
    created(ghost, "/api/schedules", TEAM, every="1d", prompt="zebra", **private)
    until(lambda: ghost.recalled("locker code", headers=TEAM, **private))
    looks = [("read_file", {"path": "diary.txt"}), ("recall", {"query": "locker code"})]
    looks += [(f"manage_{what}", {"action": "list"}) for what in ("projects", "schedules")]
    model.script = then_report(*looks, ("list_files", {}))

    settle(slack.write(ANN, "What is my locker code?"))
    assert "zebra" in asked(model.calls[-1])
    assert ["zebra" in result for result in results(model.calls[-1])] == [True] * 4 + [False]

    model.calls.clear()
    settle(slack.mention(ANN, "What is my locker code?"))
    assert len(results(model.calls[-1])) == 5 and "zebra" not in json.dumps(model.calls)


def test_it_acknowledges_before_it_answers_and_a_redelivery_once(
    ghost, slack, model, serve, settle
):
    model.script = gate = Gate(say("Once"))
    serve()
    message = slack.mention(ANN, "hello")
    until(lambda: not slack.unacked and model.waiting)
    retry = {"retry_attempt": 1, "retry_reason": "timeout"}
    slack.acked(*slack.announce(message, **retry))
    gate.let()
    assert settle(message) == ["Once"]
    ghost.crash_and_restart()
    slack.acked(*slack.announce(message, **retry))
    assert settle(message) == ["Once"] and len(model.calls) == 1


def test_it_ignores_itself_other_bots_edits_and_nonsense(ghost, slack, model, serve, settle):
    serve()
    slack.write(ME, "my own")
    slack.mention("UOTHER", "from a bot", bot_id="B2")
    slack.write(ANN, "edited", subtype="message_changed")
    for kind in ("events_api", "slash_commands", "interactive", "novel"):
        slack.envelope(kind, {"event": 7})
    slack.links[0].send(b"not json")
    slack.links[0].send(b"?", PING)
    assert settle(slack.write(ANN, "real")) == ["Hi"]
    assert [asked(call) for call in model.calls] == ["real"] and not slack.whispers
    assert len(slack.called("apps.connections.open")) == 1


def test_a_threads_messages_wait_their_turn_and_others_do_not(slack, model, serve, settle):
    gate = Gate(say("Slow"))
    model.script = lambda body: gate(body) if asked(body) == "first" else say("Quick")
    serve()
    first = slack.write(ANN, "first")
    slack.write(ANN, "second", thread=first)
    other = slack.write(BOB, "other")
    until(lambda: slack.replies(other) == ["Quick"] and model.waiting)
    assert slack.replies(first) == [THINKING]
    gate.let()
    assert settle(first) == ["Slow", "Quick"]
    assert said(model.calls[-1]) == ["first", "Slow", "second"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_turn_that_is_cut_short_says_so_and_those_behind_it_are_answered(
    how, ghost, slack, model, serve, settle
):
    model.script = in_turn(Response([delta(content="Half"), HANG]), say("Next"))
    serve(table("[server]", drain="10ms"))
    first = slack.write(ANN, "first")
    slack.write(ANN, "second", thread=first)
    until(lambda: slack.replies(first) == ["Half"] and not slack.unacked)
    ghost.stop(how)
    ghost.serve()
    notice, answer = settle(first)
    assert notice.startswith("That did not work") and "again" in notice and answer == "Next"
    assert len(model.calls) == 2 and "<@UANN>: first" in asked(model.calls[1])


def test_an_answer_that_slack_could_not_take_is_posted_by_the_next_server(
    ghost, slack, model, serve, settle
):
    serve()
    slack.failures["chat.update"] = [503] * 1000
    message = slack.write(ANN, "hello")
    until(lambda: len(slack.called("chat.update")) > 1)
    assert "503" in state(ghost)["last_error"]
    ghost.stop(signal.SIGKILL)
    slack.failures.clear()
    ghost.serve()
    assert settle(message) == ["Hi"] and len(model.calls) == 1


def test_it_reconnects_when_asked_and_when_cut_off_and_misses_nothing(ghost, slack, serve, settle):
    serve()
    (old,) = slack.links
    old.send({"type": "disconnect", "reason": "warning"})
    until(lambda: len(slack.links) == 2)
    event = {"type": "message", "channel": "DANN", "user": ANN, "text": "late", "ts": "1.5"}
    slack.envelope("events_api", {"event": event}, link=old)
    assert settle(event) == ["Hi"] and state(ghost)["last_error"] is None

    slack.failures["apps.connections.open"] = [429, 500]
    for link in list(slack.links):
        link.cut()
    assert settle(slack.write(ANN, "while away")) == ["Hi"]
    assert state(ghost)["connected"] and "500" in state(ghost)["last_error"]


def test_it_leaves_a_connection_that_answers_no_ping(ghost, slack, serve, settle):
    serve()
    (dead,) = slack.links
    dead.deaf = True
    message = slack.write(ANN, "unacknowledged")
    until(lambda: slack.links and dead not in slack.links, seconds=90)
    assert dead.pings and "silent" in state(ghost)["last_error"]
    assert settle(message) == ["Hi"]


def test_a_429_is_waited_out(slack, model, serve, settle):
    model.script = then_report(write("a.txt"))
    serve()
    methods = ["chat.postMessage", "chat.update", "files.getUploadURLExternal"]
    slack.failures = {method: [429, 429] for method in methods}
    (reply,) = settle(slack.write(ANN, "hello"))
    assert "a.txt" in reply and len(slack.uploads) == 1 and len(model.calls) == 2
    assert not any(slack.failures.values()) and len(slack.called("chat.postMessage")) == 3


@pytest.mark.parametrize("name, token", [("bot_token", "xoxb-bad"), ("app_token", "xapp-bad")])
def test_a_bad_token_is_named_and_a_reload_mends_it(name, token, ghost, slack, model, settle):
    ghost.serve(*config(slack, model, **{name: token}))
    error = until(lambda: state(ghost)["last_error"])
    assert "invalid_auth" in error and f"`slack.{name}`" in error
    assert not state(ghost)["connected"] and ghost.answer() == "Hi"
    doctor = ghost.run("doctor")
    assert doctor.returncode == 1 and f"FAILED  Slack: {error}" in doctor.stdout
    assert error in ghost.log and token not in ghost.log

    ghost.reconfigure(*config(slack, model))
    assert settle(slack.write(ANN, "hello")) == ["Hi"]
    assert (state(ghost)["workspace"], state(ghost)["last_error"]) == ("Acme", None)


def test_doctor_checks_the_scopes_and_only_a_server_connects(ghost, slack, model):
    ghost.configure(*config(slack, model))
    assert "ok      Slack: both tokens work, for @ghost in Acme" in ghost.run("doctor").stdout
    slack.scopes.remove("files:write")
    assert "lacks the scopes files:write;" in ghost.run("doctor").stdout
    assert ghost.run("ask", "hello").stdout.strip() == "Hi"
    assert "/link/" not in slack.requests


def test_it_is_off_until_configured_and_follows_reloads(ghost, slack, model, settle):
    ghost.serve(node(model))
    assert state(ghost) is None
    ghost.reconfigure(*config(slack, model, users=[]))
    settle(slack.write(ANN, "hello"))
    until(lambda: slack.whispers)
    ghost.reconfigure(*config(slack, model, users=["*"], channels=["*"]))
    assert settle(slack.mention(EVE, "hello", "CLOBBY")) == ["Hi"]
    assert len(model.calls) == len(slack.called("apps.connections.open")) == 1
    ghost.reconfigure(node(model))
    until(lambda: not slack.links)
    assert state(ghost) is None


def test_those_not_on_the_lists_are_told_so_in_private(slack, model, serve, settle):
    serve()
    slack.write(EVE, "hello")
    slack.mention(EVE, "hello")
    slack.mention(ANN, "hello", "CLOBBY")
    assert "UEVE is not in `slack.users`" in slack.command(EVE, "list")["text"]
    until(lambda: len(slack.whispers) == 3)
    settle()
    told = {(channel, user): text for channel, user, text in slack.whispers}
    assert "slack.users" in told["DEVE", EVE] and "slack.users" in told["COPS", EVE]
    assert "CLOBBY is not in `slack.channels`" in told["CLOBBY", ANN]
    assert not model.calls and not slack.ours()


def test_a_reply_grows_by_few_edits_of_one_message(slack, model, serve, settle):
    seen = threading.Event()

    def parts():
        yield from (delta(content="word ") for _ in range(300))
        seen.wait(60)
        yield delta(content="**end**") + ending()

    model.script = Response(parts())
    serve()
    message = slack.mention(ANN, "go")
    until(lambda: slack.replies(message) == [" ".join(["word"] * 300)])
    seen.set()
    assert settle(message) == ["word " * 300 + "*end*"]
    assert len(slack.called("chat.postMessage")) == 1 and len(slack.called("chat.update")) < 30


def test_a_model_can_notify_only_those_in_the_conversation(slack, model, serve, settle):
    shouts = "@channel <!channel> <!here|here> [x](!everyone) <!subteam^S1> &lt;!here&gt; <@UEVE>"
    model.script = say(f"# For <@{ANN}>\n{shouts}\n- [docs](https://example.org)")
    serve()
    (reply,) = settle(slack.mention(ANN, "shout"))
    assert reply.startswith(f"*For <@{ANN}>*") and reply.endswith("• <https://example.org|docs>")
    assert slack.ours()[0]["notifies"] == [f"@{ANN}"] and "@channel" not in reply
    assert slack.called("chat.postMessage")[0]["unfurl_links"] == "false"


def test_a_long_reply_is_split_and_a_huge_one_is_attached(slack, model, serve, settle):
    lines = [f"print('第 {number} 行')" for number in range(300)]
    huge = "\n".join(lines * 6)
    model.script = in_turn(say("Here:\n```python\n" + "\n".join(lines) + "\n```"), say(huge))
    serve()
    pages = settle(slack.write(ANN, "long"))
    assert len(pages) == 3 and all(page.count("```") == 2 for page in pages)
    assert [line for page in pages for line in page.split("\n") if "print" in line] == lines

    *pages, note = settle(slack.write(BOB, "huge"))
    assert len(pages) == 10 and "reply.md" in note
    assert [upload[2:] for upload in slack.uploads] == [("reply.md", huge.encode())]


def test_what_was_written_on_the_way_gives_way_to_the_answer(slack, model, serve, settle):
    musing = Response([delta(content="hmm " * 1000), *calling(("list_files", {})).parts])
    gate = Gate(say("Short"))
    model.script = lambda body: gate(body) if results(body) else musing
    serve()
    message = slack.write(ANN, "go")
    until(lambda: len(slack.replies(message)) == 2)
    slack.messages.remove(slack.ours()[0])
    gate.let()
    assert settle(message) == ["Short"], "even though someone deleted the first message"


def test_it_spends_under_its_keys_limits_and_says_what_went_wrong(
    ghost, slack, model, serve, settle
):
    model.script = refuse(400, "no <!channel> today")
    serve(limits={"requests_per_minute": 1})
    (reply,) = settle(slack.write(ANN, "one"))
    assert reply.startswith("That did not work") and not slack.ours()[0]["notifies"]
    assert "requests_per_minute" in settle(slack.write(BOB, "two"))[0]
    ghost.reconfigure(*config(slack, model, limits={"daily_tokens": 1}))
    assert "daily_tokens" in settle(slack.write(ANN, "three"))[0]
    assert {asked(call) for call in model.calls} == {"one"}


def test_a_named_agent_gives_the_instructions_and_the_tools(slack, model, serve, settle):
    serve(table("[[agents]]", name="desk", instructions="Be dry.", tools=["think"]), agent="desk")
    settle(slack.write(ANN, "hello"))
    (call,) = model.calls
    assert "Be dry." in call["messages"][0]["content"]
    assert [tool["function"]["name"] for tool in call["tools"]] == ["think"]


def test_files_go_to_the_workspace_and_artifacts_to_the_thread(ghost, slack, model, serve, settle):
    serve()
    file = slack.share("../Q3 résumé.csv", b"a,b\n1,2")
    path = f"slack/{file['id']}/.._Q3 résumé.csv"
    made = [write("out/sum é.txt", "3"), write("empty.txt", "")]
    model.script = then_report(("read_file", {"path": path}), *made)
    stub = {"id": file["id"], "file_access": "check_file_info"}
    message = slack.mention(ANN, "add up", files=[stub])
    reply, note = settle(message)
    assert path in asked(model.calls[0]) and "1,2" in reply
    assert slack.uploads == [("COPS", message["ts"], "sum é.txt", b"3")]
    assert "empty.txt is not posted" in note
    assert path in ghost.files(headers=TEAM, user="slack:COPS")


def test_an_image_goes_into_the_chat(slack, models, serve, settle):
    eyes = models(say("A dot"))
    serve(node(eyes, pool="vision"))
    message = slack.write(
        ANN, "", files=[slack.share("dot.png", base64.b64decode(DOT), "image/png")]
    )
    assert len(settle(message)) == 1
    url = f"data:image/png;base64,{DOT}"
    assert {"type": "image_url", "image_url": {"url": url}} in asked(eyes.calls[0])


def test_a_file_that_cannot_be_had_is_explained_and_the_token_stays_with_slack(
    ghost, slack, model, serve, settle
):
    elsewhere = Slack()
    serve(max_file=100)
    away = f"{elsewhere.url}/files/F1"
    moved = slack.share("moved.txt", b"kept")
    moved["url_private_download"] = f"{slack.url}/moved?{moved['url_private_download']}"
    files = [
        slack.share("big.txt", b"x" * 101),
        slack.share("liar.txt", b"x" * 101, size=1),
        slack.share("away.txt", b"x", url_private_download=away),
        slack.share("led.txt", b"x", url_private_download=f"{slack.url}/moved?{away}"),
        moved,
    ]
    reply, note = settle(slack.write(ANN, "read these", files=files))
    elsewhere.close()
    assert reply == "Hi" and not elsewhere.requests
    assert (note.count("`slack.max_file`"), note.count("is not a host of Slack's")) == (2, 2)
    assert note in asked(model.calls[0])

    slack.scopes.remove("files:read")
    assert "files:read" in settle(slack.write(ANN, "and", files=[slack.share("a", b"x")]))[1]
    assert ghost.files(headers=TEAM, user=f"slack:{ANN}") == [f"slack/{moved['id']}/moved.txt"]


def test_project_commands_work_by_slash_and_by_mention(ghost, slack, model, serve, settle):
    serve()
    assert slack.command(ANN, "new Moon: land there", "DWITHBOB") is None
    assert slack.command(ANN, "new Shed", "COPS") == {"response_type": "in_channel"}
    settle()
    told = {message["channel"]: message["text"] for message in slack.ours()}
    assert "project Moon" in told["DANN"] and "project Shed" in told["COPS"]
    (listed,) = settle(slack.mention(BOB, "/project list"))
    assert "Shed" in listed and "Moon" not in listed and not model.calls

    slack.command(ANN, "new Lost", "CAWAY")
    settle()
    assert "invite the app" in slack.responses[0]["text"]
    assert len(ghost.get("/api/projects", TEAM)["data"]) == 2

    file = slack.share("plan.txt", b"oak")
    model.script = then_report(("read_file", {"path": f"slack/{file['id']}/plan.txt"}), write("b"))
    assert "oak" in settle(slack.mention(ANN, "read", files=[file]))[0]
    assert [upload[2] for upload in slack.uploads] == ["b"], "both in the project's folder"


def test_an_advance_asks_and_reports_where_it_was_started(ghost, slack, model, serve):
    model.script = verified(by_turn(calling(write("wall.txt")), complete("Built")))
    serve(table("[tools]", approve=["write_file"]))
    for command in ["new Shed", "task add Build a wall", "advance"]:
        slack.command(ANN, command, "COPS")
    question = buttons(slack)
    (run,) = ghost.get("/api/runs", kind="project")["data"]
    until(lambda: is_delivered(ghost, run))
    ghost.crash_and_restart()
    slack.press(BOB, question, "Approve")
    until(lambda: slack.whispers)
    slack.press(ANN, question, "Approve")
    report = until(lambda: [each for each in slack.ours() if each["text"].startswith("*Shed*")])
    assert report[0]["channel"] == "COPS"
    assert ghost.ended(run["id"])["completed_tasks"] == ["t1"]
    assert sum("May I call" in message["text"] for message in slack.ours()) == 1


def test_only_the_asker_can_answer_an_approval(ghost, slack, model, serve, settle):
    model.script = then_report(write("a.txt", "<!channel> " + "x" * 4000))
    serve(table("[tools]", approve=["write_file"]))
    message = slack.mention(ANN, "write")
    question = buttons(slack)
    shown = dict(question)
    assert "".join(slack.replies(message)).count("x") >= 4000, "all of the call can be read"
    assert [name for each in slack.ours() for name in each["notifies"]] == [f"@{ANN}"]
    for other in (BOB, EVE):
        slack.press(other, question, "Approve")
    until(lambda: len(slack.whispers) == 2)
    assert all("only the person who asked" in text for *_, text in slack.whispers)
    assert len(ghost.get("/api/approvals")["data"]) == 1

    slack.press(ANN, question, "Approve")
    until(lambda: question["blocks"] == [])
    settle()
    assert question["text"].endswith("```\n*Approved.*") and len(slack.uploads) == 1
    question["text"] = ""
    slack.press(ANN, shown, "Refuse")
    assert until(lambda: question["text"]).endswith("*Approved.*"), "the first answer stands"


def test_a_call_is_refused_by_a_button_or_by_silence(ghost, slack, model, serve, settle):
    model.script, approve = then_report(write("a.txt")), table("[tools]", approve=["write_file"])
    serve(approve)
    message = slack.write(ANN, "write")
    slack.press(ANN, buttons(slack), "Refuse")
    assert "refused" in settle(message)[0]
    ghost.reconfigure(*config(slack, model, approve, approval_time="1ms"))
    assert "nobody answered in time" in settle(slack.write(BOB, "write"))[0]
    assert not slack.uploads


def test_a_schedule_reports_to_a_channel_once_whatever_fails(ghost, slack, model, serve, settle):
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
    settle(slack.mention(BOB, "why?", thread=first))
    assert "*Up*" in asked(model.calls[-1])


def test_a_schedule_that_is_asked_for_in_slack_reports_there(ghost, slack, model, serve, settle):
    routine = {"action": "create", "every_minutes": 60, "prompt": "Stretch"}
    model.script = then_report(("manage_schedules", routine))
    serve()
    settle(slack.mention(BOB, "remind us"))
    settle(slack.write(ANN, "remind me"))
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


def test_an_address_is_checked_when_it_is_named(ghost, slack, model, serve):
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


def test_forgetting_a_user_erases_what_waits_too(ghost, slack, model, serve, settle):
    model.script = Response([HANG])
    serve()
    first = slack.write(ANN, "xyzzy one")
    slack.write(ANN, "xyzzy two", thread=first)
    until(lambda: model.calls and not slack.unacked)
    forgotten = ghost.http.delete("/api/memory", params={"user": f"slack:{ANN}"}, headers=TEAM)
    assert forgotten.status_code == 200 and state(ghost)["unanswered"] == 0
    assert not any(b"xyzzy" in file.read_bytes() for file in ghost.home.glob("ghostswarm.db*"))
    until(lambda: "cancelled" in slack.replies(first)[0])
    assert len(model.calls) == 1


def test_what_is_kept_of_a_thread_expires_with_its_runs(ghost, slack, model, serve, settle):
    def rows():
        with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db:
            tables = ["slack_messages", "slack_posts"]
            return [db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables]

    serve()
    first = slack.write(ANN, "hello")
    assert settle(first) == ["Hi"] and rows() == [1, 1]
    ghost.reconfigure(*config(slack, model, table("[server]", keep_runs="1ms")))
    until(lambda: rows() == [0, 0])
    ghost.reconfigure(*config(slack, model))
    assert settle(slack.write(ANN, "again", thread=first)) == ["Hi", "Hi"]


def test_a_goal_that_reports_to_a_channel_recalls_nothing_unasked(ghost, slack, model, serve):
    serve(), ghost.tell("My locker code is zebra", headers=TEAM, user="slack:UANN")
    model.script = verified(by_turn(complete("Done")))
    goal = {"goals": ["Tell my locker code"], "user": "slack:UANN", "webhook": "slack:COPS"}
    ghost.post("/api/goals", TEAM, wait=True, **goal)
    until(lambda: [message for message in slack.ours() if "Done" in message["text"]])
    assert "zebra" not in json.dumps(model.calls)
    ghost.post("/api/goals", TEAM, wait=True, memory=True, **goal)
    assert "zebra" in json.dumps(model.calls)


def test_an_alerts_attachment_and_a_forwarded_message_are_read(slack, model, serve, settle):
    serve()
    alert = slack.write("UALERT", "", "COPS", bot_id="B9", attachments=[{"fallback": "disk full"}])
    settle(slack.mention(ANN, "explain", thread=alert))
    assert "An app: disk full" in asked(model.calls[-1])
    settle(slack.write(ANN, "", attachments=[{"is_share": True, "text": "lunch at one"}]))
    assert "lunch at one" in asked(model.calls[-1])


def test_an_unread_thread_and_a_failed_turn_are_told_of(slack, model, serve, settle):
    serve()
    slack.failures["conversations.replies"] = [500]
    first = slack.write(BOB, "the word is zebra", "COPS")
    assert "could not be read" in " ".join(settle(slack.mention(ANN, "a", thread=first)))
    assert "could not be read" in asked(model.calls[-1])

    model.script = in_turn(calling(write("a.txt")), refuse(400, "secret detail"))
    shown = settle(slack.mention(ANN, "write", thread=first))[-1]
    assert "server failed" in shown and "secret detail" not in shown
    model.script = say("ok")
    settle(slack.mention(ANN, "again", thread=first))
    assert "tools may have acted" in asked(model.calls[-1])


def test_an_answer_is_posted_anew_if_edits_are_refused(slack, model, serve, settle):
    def refuse_edit(**_):
        raise Refusal("cant_update_message")

    serve()
    slack.chat_update, model.script = refuse_edit, say("<@UANN> [<@UANN>](https://x.org)")
    assert settle(slack.mention(ANN, "x"))[-1] == "<@UANN> <https://x.org|&lt;@UANN&gt;>"


def test_a_picture_that_no_node_can_see_does_not_stop_the_answer(slack, model, serve, settle):
    serve()
    picture = slack.share("dot.png", base64.b64decode(DOT), "image/png")
    shown = settle(slack.write(ANN, "summarise", files=[picture]))
    assert shown[0] == "Hi" and 'pool = "vision"' in shown[1]


def test_a_picture_that_the_agent_draws_is_posted(slack, model, models, serve, settle):
    model.script = by_turn(calling(("generate_image", {"prompt": "A dot"})), say("Here."))
    serve(node(models(drawing), pool="image"))
    settle(slack.mention(ANN, "draw a dot"))
    [upload] = slack.called("files.getUploadURLExternal")
    assert upload["filename"].endswith(".png") and int(upload["length"]) == len(PNG)
