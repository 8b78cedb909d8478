"""Metrics, as the real Prometheus and promtool read them."""

import json
import re
import subprocess

import httpx
import pytest
from harness import ROOT, as_key, error_of, key, node, program, table, until
from ports import reserve_port
from scripted import Gate, by_turn, calling, refuse, say, vote

ALERTS = ROOT / "deploy/alerts.yaml"
TOOL = {"path": "private.txt", "content": "private words"}


@pytest.fixture
def prometheus(tmp_path):
    """A function that starts Prometheus to scrape a server, and returns a query function."""
    binary, started = program("prometheus"), []

    def start(ghost):
        target = {"targets": [ghost.url.removeprefix("http://")]}
        job = {"job_name": "ghostswarm", "static_configs": [target]}
        job["authorization"] = {"credentials": "prometheus-secret"}
        often = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config = {"global": often, "scrape_configs": [job], "rule_files": [str(ALERTS)]}
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{reserve_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", "--log.level=warn"]
        command = [binary, *flags, f"--web.listen-address={address}"]
        started.append(subprocess.Popen(command, cwd=tmp_path))
        client = httpx.Client(base_url=f"http://{address}", trust_env=False, verify=False)

        def ask(query):
            try:
                found = client.get("/api/v1/query", params={"query": query}).json()["data"]
            except (httpx.TransportError, ValueError):
                return None
            return sum(float(each["value"][1]) for each in found["result"])

        return ask

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_prometheus_scrapes_counters_and_queue_lengths(ghost, model, models, prometheus):
    price, broken = {"input": 1000, "output": 2000}, models(refuse(401, "wrong key"))
    ghost.serve(
        node(model, name="local", max_concurrent=1, usd_per_million=price),
        node(broken, name='odd "name" \\', pool="coding"),
        key("prometheus", admin=True),
        table("[swarm]", workers=3),
    )
    ask = prometheus(ghost)
    model.script = by_turn(calling(("write_file", TOOL)), say("Done"))
    ghost.answer()
    ghost.job(node='odd "name" \\', samples=2, stop="never", wait=True)
    ghost.chat(headers={"X-Ghost-Key": "wrong"})
    model.script = gate = Gate(vote(42))
    job = ghost.job(samples=5, stop="never")

    def shows(expected):
        until(lambda: ask("up") == 1 and ask(f"ghostswarm_{next(iter(expected))}") == 1, 60)
        for query, value in expected.items():
            until(lambda q=query, v=value: ask(f"ghostswarm_{q}") == pytest.approx(v))

    shows(
        {
            'node_calls_in_flight{node="local"}': 1,
            'calls_queued{pool="main"}': 2,
            "assignments_queued": 2,
            "workers_busy": 3,
            "run_actors": 1,
            "runs_unfinished": 1,
            'node_breaker_open{node=`odd "name" \\`}': 1,
            'runs_ended_total{kind="swarm",status="failed"}': 1,
            'tool_calls_total{tool="write_file",outcome="ok"}': 1,
            'http_requests_total{route="/v1/chat/completions",status="401"}': 1,
            "database_writable": 1,
        }
    )
    until(lambda: ask('ALERTS{alertname="GhostswarmNodeDown"}') == 1)
    gate.release()
    ghost.ended(job["id"])
    spent = ghost.get("/api/usage")["total"]
    shows(
        {
            'runs_ended_total{kind="swarm",status="done"}': 1,
            'model_calls_total{node="local",outcome="ok"}': 7,
            'model_calls_total{outcome!="ok"}': len(broken.calls),
            'time_to_first_token_seconds_count{node="local"}': 7,
            'run_duration_seconds_count{kind="swarm"}': 2,
            'tokens_total{type="input"}': spent["prompt_tokens"],
            'tokens_total{type="output"}': spent["completion_tokens"],
            "cost_usd_total": spent["usd"],
            "run_actors": 0,
        }
    )
    assert spent["usd"] == pytest.approx(0.14)


def test_metrics_pass_promtool_are_documented_and_hold_no_client_data(ghost, model):
    promtool = program("promtool")
    ghost.serve(node(model), key("alice"))
    error_of(ghost.http.get("/metrics", headers=as_key("alice")), 403)
    model.script = by_turn(calling(("write_file", TOOL), ("private_tool", {})), say("private"))

    def series_after(name):
        run = ghost.chat(name, as_key("alice"), user=name).headers["X-Ghost-Run"]
        ghost.get(f"/api/runs/{run}"), ghost.http.get(f"/{name}"), ghost.put(name, "x")
        ghost.http.get("/metrics")
        text = ghost.http.get("/metrics").text
        return text, {line.rsplit(" ", 1)[0] for line in text.splitlines()}

    (_, before), (text, after) = series_after("private-ann"), series_after("private-bob")
    assert before == after and "private" not in text and "alice" not in text
    for check, stdin in [(["metrics"], text), (["rules", ALERTS], "")]:
        done = subprocess.run(
            [promtool, "check", *check], input=stdin, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    served = set(re.findall(r"^# TYPE ghostswarm_(\S+)", text, re.MULTILINE))
    page = (ROOT / "docs/reference/metrics.md").read_text().split("## Traces")[0]
    cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    assert served == set(re.findall(r"`(\w+)`", "".join(cells)))
    assert set(re.findall(r"ghostswarm_(\w+)", ALERTS.read_text())) <= served
