"""Classifying support tickets: the example in config/, as written and at full size."""

import csv
import json
import re
import shlex
import shutil
import signal
from collections import Counter

import pytest
from harness import ROOT, node, until
from scripted import say

BATCHES = "/api/swarm/batches"
CATEGORIES = ["billing", "shipping", "account", "bug", "other"]


def verdict(category, reason):
    text = json.dumps({"category": category, "urgent": False, "reason": reason})
    return say(text, usage=(200, 50))


def prompt(call):
    return next(message["content"] for message in call["messages"] if message["role"] == "user")


def test_the_example_runs_as_the_docs_write_it(ghost, model, tmp_path, monkeypatch):
    doubts = iter(["shipping"])

    def script(call):
        is_unclear = "Subject: Wrong address" in prompt(call)
        category = next(doubts, "billing") if is_unclear else "billing"
        return verdict(category, f"=Reason {len(model.calls)}")

    model.script = script
    ghost.configure(node(model))
    shutil.copytree(ROOT / "config", tmp_path / "config")
    monkeypatch.chdir(tmp_path)
    command = re.search(
        "^ghostswarm (batch .*)", (ROOT / "docs/guides/batches.md").read_text(), re.M
    )
    done = ghost.run(*shlex.split(command[1]))
    assert done.returncode == 0, done.stderr

    with open("sorted.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:7] == "id subject body category urgent reason agreement".split()
    assert [row["id"] for row in rows] == [f"T-{n}" for n in range(101, 109)]
    assert all(row["category"] == "billing" and row["reason"][:2] == "'=" for row in rows)
    (to_check,) = [row for row in rows if row["agreement"] != "1"]
    assert to_check["id"] == "T-107" and to_check["urgent_agreement"] == "1"
    assert to_check["category_agreement"] == to_check["agreement"]


@pytest.mark.slow
def test_5000_tickets_get_one_valid_result_each_through_a_spent_budget_and_a_kill(ghost, model):
    calls, slots = Counter(), 8

    def script(call):
        ticket = int(re.search(r"ticket (\d+)", prompt(call))[1])
        with model.lock:
            model.calls.clear()
            calls[ticket] += 1
            nth = calls[ticket]
        if nth == 1 and ticket % 20 == 0:
            return verdict(CATEGORIES[(ticket + 1) % 5], "A guess.")
        if nth == 2 and ticket % 17 == 0:
            return say('{"category": "billing", "urgent": ', usage=(200, 50))
        return verdict(CATEGORIES[ticket % 5], f"Reason {nth}.")

    def results():
        return [json.loads(line) for line in ghost.http.get(f"{path}/results").text.splitlines()]

    model.script = script
    price = {"input": 2, "output": 10}
    ghost.serve(node(model, max_concurrent=slots, max_output_tokens=200, usd_per_million=price))
    ghost.http.timeout = 1200
    job = json.loads((ROOT / "config/tickets/job.json").read_text())
    del job["task"]
    rows = [{"id": n, "task": f"Classify ticket {n}."} for n in range(5000)]
    batch = ghost.post(BATCHES, job=job, rows=rows, budget={"usd": 7}, wait=True)
    path = f"{BATCHES}/{batch['id']}"
    assert batch["status"] == "waiting" and 2000 < batch["counts"]["done"] < 3000
    assert batch["usage"]["usd"] <= 7 and batch["usage"]["calls"] == calls.total()

    assert ghost.http.post(f"{path}/resume", json={"budget": {"usd": 20}}).status_code == 202
    until(lambda: len(calls) > 3000, seconds=600)
    finished = results()
    paid = {int(row["row_id"]): row["usage"]["calls"] for row in finished}
    ghost.stop(signal.SIGKILL)
    assert len(calls) < 5000
    ghost.serve().http.timeout = 1200

    batch, found = ghost.ended(batch["id"]), results()
    assert batch["counts"] == {"total": 5000, "done": 5000, "failed": 0}
    assert [row["row_id"] for row in found] == [str(n) for n in range(5000)]
    assert [row["output"]["category"] for row in found] == CATEGORIES * 1000
    assert all(set(row["output"]) == {"category", "urgent", "reason"} for row in found)
    assert sum(row["agreement"] < 1 for row in found) >= 250 - slots
    assert all(calls[ticket] == count for ticket, count in paid.items())
    assert calls.total() <= batch["usage"]["calls"] <= calls.total() + slots
    # Beyond its samples and a repair, a row pays only for calls that the kill caught in flight.
    assert calls.total() <= sum(row["samples_used"] for row in found) + 295 + slots
    assert batch["usage"]["usd"] <= 20 and batch["usage"] == ghost.get("/api/usage")["total"]
