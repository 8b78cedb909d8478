"""Conversations in Slack: threads, replies, and who may see what."""

import contextlib
import json
import signal
import sqlite3
import threading

import pytest
from autonomy import created, write
from fake_slack import APP_TOKEN, BOT_TOKEN, ME, PING, SlackError
from harness import asked, results, table, until
from scripted import (
    HANG,
    Gate,
    Response,
    calling,
    delta,
    ending,
    in_turn,
    refuse,
    say,
)
from slack_app import ANN, BOB, EVE, TEAM, THINKING, config, said, state, then_report


def test_a_thread_is_a_conversation_that_outlives_a_crash(
    ghost, slack, model, serve, wait_for_replies
):
    model.script = in_turn(say("One"), say("Two"), say("Three"))
    serve()
    first = slack.write(ANN, "Is a &lt; b in <http://x.py|x.py>?")
    assert wait_for_replies(first) == ["One"]
    ghost.crash_and_restart()
    slack.write(ANN, "And then?", thread=first)
    assert wait_for_replies(first) == ["One", "Two"]
    assert said(model.calls[1]) == ["Is a < b in x.py?", "One", "And then?"]
    assert model.calls[1]["messages"][0] == model.calls[0]["messages"][0]

    assert wait_for_replies(slack.write(BOB, "Another matter")) == ["Three"]
    assert said(model.calls[2]) == ["Another matter"]
    runs = ghost.get("/api/runs", kind="chat")["data"]
    owners = [("team", f"slack:{user}") for user in (BOB, ANN, ANN)]
    assert [(run["key"], run["user"]) for run in runs] == owners
    assert BOT_TOKEN not in ghost.log and APP_TOKEN not in ghost.log


def test_a_mention_reads_the_earlier_messages_of_its_thread(slack, model, serve, wait_for_replies):
    serve()
    alert = slack.write("UPAGER", "The disk is full", "COPS", bot_id="B2")
    for user, text in [(BOB, "since noon"), (EVE, "unlisted"), (ANN, "on db1"), (BOB, "again")]:
        slack.write(user, text, "COPS", thread=alert)
    assert wait_for_replies(slack.mention(ANN, "why?", thread=alert)) == ["Hi"]
    lines = ["An app: The disk is full", "<@UBOB>: since noon", "<@UANN>: on db1", "<@UBOB>: again"]
    assert asked(model.calls[0]).endswith("\n".join([*lines, "</context>", "", "<@UANN>: why?"]))

    slack.write(ANN, "I freed some", "COPS", thread=alert)
    wait_for_replies(slack.mention(BOB, "and now?", thread=alert))
    _, answer, question = said(model.calls[1])
    assert answer == "Hi" and question.count("<@") == 2 and "I freed some" in question

    slack.scopes.remove("channels:history")
    *answers, notice = wait_for_replies(slack.mention(BOB, "still?", thread=alert))
    assert answers == ["Hi"] * 3 and "needs the scope channels:history" in notice


def test_a_channel_reaches_nothing_private_even_through_tools(
    ghost, slack, model, serve, wait_for_replies
):
    serve()
    private = {"user": f"slack:{ANN}"}
    wait_for_replies(slack.write(ANN, "My locker code is zebra"))
    put = ghost.http.put("/api/files/diary.txt", content="zebra", params=private, headers=TEAM)
    assert put.status_code == 200
    created(ghost, "/api/projects", TEAM, name="zebra", **private)
    created(ghost, "/api/schedules", TEAM, every="1d", prompt="zebra", **private)
    until(lambda: ghost.recalled("locker code", headers=TEAM, **private))
    looks = [("read_file", {"path": "diary.txt"}), ("recall", {"query": "locker code"})]
    looks += [(f"manage_{what}", {"action": "list"}) for what in ("projects", "schedules")]
    model.script = then_report(*looks, ("list_files", {}))

    wait_for_replies(slack.write(ANN, "What is my locker code?"))
    assert "zebra" in asked(model.calls[-1])
    assert ["zebra" in result for result in results(model.calls[-1])] == [True] * 4 + [False]

    model.calls.clear()
    wait_for_replies(slack.mention(ANN, "What is my locker code?"))
    assert len(results(model.calls[-1])) == 5 and "zebra" not in json.dumps(model.calls)


def test_the_app_ignores_itself_other_bots_edits_and_malformed_events(
    ghost, slack, model, serve, wait_for_replies
):
    serve()
    slack.write(ME, "my own")
    slack.mention("UOTHER", "from a bot", bot_id="B2")
    slack.write(ANN, "edited", subtype="message_changed")
    for kind in ("events_api", "slash_commands", "interactive", "novel"):
        slack.envelope(kind, {"event": 7})
    slack.links[0].send(b"not json")
    slack.links[0].send(b"?", PING)
    assert wait_for_replies(slack.write(ANN, "real")) == ["Hi"]
    assert [asked(call) for call in model.calls] == ["real"] and not slack.ephemerals
    assert len(slack.called("apps.connections.open")) == 1


def test_a_threads_messages_wait_their_turn_and_others_do_not(
    slack, model, serve, wait_for_replies
):
    gate = Gate(say("Slow"))
    model.script = lambda body: gate(body) if asked(body) == "first" else say("Quick")
    serve()
    first = slack.write(ANN, "first")
    slack.write(ANN, "second", thread=first)
    other = slack.write(BOB, "other")
    until(lambda: slack.replies(other) == ["Quick"] and model.waiting)
    assert slack.replies(first) == [THINKING]
    gate.release()
    assert wait_for_replies(first) == ["Slow", "Quick"]
    assert said(model.calls[-1]) == ["first", "Slow", "second"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_turn_that_is_cut_short_says_so_and_those_behind_it_are_answered(
    how, ghost, slack, model, serve, wait_for_replies
):
    model.script = in_turn(Response([delta(content="Half"), HANG]), say("Next"))
    serve(table("[server]", drain="10ms"))
    first = slack.write(ANN, "first")
    slack.write(ANN, "second", thread=first)
    until(lambda: slack.replies(first) == ["Half"] and not slack.unacked)
    ghost.stop(how)
    ghost.serve()
    notice, answer = wait_for_replies(first)
    assert notice.startswith("That did not work") and "again" in notice and answer == "Next"
    assert len(model.calls) == 2 and "<@UANN>: first" in asked(model.calls[1])


def test_users_and_channels_that_are_not_allowed_get_a_private_notice(
    slack, model, serve, wait_for_replies
):
    serve()
    slack.write(EVE, "hello")
    slack.mention(EVE, "hello")
    slack.mention(ANN, "hello", "CLOBBY")
    assert "UEVE is not in `slack.users`" in slack.command(EVE, "list")["text"]
    until(lambda: len(slack.ephemerals) == 3)
    wait_for_replies()
    told = {(channel, user): text for channel, user, text in slack.ephemerals}
    assert "slack.users" in told["DEVE", EVE] and "slack.users" in told["COPS", EVE]
    assert "CLOBBY is not in `slack.channels`" in told["CLOBBY", ANN]
    assert not model.calls and not slack.ours()


def test_a_reply_grows_by_few_edits_of_one_message(slack, model, serve, wait_for_replies):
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
    assert wait_for_replies(message) == ["word " * 300 + "*end*"]
    assert len(slack.called("chat.postMessage")) == 1 and len(slack.called("chat.update")) < 30


def test_a_model_can_notify_only_those_in_the_conversation(slack, model, serve, wait_for_replies):
    shouts = "@channel <!channel> <!here|here> [x](!everyone) <!subteam^S1> &lt;!here&gt; <@UEVE>"
    model.script = say(f"# For <@{ANN}>\n{shouts}\n- [docs](https://example.org)")
    serve()
    (reply,) = wait_for_replies(slack.mention(ANN, "shout"))
    assert reply.startswith(f"*For <@{ANN}>*") and reply.endswith("• <https://example.org|docs>")
    assert slack.ours()[0]["notifies"] == [f"@{ANN}"] and "@channel" not in reply
    assert slack.called("chat.postMessage")[0]["unfurl_links"] == "false"


@pytest.mark.slow
def test_a_long_reply_is_split_and_a_huge_one_is_attached(slack, model, serve, wait_for_replies):
    lines = [f"print('第 {number} 行')" for number in range(300)]
    huge = "\n".join(lines * 6)
    model.script = in_turn(say("Here:\n```python\n" + "\n".join(lines) + "\n```"), say(huge))
    serve()
    pages = wait_for_replies(slack.write(ANN, "long"))
    assert len(pages) == 3 and all(page.count("```") == 2 for page in pages)
    assert [line for page in pages for line in page.split("\n") if "print" in line] == lines

    *pages, note = wait_for_replies(slack.write(BOB, "huge"))
    assert len(pages) == 10 and "reply.md" in note
    assert [upload[2:] for upload in slack.uploads] == [("reply.md", huge.encode())]


def test_intermediate_text_is_replaced_by_the_answer(slack, model, serve, wait_for_replies):
    intermediate = Response([delta(content="hmm " * 1000), *calling(("list_files", {})).parts])
    gate = Gate(say("Short"))
    model.script = lambda body: gate(body) if results(body) else intermediate
    serve()
    message = slack.write(ANN, "go")
    until(lambda: len(slack.replies(message)) == 2)
    slack.messages.remove(slack.ours()[0])
    gate.release()
    assert wait_for_replies(message) == ["Short"], "even though someone deleted the first message"


def test_the_app_spends_under_its_keys_limits_and_says_what_went_wrong(
    ghost, slack, model, serve, wait_for_replies
):
    model.script = refuse(400, "no <!channel> today")
    serve(limits={"requests_per_minute": 1})
    (reply,) = wait_for_replies(slack.write(ANN, "one"))
    assert reply.startswith("That did not work") and not slack.ours()[0]["notifies"]
    assert "requests_per_minute" in wait_for_replies(slack.write(BOB, "two"))[0]
    ghost.reconfigure(*config(slack, model, limits={"daily_tokens": 1}))
    assert "daily_tokens" in wait_for_replies(slack.write(ANN, "three"))[0]
    assert {asked(call) for call in model.calls} == {"one"}


def test_a_named_agent_gives_the_instructions_and_the_tools(slack, model, serve, wait_for_replies):
    serve(table("[[agents]]", name="desk", instructions="Be dry.", tools=["think"]), agent="desk")
    wait_for_replies(slack.write(ANN, "hello"))
    (call,) = model.calls
    assert "Be dry." in call["messages"][0]["content"]
    assert [tool["function"]["name"] for tool in call["tools"]] == ["think"]


def test_forgetting_a_user_erases_their_queued_messages_too(
    ghost, slack, model, serve, wait_for_replies
):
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


def test_what_is_kept_of_a_thread_expires_with_its_runs(
    ghost, slack, model, serve, wait_for_replies
):
    def rows():
        with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db:
            tables = ["slack_messages", "slack_posts"]
            return [db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables]

    serve()
    first = slack.write(ANN, "hello")
    assert wait_for_replies(first) == ["Hi"] and rows() == [1, 1]
    ghost.reconfigure(*config(slack, model, table("[server]", keep_runs="1ms")))
    until(lambda: rows() == [0, 0])
    ghost.reconfigure(*config(slack, model))
    assert wait_for_replies(slack.write(ANN, "again", thread=first)) == ["Hi", "Hi"]


def test_an_unreadable_thread_and_a_failed_turn_are_reported(slack, model, serve, wait_for_replies):
    serve()
    slack.failures["conversations.replies"] = [500]
    first = slack.write(BOB, "the word is zebra", "COPS")
    assert "could not be read" in " ".join(wait_for_replies(slack.mention(ANN, "a", thread=first)))
    assert "could not be read" in asked(model.calls[-1])

    model.script = in_turn(calling(write("a.txt")), refuse(400, "secret detail"))
    shown = wait_for_replies(slack.mention(ANN, "write", thread=first))[-1]
    assert "server failed" in shown and "secret detail" not in shown
    model.script = say("ok")
    wait_for_replies(slack.mention(ANN, "again", thread=first))
    assert "tools may have acted" in asked(model.calls[-1])


def test_an_answer_is_posted_anew_if_edits_are_refused(slack, model, serve, wait_for_replies):
    def refuse_edit(**_):
        raise SlackError("cant_update_message")

    serve()
    slack.chat_update, model.script = refuse_edit, say("<@UANN> [<@UANN>](https://x.org)")
    assert wait_for_replies(slack.mention(ANN, "x"))[-1] == "<@UANN> <https://x.org|&lt;@UANN&gt;>"
