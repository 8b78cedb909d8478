"""How votes and batches compare answers, and when a judge settles close ones."""

import collections
import json
import re
import threading

from harness import asked, node, until
from scripted import Gate, in_turn, say, vote

BATCHES = "/api/swarm/batches"
SPLIT = ["Boston", "Boston", "Boston", "NYC", "NYC", "New York City", "New York City"]


def is_judge(call):
    return "<reply 1>" in asked(call)


def judges(model):
    return [call for call in model.calls if is_judge(call)]


def same_city(call):
    shown = re.findall(r"<reply (\d+)>\n(.*)\n", asked(call))
    return say(f"Groups: {[int(number) for number, text in shown if text != 'Boston']}")


def each_row(answers, judge):
    """A script that gives each row these answers in turn."""
    drawn, lock = collections.Counter(), threading.Lock()

    def script(call):
        if is_judge(call):
            return judge(call)
        with lock:
            drawn[asked(call)] += 1
            return vote(answers[(drawn[asked(call)] - 1) % len(answers)])

    return script


def start_batch(ghost, count):
    rows = [{"id": n, "task": f"Where does firm {n} have its office?"} for n in range(count)]
    job = {"strategy": "vote", "samples": len(SPLIT), "stop": "never"}
    return ghost.http.post(BATCHES, json={"rows": rows, "job": job}).json()["id"]


def winners(ghost, batch):
    until(lambda: ghost.get(f"{BATCHES}/{batch}")["status"] == "done")
    lines = ghost.http.get(f"{BATCHES}/{batch}/results").text.splitlines()
    return [(row["answer"] != "Boston", row["agreement"]) for row in map(json.loads, lines)]


def test_the_tasks_options_and_schema_decide_what_is_the_same(ghost, model):
    ghost.serve(node(model))
    every = {"strategy": "vote", "samples": 5, "stop": "never", "wait": True}
    model.script = in_turn(
        vote("C"), vote("C"), vote("Mercury"), say("Donc.\nRéponse finale : b"), say("#### (B)")
    )
    run = ghost.job(task="Which is innermost?\nA. Venus\nB. Mercury\nC. Mars", **every)
    assert [each["count"] for each in run["votes"]] == [3, 2] and run["answer"] != "C"

    schema = {"type": "object", "properties": {"day": {"type": "string"}}}
    days = ["1969-07-21", "1969-07-21", "20 July 1969", "1969-07-20", "July 20, 1969"]
    model.script = in_turn(*(say(json.dumps({"day": day})) for day in days))
    run = ghost.job(
        response_format={"type": "json_schema", "json_schema": {"name": "day", "schema": schema}},
        **every,
    )
    assert run["output"]["day"] in days[2:] and run["field_agreement"] == {"day": 0.6}
    assert not judges(model)


def test_a_batch_pays_once_for_a_ruling_even_if_its_rows_run_together(ghost, model):
    model.script = each_row(SPLIT, same_city)
    ghost.serve(node(model))
    assert winners(ghost, start_batch(ghost, 6)) == [(True, 4 / 7)] * 6
    assert len(judges(model)) == 1

    model.script = each_row(SPLIT, lambda _: say("I would rather not."))
    assert winners(ghost, start_batch(ghost, 3)) == [(False, 3 / 7)] * 3
    assert len(judges(model)) == 1 + 3


def test_rows_that_wait_for_a_ruling_resume_after_a_crash(ghost, model):
    gate = Gate(say("Never read."))
    model.script = each_row(SPLIT, gate)
    batch = start_batch(ghost.serve(node(model)), 3)
    until(lambda: len(model.calls) == 3 * len(SPLIT) + 1)
    until(lambda: ghost.get(f"{BATCHES}/{batch}")["usage"]["calls"] >= 3 * len(SPLIT))
    model.script = each_row(SPLIT, same_city)
    ghost.crash_and_restart()
    gate.release()
    assert winners(ghost, batch) == [(True, 4 / 7)] * 3
    assert len(model.calls) - len(judges(model)) == 3 * len(SPLIT)


def test_agreement_that_nobody_can_tell_has_no_confidence(ghost, model):
    model.script = say("Sioni faili lako.\nFinal answer: [cannot tell]")
    reply = ghost.serve(node(model)).chat(model="ghost-swarm").json()
    assert reply["choices"][0]["message"]["content"] == "Sioni faili lako."
    assert reply["ghost"].get("confidence") is None
    assert (reply["ghost"]["swarm"]["agreement"], len(model.calls)) == (0, 3)
