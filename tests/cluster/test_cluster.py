"""Remote workers support every feature that local workers do."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from harness import (
    IMAGE,
    ROOT,
    asked,
    error_of,
    joined,
    node,
    offered,
    results,
    sse,
    table,
    until,
)
from scripted import HANG, Gate, Response, by_turn, calling, delta, ending, say, vote

WRITE = ("write_file", {"path": "b.txt", "content": "beta"})


def test_a_server_that_only_coordinates_shares_a_job_among_workers(ghost, cluster, model, models):
    listener = cluster.nats.client().subscribe(">")
    job = cluster.serve(model).job(samples=6, stop="never", task="The secret task")
    assert until(lambda: ghost.status()["workers"]["queued"] == 6)

    gate = Gate(vote(42))
    theirs = [models(gate), models(gate)]
    workers = [cluster.join(node(each, key="sk-of-the-worker")) for each in theirs]
    until(lambda: [each.waiting for each in theirs] == [2, 2])
    counts = {"configured": 0, "live": 0, "busy": 0, "remote": 4, "queued": 2}
    assert ghost.status()["workers"] == counts
    assert [worker["busy"] for worker in cluster.known_workers().values()] == [2, 2]
    assert workers[0].health().status_code == 200
    gate.release()

    run = ghost.ended(job["id"])
    assert run["votes"] == [{"answer": "42", "count": 6}] and model.calls == []
    assert (run["usage"]["total_tokens"], run["usage"]["estimated"]) == (90, False)
    assert ghost.get("/api/usage")["total"] == run["usage"]
    assert theirs[0].keys[0] == "Bearer sk-of-the-worker"

    listener.publish("the.end", "")
    traffic = list(iter(lambda: (got := listener.next())[0][1] != "the.end" and got, False))
    assert any(b"The secret task" in message for _, message in traffic)
    assert not any(b"sk-of-the-worker" in message for _, message in traffic)
    offers = [message for words, message in traffic if words[1].endswith(".offers")]
    assert len(offers) >= 6 and not any(b"secret" in offer for offer in offers)
    until(lambda: cluster.nats.streams()["ghostswarm_default"]["messages"] == 0)

    workers[0].reconfigure(node(theirs[0]), table("[swarm]", workers=5), cluster.table())
    until(lambda: ghost.status()["workers"]["remote"] == 7)


def test_only_work_that_local_workers_cannot_start_goes_to_remote_workers(
    ghost, cluster, model, models
):
    model.script = gate = Gate(vote("here"))
    cluster.serve(model, workers=2)
    cluster.join(node(theirs := models(vote("there"))))
    job = ghost.job(samples=7, stop="never")
    until(lambda: len(theirs.calls) == 5)
    gate.release()
    assert [vote["count"] for vote in ghost.ended(job["id"])["votes"]] == [5, 2]
    assert ghost.job(samples=2, stop="never", wait=True)["answer"] == "here"


def test_a_cancel_and_an_early_stop_reach_the_model_and_cost_only_what_arrived(
    ghost, cluster, model
):
    model.script = Response([delta(content="Let me"), HANG])
    cluster.serve(model)
    cluster.join(node(model), workers=8)
    job = ghost.job(samples=3, stop="never")
    until(lambda: len(model.calls) == 3)
    run = ghost.post(f"/api/runs/{job['id']}/cancel")
    assert (run["status"], run["usage"]["calls"]) == ("cancelled", 3)
    assert run["usage"]["completion_tokens"] < 30
    until(lambda: model.hangups == 3)

    hanging = iter([True])
    model.script = lambda _: Response([HANG]) if next(hanging, False) else vote(42)
    assert ghost.job(pace="fast", wait=True)["stop_reason"] == "decided"
    until(lambda: model.hangups == 4 and ghost.status()["runs"]["calls_in_flight"] == 0)


def test_one_budget_holds_across_workers_with_different_prices(ghost, cluster, model, models):
    cluster.serve(model)
    cluster.join(node(unpriced := models(vote(1))))
    refusal = error_of(ghost.submit(budget={"usd": 1}), 400)
    assert refusal["code"] == "no_price" and cluster.workers[0].name in refusal["message"]

    price = {"input": 0, "output": 1000}
    paid = models(lambda call: vote(42, usage=(10, call["max_tokens"])))
    for _ in range(2):
        cluster.join(node(paid, max_output_tokens=100, usd_per_million=price), workers=4)
    run = ghost.job(samples=20, stop="never", budget={"usd": 0.55}, wait=True)
    assert (run["stop_reason"], run["usage"]["usd"], unpriced.calls) == ("budget", 0.55, [])
    assert sorted(call["max_tokens"] for call in paid.calls) == [50] + [100] * 5


def test_a_named_node_is_served_only_by_a_worker_that_has_it(ghost, cluster, model, models):
    cluster.serve(model, workers=1)
    cluster.join(node(model), workers=8)
    cluster.join(node(models(vote("gpu")), name="gpu"), workers=1)
    run = ghost.job(samples=5, stop="never", node="gpu", wait=True)
    assert run["votes"] == [{"answer": "gpu", "count": 5}] and model.calls == []
    assert error_of(ghost.submit(node="tpu"), 400)["code"] == "unknown_node"


def test_a_job_for_a_node_that_no_worker_has_fails_with_the_cause(ghost, cluster, model):
    job = cluster.serve(model, lost_after="1s").job(samples=1, node="gpu")
    cluster.join(node(model, name="cpu"))
    message = ghost.ended(job["id"])["error"]["message"]
    assert "has no node `gpu`; its nodes are: cpu" in message


def test_code_files_and_checks_run_on_the_worker_and_leave_nothing_behind(
    ghost, docker, cluster, model
):
    code = "sha1sum big.bin > sum.txt; cat big.bin big.bin > out.bin; rm old.txt; echo done"
    model.script = by_turn(
        calling(("execute_code", {"language": "bash", "code": code}), ("list_files", {})), vote(42)
    )
    cluster.serve(model)
    worker = cluster.join(node(model), table("[sandbox]", image=IMAGE, warm=0))
    until(lambda: cluster.known_workers()[worker.name]["sandbox"])
    ghost.put("big.bin", big := os.urandom(1_500_000))
    ghost.put("old.txt", "old")
    check = {"command": "test -f old.txt && test $(cat answer.txt) = 42"}
    run = ghost.job(samples=1, tools=["execute_code", "list_files"], check=check, wait=True)

    assert (run["stop_reason"], run["verified"]) == ("verified", True)
    ran, listed = results(model.calls[1])
    assert "done" in ran and "out.bin" in listed and "old.txt" not in listed
    made = {file["path"]: ghost.http.get(file["url"]).content for file in run["artifacts"]}
    assert set(made) == {"out.bin", "sum.txt"} and made["out.bin"] == big * 2
    objects = cluster.nats.streams()["OBJ_ghostswarm_default"]
    assert objects["last_seq"] > 10 and objects["bytes"] < 5000
    until(lambda: worker.files_on_disk() == [])


def test_a_prompt_and_a_reply_larger_than_a_nats_message_pass(ghost, cluster, model):
    task, reply = "word " * 300_000, "long " * 250_000
    model.script = say(reply, "\nFinal answer: 42")
    # On a busy machine, so much text can delay a heartbeat.
    cluster.serve(model, lost_after="1m")
    large = node(model, context_tokens=2_000_000, max_output_tokens=100_000)
    cluster.join(large, lost_after="1m")
    run = ghost.job(task=task, samples=1, wait=True)
    assert run["text"].startswith(reply.strip()) and asked(model.calls[0]).startswith(task.strip())


def test_the_servers_tools_and_approvals_serve_a_remote_worker(ghost, cluster, model):
    delegate = (
        "delegate_to_swarm",
        {"task": "Inner", "strategy": "vote", "samples": 1, "tools": []},
    )
    outer = by_turn(calling(("recall", {"query": "cat"}), delegate, WRITE), vote("ok"))
    model.script = lambda call: outer(call) if offered(call) else vote("from within")
    cluster.serve(model, table("[tools]", approve=["write_file"]))
    # With one worker, the inner swarm and the other job can run only if the waiting job frees it.
    cluster.join(node(model), workers=1)
    ghost.tell("My cat is called Pixel", user="ann")
    tools = ["recall", "delegate_to_swarm", "write_file"]
    job = ghost.job(samples=1, tools=tools, user="ann")
    [approval] = until(lambda: ghost.get("/api/approvals")["data"])
    assert ghost.job(samples=1, wait=True)["answer"] == "from within"
    ghost.post(f"/api/approvals/{approval['id']}", approve=True)

    run = ghost.ended(job["id"])
    recalled, delegated, written = results(model.calls[-1])
    assert "Pixel" in recalled and "from within" in delegated and "Saved" in written
    assert ghost.http.get(run["artifacts"][0]["url"]).text == "beta"
    assert run["usage"]["calls"] == 3 and set(offered(model.calls[0])) == set(tools)


def test_an_owners_tool_and_an_mcp_tool_run_on_the_server_with_the_workers_files(
    ghost, docker, cluster, model
):
    skill = {
        "name": "shout",
        "description": "Writes b.txt in capitals to loud.txt.",
        "parameters": {"type": "object", "properties": {}},
        "code": "open('loud.txt', 'w').write(open('b.txt').read().upper())",
        "test": "open('b.txt', 'w').write('a')\nrun()\nassert open('loud.txt').read() == 'A'",
    }
    calls = (
        WRITE,
        ("shout", {}),
        ("read_file", {"path": "loud.txt"}),
        ("calc__add", {"a": 4, "b": 5}),
    )
    model.script = by_turn(calling(*calls), vote(42))
    arguments = [str(ROOT / "tests/python/mcp_server.py")]
    mcp = table("[[mcp_servers]]", name="calc", command=sys.executable, args=arguments)
    cluster.serve(model, mcp, table("[sandbox]", image=IMAGE, warm=0))
    cluster.join(node(model))
    assert ghost.tool("create_skill", user="ann", **skill)["ok"]
    run = ghost.job(samples=1, tools=[name for name, _ in calls], user="ann", wait=True)
    *_, read, added = results(model.calls[1])
    assert "BETA" in read and "9" in added
    assert [file["path"] for file in run["artifacts"]] == ["b.txt", "loud.txt"]


def test_a_workers_events_and_deltas_stream_back(ghost, cluster, model):
    heard = []

    def chatter():
        while not heard:
            yield delta(content="Hm. ")
            time.sleep(0.02)
        yield delta(content="Final answer: 42") + ending()

    gate = Gate(calling(WRITE))
    model.script = lambda call: Response(chatter()) if results(call) else gate(call)
    cluster.serve(model)
    cluster.join(node(model))
    with ThreadPoolExecutor() as pool:
        fields = {"samples": 1, "tools": ["write_file"]}
        chat = pool.submit(ghost.chat, model="ghost-swarm", stream=True, ghost=fields)
        until(lambda: model.waiting)
        [job] = ghost.get("/api/runs", kind="swarm")["data"]
        gate.release()
        with ghost.http.stream("GET", f"/api/runs/{job['id']}.w0000/events") as stream:
            for line in stream.iter_lines():
                if "Hm. " in line:
                    heard.append(line)
        assert "finished" not in heard[0]
        assert "Calling write_file" in joined(sse(chat.result().text), "reasoning_content")
    kinds = [event["type"] for event in ghost.events(f"{job['id']}.w0000")]
    assert kinds == ["started", "tool_called", "tool_result", "finished"]


def test_a_batch_fills_remote_workers_and_pauses_when_its_budget_is_spent(ghost, cluster, model):
    model.script = gate = Gate(vote(42, usage=(10, 90)))
    cluster.serve(model)
    cluster.join(node(model, max_output_tokens=100), workers=4)
    rows = [{"id": n, "task": f"Row {n}"} for n in range(12)]
    body = {"rows": rows, "job": {"samples": 1}}
    ghost.http.post("/api/swarm/batches", json=body)
    until(lambda: model.waiting == 4)
    gate.release()

    batch = ghost.post("/api/swarm/batches", **body, budget={"tokens": 700}, wait=True)
    assert batch["status"] == "waiting" and batch["usage"]["total_tokens"] <= 700
    route = f"/api/swarm/batches/{batch['id']}"
    assert ghost.post(f"{route}/resume", budget={"tokens": 5000}, wait=True)["status"] == "done"
    lines = ghost.http.get(f"{route}/results").text.splitlines()
    assert [json.loads(line)["answer"] for line in lines] == ["42"] * 12


def test_forgetting_an_owner_stops_their_remote_work_and_clears_the_worker(ghost, cluster, model):
    model.script = by_turn(calling(WRITE), Response([HANG]))
    cluster.serve(model)
    worker = cluster.join(node(model))
    ghost.job(samples=1, tools=["write_file"], user="ann", task="Ann's secret")
    until(lambda: len(model.calls) == 2 and worker.files_on_disk())
    assert ghost.http.delete("/api/memory", params={"user": "ann"}).is_success
    until(lambda: model.hangups == 1 and worker.files_on_disk() == [])
    for folder in [ghost.home, worker.home, cluster.nats.folder]:
        kept = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
        assert b"Ann's secret" not in kept and b"beta" not in kept


def test_one_trace_covers_the_server_and_its_workers_and_each_counts_its_part(
    ghost, cluster, model, collector
):
    model.script = by_turn(calling(WRITE, ("system_info", {})), vote(42))
    cluster.serve(model, collector.config())
    ghost.env["OTEL_SERVICE_NAME"] = "far"
    worker = cluster.join(node(model, name="theirs"), collector.config())
    trace = {"traceparent": f"00-{'5c0ffee5' * 4}-00000000000000ab-01"}
    job = ghost.job(trace, samples=1, tools=["write_file", "system_info"], wait=True)

    [assignment] = until(lambda: collector.below(collector.of_run(job["id"])))
    assert assignment.trace == "5c0ffee5" * 4
    until(lambda: len(collector.below(assignment)) >= 4)
    made = [(span.resource["service.name"], span.name) for span in collector.below(assignment)]
    assert sorted(made) == [
        *[("far", "chat scripted")] * 2,
        ("far", "execute_tool write_file"),
        ("ghostswarm", "execute_tool system_info"),
    ]
    assert "ghostswarm_workers_remote 2" in ghost.http.get("/metrics").text
    scraped = worker.connect(worker.url).http.get("/metrics").text
    assert 'ghostswarm_model_calls_total{node="theirs",outcome="ok"} 2' in scraped
    error_of(worker.http.get("/metrics", headers={"Authorization": "Bearer wrong"}), 401)
