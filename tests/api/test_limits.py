"""Each row of docs/reference/limits.md, at its limit and one past it, under a memory cap."""

import json
import re
import resource

import pytest
from harness import ROOT, as_key, error_of, key, node, table, user
from scripted import HANG, Response, drawing, raw, say

ROWS = re.findall(
    r"^\| (.+?) \| ([\d,]+|no limit) \|", (ROOT / "docs/reference/limits.md").read_text(), re.M
)
LIMITS = {what: most.replace(",", "") for what, most in ROWS}
MEMORY = 10**9


def cap(pid=0):
    resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))


def posting(path, **fields):
    """Returns a wrapper that turns a function from a size to fields into one that posts them."""
    return lambda more: lambda http, n: http.post(path, json=fields | more(n))


def nested(levels, name):
    return {name: nested(levels - 1, name)} if levels > 1 else {}


def padded(size, value, name):
    """Returns `value` with a string under `name` that brings its compact JSON to `size` bytes."""
    rest = size - len(json.dumps(value | {name: ""}, separators=(",", ":")))
    return value | {name: "x" * rest}


def numbered(count, **fields):
    return [{"id": f"t{at}"} | fields for at in range(count)]


def tasks(count):
    return [each | {"title": each["id"]} for each in numbered(count)]


def repeating(send):
    """Returns a function that calls `send` until it has been called `n` times in all."""
    made = []

    def more(http, n):
        made.extend(send(http, at) for at in range(len(made), n))
        return made[-1]

    return more


chat = posting("/v1/chat/completions", messages=user("Hi"))
job = posting("/api/swarm/jobs", task="6 * 7?")
batch = posting("/api/swarm/batches", job={})
goal = posting("/api/goals", goals=["Rest"])
project = posting("/api/projects", name="Launch")
schedule = posting("/api/schedules", prompt="Hello")
search = posting("/api/memory/search", query="bees")
image = posting("/v1/images/generations", prompt="A bee")


def schema(make):
    def field(n):
        return {"type": "json_schema", "json_schema": {"name": "a", "schema": make(n)}}

    return job(lambda n: {"response_format": field(n)})


def path(make):
    return lambda http, n: http.put(f"/api/files/{make(n)}", content=b"x")


def upload(http, n):
    files = [("file", (f"{at}.txt", b"Bees dance.")) for at in range(n)]
    return http.post("/api/memory/documents", files=files)


REQUESTS = {
    "bytes of a request's body": lambda http, n: http.post(
        "/api/swarm/jobs", content=b'{"task": "6 * 7?"}'.ljust(n)
    ),
    "levels of a request's JSON": chat(
        lambda n: {
            "tools": [
                {"type": "function", "function": {"name": "f", "parameters": nested(n - 4, "a")}}
            ]
        }
    ),
    "lists and objects in a request's JSON": chat(lambda n: {"input": [[]] * (n - 4)}),
    "values in a request's JSON": chat(
        lambda n: {"messages": [{"role": "user", "content": "Hi", "unused": [0] * (n - 6)}]}
    ),
    "values outside `messages`, `input`, `rows` and `tasks`": chat(lambda n: {"a": [0] * (n - 2)}),
    "values in `logit_bias`, `stop`, `tool_choice`, `response_format`, images and calls' extra "
    "fields": chat(lambda n: {"stop": ["x"] * n}),
    "bytes of a `user`": job(lambda n: {"user": "x" * n}),
    "bytes of an `Idempotency-Key`": lambda http, n: http.post(
        "/api/swarm/jobs", json={"task": "6 * 7?"}, headers={"Idempotency-Key": "x" * n}
    ),
    "bytes of a `webhook`": job(lambda n: {"webhook": "http://127.0.0.1:1/".ljust(n, "x")}),
    "`samples` of a job": job(lambda n: {"samples": n}),
    "`parts` of a job": job(lambda n: {"parts": ["One"] * n}),
    "`agents` of a job": job(
        lambda n: {"agents": [{"name": f"a{at}", "instructions": "Look."} for at in range(n)]}
    ),
    # A message counts as 300 bytes more than its text.
    "bytes of a task times its `agents`": job(
        lambda n: {
            "task": "x" * (-(-n // 32) - 300),
            "agents": [{"name": f"a{at}", "instructions": "Look."} for at in range(32)],
        }
    ),
    "bytes of a goal's `goals` times its `parallel`": goal(
        lambda n: {"goals": ["x" * -(-n // 64)], "parallel": 64}
    ),
    "bytes of a schema": schema(lambda n: padded(n, {"type": "object"}, "description")),
    "levels of a schema": schema(lambda n: nested(n, "items")),
    "patterns of a schema": schema(
        lambda n: {"properties": {f"p{at}": {"pattern": f"^{at}"} for at in range(n)}}
    ),
    "bytes of a schema's patterns": schema(lambda n: {"pattern": "a" * n}),
    "Unicode classes in a schema's patterns": schema(lambda n: {"pattern": r"\p{Nd}" * n}),
    "`rows` of a batch": batch(lambda n: {"rows": numbered(n, task="Hi")}),
    "bytes of a row's `id`": batch(lambda n: {"rows": [{"id": "x" * n, "task": "Hi"}]}),
    "`goals` of a goal": goal(lambda n: {"goals": ["Rest"] * n}),
    "`max_iterations` of a goal": goal(lambda n: {"max_iterations": n}),
    "`parallel` of a goal": goal(lambda n: {"parallel": n}),
    "`tasks` of a goal": goal(lambda n: {"tasks": tasks(n)}),
    "projects of an owner": repeating(project(lambda n: {"name": f"p{n}"})),
    "characters of a project's `name`": project(lambda n: {"name": "é" * n}),
    "bytes of a project's `goal`": project(lambda n: {"goal": "x" * n}),
    "`tasks` of a project": project(lambda n: {"tasks": tasks(n)}),
    "bytes of a task's `id`": project(lambda n: {"tasks": [{"id": "x" * n, "title": "One"}]}),
    "bytes of a task's `title`": project(lambda n: {"tasks": [{"title": "x" * n}]}),
    "`depends_on` of a task": project(
        lambda n: {
            "tasks": [*tasks(n), {"title": "End", "depends_on": [f"t{at}" for at in range(n)]}]
        }
    ),
    "levels of a task's `parent`": project(
        lambda n: {
            "tasks": [
                each | {"parent": f"t{at - 1}" if at else None} for at, each in enumerate(tasks(n))
            ]
        }
    ),
    "schedules of an owner": repeating(schedule(lambda _: {"every": "1d"})),
    "bytes of a `cron`": schedule(lambda n: {"cron": "0 0 1 1" + "*".rjust(n - 7)}),
    "bytes of a memory search's `query`": search(lambda n: {"query": "x" * n}),
    "`limit` of a memory search": search(lambda n: {"limit": n}),
    "documents in one upload": upload,
    "bytes of a file's path": path(lambda n: (("d" * 99 + "/") * 10).ljust(n, "x")),
    "bytes of a file's name": path(lambda n: "x" * n),
    "levels of a file's path": path(lambda n: "/".join("d" * n)),
    "characters of speech's `input`": posting("/v1/audio/speech")(lambda n: {"input": "é" * n}),
    "characters of an image's `prompt`": image(lambda n: {"prompt": "é" * n}),
    "`n` of images": image(lambda n: {"n": n}),
}
RATES = {"unfinished runs": "too_many_runs", "requests of a key in 60 s": "rate_limit_exceeded"}
FILES = {
    "bytes of the config file": lambda n: ("ghostswarm.toml", "#" * n),
    "rows of a file for `batch` or `eval`": lambda n: ("rows.csv", "task\n" + "Hi\n" * n),
    "bytes of a file for `batch` or `eval`": lambda n: ("rows.jsonl", '{"task": "Hi"}'.ljust(n)),
}


@pytest.fixture
def server(ghost, models):
    """Starts a server whose node never answers jobs and goals, so that they stay unfinished."""

    def main(call):
        return say("Hi") if call["messages"][-1]["content"] == "Hi" else Response([HANG])

    def serve(*tables, **settings):
        ghost.serve(
            node(models(main)),
            node(models(drawing), pool="image", model="m"),
            node(models(raw(b"ID3", "audio/mpeg")), pool="speech", model="m"),
            table("[server]", drain="1ms", **settings),
            table("[web]", allow_hosts=["127.0.0.1:1"]),
            *tables,
        )
        cap(ghost.process.pid)
        return ghost

    return serve


def test_every_row_has_a_test():
    assert LIMITS.keys() == {*REQUESTS, *RATES, *FILES}


@pytest.mark.parametrize("what", REQUESTS)
@pytest.mark.slow
def test_a_request_at_its_limit_is_taken_and_one_past_it_refused(server, what):
    ghost, most = server(), int(LIMITS[what])
    taken = REQUESTS[what](ghost.http, most)
    assert taken.is_success, taken.text[:500]
    refused = REQUESTS[what](ghost.http, most + 1)
    assert refused.is_client_error, refused.text[:500]
    assert str(most) in error_of(refused, refused.status_code)["message"].replace(",", "")


@pytest.mark.parametrize(("what", "code"), RATES.items())
def test_a_request_past_a_rate_or_run_limit_gets_429_with_retry_after(server, what, code):
    by_rate = code == "rate_limit_exceeded"
    ghost = server(
        key("a", requests_per_minute=5 if by_rate else 99), max_runs=99 if by_rate else 5
    )
    for _ in range(5):
        ghost.job(as_key("a"))
    refused = ghost.submit(as_key("a"))
    assert error_of(refused, 429)["code"] == code and "Retry-After" in refused.headers


@pytest.mark.parametrize("what", FILES)
@pytest.mark.slow
def test_a_file_at_its_limit_is_read_and_one_past_it_refused(ghost, model, what):
    most = int(LIMITS[what])
    (ghost.home / "job.json").write_text("{}")
    (ghost.home / "rows.csv").write_text("task\nHi\n")
    command = ["--job", "job.json", "--budget-tokens", "1", "--upstream-url", model.url]

    def run(size):
        name, content = FILES[what](size)
        (ghost.home / name).write_text(content)
        rows = name if name.startswith("rows") else "rows.csv"
        process = ghost.spawn("batch", rows, *command, cwd=ghost.home, preexec_fn=cap)
        return process.communicate(timeout=120)[1], process.returncode

    # The command read the file, since it went on to run out of budget.
    said, status = run(most)
    assert status == 1 and "budget" in said, said
    said, status = run(most + 1)
    assert status == 2 and re.search(f"{most}|{most >> 20} MiB", said.replace(",", "")), said
