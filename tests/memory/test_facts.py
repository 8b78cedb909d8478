"""Facts: what supersedes what, the graph, and extraction by a model."""

import json
import re

import pytest
from harness import as_key, asked, key, node, table, until, user
from scripted import Gate, in_turn, refuse, say

pytestmark = pytest.mark.usefixtures("personal")

EXTRACT_AT_ONCE = table("[memory]", embedder="none", extract_after="1ms")


def extracting(**patterns):
    """A model that reports a fact for each message that matches a predicate's pattern."""

    def script(body):
        facts = [
            {"message": int(number), "subject": "user", "predicate": predicate}
            | {"object": found[1], "importance": importance}
            for number, text in re.findall(r"^(\d+)\. (.*)$", asked(body), re.MULTILINE)
            for predicate, (pattern, importance) in patterns.items()
            if (found := re.search(pattern, text))
        ]
        return say(json.dumps({"facts": facts}))

    return script


def wait_for_extraction(ghost):
    until(lambda: ghost.status()["memory"]["awaiting_extraction"] == 0)


def test_the_newer_fact_supersedes_the_older_in_any_order_of_arrival(ghost, model):
    ghost.serve(node(model))
    old = [user("I live in Lyon")[0] | {"time": "2020-05-01"}]
    ghost.post("/api/memory/episodes", messages=old)
    porto = ghost.fact("user", "lives_in", "Porto", time="2024-01-01")
    lyon = ghost.fact("I", "live in", "Lyon", time="2020-05-01")
    assert (lyon["until"], lyon["superseded_by"]) == (porto["time"], porto["id"])
    assert (ghost.facts(), ghost.facts(history=True)) == (["Porto"], ["Porto", "Lyon"])
    (change,) = ghost.get("/api/memory/contradictions")["data"]
    assert (change["old"]["object"], change["new"]["object"]) == ("Lyon", "Porto")

    current, *past = ghost.search("Where do I live?")
    assert current["text"] == "user lives in Porto"
    assert len(past) == 2 and all(row["superseded"] for row in past)
    ghost.answer("Where do I live?")
    assert "2020-05-01, user said: I live in Lyon [superseded" in asked(model.calls[-1])

    assert ghost.http.delete(f"/api/memory/{porto['id']}").status_code == 200
    assert ghost.facts() == ["Lyon"] and "Porto" not in str(ghost.search("I live in Porto"))


def test_a_predicate_with_many_values_accumulates_them_and_each_can_end(ghost, model):
    ghost.serve(node(model))
    for thing in ("tea", "jazz", "Tea"):
        ghost.fact("user", "likes", thing)
    for language in ("C", "C++"):
        ghost.fact("user", "writes", language, many=True)
    assert ghost.facts() == ["tea", "jazz", "C", "C++"]
    assert ghost.tool("update_profile", predicate="likes", object="tea", ended=True)["ok"]
    assert ghost.facts() == ["jazz", "C", "C++"]
    assert len(ghost.search("What do you know about me?")) == 3


def test_recall_follows_three_hops_and_skips_superseded_facts(ghost, model):
    ghost.serve(node(model))
    ghost.fact("user", "likes", "tea")
    ghost.fact("Anna", "works for", "Globex", time="2019-01-01")
    chain = [
        "user",
        "sister",
        "Anna",
        "works for",
        "Initech",
        "based in",
        "Oslo",
        "lies in",
        "Norway",
    ]
    for at in range(0, 8, 2):
        ghost.fact(*chain[at : at + 3])
    ghost.fact("Globex", "based in", "Rome")
    found = ghost.recalled("Which town should my sister commute to?")
    standing = [text for text in found if "superseded" not in text]
    assert standing == ["user sister Anna", "Anna works for Initech", "Initech based in Oslo"]
    assert ghost.recalled("my sister", without=["graph"]) == ["user sister Anna"]


def test_facts_are_extracted_in_the_background_and_charged_to_the_key(ghost, models):
    script = extracting(lives_in=(r"(?:live in|moved to) (\w+)", 8), ate=(r"ate (\w+)", 2))
    gate = Gate(None)
    main, background = models(), models(lambda body: gate(body) or script(body))
    ghost.serve(node(main), node(background, pool="background"), key("team"), EXTRACT_AT_ONCE)
    team = {"headers": as_key("team"), "user": "ann"}
    for text in ("I live in Lyon", "Thanks!", "I ate toast", "I moved to Porto"):
        messages = [{"role": "system", "content": "I live in Narnia"}, *user(text)]
        ghost.answer(messages=messages, **team)
    until(lambda: background.calls)
    ghost.crash_and_restart()
    gate.release()
    wait_for_extraction(ghost)

    assert (ghost.facts(**team), ghost.facts(history=True, **team)) == (
        ["Porto"],
        ["Lyon", "Porto"],
    )
    assert len(background.calls) == 2, "the call that the crash cut, and one for all three"
    assert not re.search("Narnia|Thanks|<memory>|Hi", asked(background.calls[-1]))
    rows = {row["text"][:14]: row for row in ghost.search("live Lyon Porto", **team)}
    assert rows["I live in Lyon"]["superseded"] and "superseded" not in rows["I moved to Por"]
    run = ghost.get("/api/runs", kind="memory", **team)["data"][0]
    assert (ghost.ended(run["id"])["usage"]["total_tokens"], run["user"]) == (15, "ann")

    ghost.http.delete(f"/api/memory/{rows['I live in Lyon']['id']}", headers=team["headers"])
    assert ghost.facts(history=True, **team) == ["Porto"]


def test_a_reply_that_is_no_list_of_facts_is_dropped_and_a_failed_call_is_tried_again(
    ghost, models
):
    invented = {
        "message": 1,
        "subject": "user",
        "predicate": "p",
        "object": "Mars",
        "importance": 9,
    }
    background = models(in_turn(say("Sure: Lyon!"), say(json.dumps({"facts": [invented]}))))
    tables = node(models()), node(background, pool="background"), EXTRACT_AT_ONCE
    ghost.serve(*tables)
    for text in ("I live in Lyon", "I work in Paris"):
        ghost.answer(text)
        wait_for_extraction(ghost)
    assert (ghost.facts(), len(background.calls)) == ([], 2)

    background.script = refuse(401, "no")
    ghost.answer("I live in Oslo")
    until(lambda: ghost.get("/api/runs", kind="memory", status="failed")["data"])
    background.script = extracting(lives_in=(r"live in (\w+)", 8))
    ghost.crash_and_restart()
    until(lambda: ghost.facts() == ["Oslo"])


def test_imports_cost_no_tokens_unless_asked_and_a_spent_key_holds_up_no_other(ghost, model):
    model.script = extracting(lives_in=(r"live in (\w+)", 8))
    ghost.serve(node(model), key("poor", daily_tokens=10), EXTRACT_AT_ONCE)
    ghost.tell("I live in Rome")
    ghost.tell("I live in Bern", extract=True, headers=as_key("poor"))
    ghost.tell("I live in Oslo", extract=True)
    until(lambda: ghost.facts() == ["Oslo"])
    assert len(model.calls) == ghost.status()["memory"]["awaiting_extraction"] == 1


def test_the_threshold_rises_while_facts_go_unused_and_falls_when_they_help(ghost, models):
    main, background = models(), models(extracting(likes=(r"like (\w+)", 5)))
    ghost.serve(node(main), node(background, pool="background"), EXTRACT_AT_ONCE)
    things = [f"thing{number}" for number in range(10)]
    messages = [message for thing in things for message in user(f"I like {thing}")]
    ghost.post("/api/memory/episodes", messages=messages, extract=True)
    wait_for_extraction(ghost)
    ghost.tell("I like plums", extract=True)
    wait_for_extraction(ghost)
    assert ghost.facts() == things and ghost.get("/api/memory/facts")["threshold"] > 5

    for thing in things[:5]:
        main.script = say(f"You like {thing}")
        ghost.answer(f"And {thing}?")
    ghost.tell("I like figs", extract=True)
    until(lambda: ghost.facts() == [*things, "figs"])


def test_only_a_message_that_states_the_old_fact_is_marked(ghost, model):
    ghost.serve(node(model))
    stale = ["I am 30, what an age", "My age is 30", "We settled in Lyon"]
    ghost.tell(*stale, "The locker code is 30", "My sister lives in Lyon", user="ann")
    for predicate, values in [("age", ["30", "31"]), ("city", ["Lyon", "Porto"])]:
        for value in values:
            ghost.fact("Ann", predicate, value, user="ann")
    rows = [row for row in ghost.search("30 Lyon", user="ann") if row["kind"] == "message"]
    marked = {row["text"].split(" [")[0] for row in rows if row.get("superseded")}
    assert (len(rows), marked) == (5, set(stale))


def test_the_most_recent_statement_of_a_fact_wins(ghost, models):
    background = models(extracting(lives_in=(r"(?:in|to) (\w+)", 8)))
    ghost.serve(node(models()), node(background, pool="background"), EXTRACT_AT_ONCE)

    def after(text):
        ghost.answer(text)
        wait_for_extraction(ghost)
        return ghost.facts()

    there_and_back = ["I live in Lyon", "I moved to Porto", "I live in Lyon"]
    assert [after(text) for text in there_and_back] == [["Lyon"], ["Porto"], ["Lyon"]]
    after("I went to Bern")
    after("My flat in Bern is home")
    first = next(row for row in ghost.search("went") if row["text"] == "I went to Bern")
    ghost.http.delete(f"/api/memory/{first['id']}")
    assert ghost.facts() == ["Bern"]

    fact = {"message": 1, "subject": "user", "predicate": "lives in", "object": "Oslo"}
    background.script = say(
        json.dumps({"facts": [fact | {"since": "2020-01-01", "importance": 8}]})
    )
    assert after("Correction: Oslo, since 2020") == ["Oslo"]
