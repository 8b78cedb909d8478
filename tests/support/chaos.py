"""Mixed load on a server that is killed repeatedly, and a model that records what it bills."""

import collections
import contextlib
import datetime
import itertools
import json
import random
import re
import subprocess
import threading
import time

import httpx
from autonomy import CONFIRMED, complete, is_verifier
from harness import IMAGE, KEY, as_key, key, node, results, table, user
from ports import reserve_port
from scripted import CUT, HANG, Response, calling, delta, ending, refuse

STRATEGIES = "vote merge debate verify tree hypothesis best synthesize auto".split()
CHECK = {"command": "grep -q 42 answer.txt", "answer_file": "answer.txt"}
# Every strategy can parse this reply: as a list, a candidate, a score, a verdict or a vote.
REPLY = "1. one\n2. two\n3. three\n```\n42\n```\nScore: 9\nVerdict: confirmed\nFinal answer: 42"
FAULTS = [
    refuse(500, "broken"),
    refuse(429, "slow down"),
    Response([HANG]),
    Response([delta(content="Half"), CUT]),
]
EFFECTS = "effects.log"
USERS = "ann", "bob", "cy"
MOST_UNFINISHED = 12


class BillingModel:
    """The nodes' script. It bills each call to the mark in its task, such as `capped-job-7`.

    It bills a reply as it begins, whether or not the reply is read, and also one that breaks off.
    """

    def __init__(self, seed):
        self.rng, self.fault_rate = random.Random(seed), 0.06
        self.billed, self.lock = collections.Counter(), threading.Lock()

    def __call__(self, body):
        time.sleep(self.rng.uniform(0, 0.03))
        prompt = json.dumps(body["messages"])
        # Recalled memories can hold the marks of other runs, so only the last mark counts.
        mark = "".join(re.findall(r"\w+-(?:chat|job|goal|firing)-\d+", prompt)[-1:])
        if self.rng.random() < self.fault_rate:
            fault = self.rng.choice(FAULTS)
            if fault.status == 200:
                self.bill(mark, prompt, body)
            return fault
        if is_verifier(body):
            return CONFIRMED
        if "-goal-" in mark and body.get("tools"):
            code = f"echo {mark} >> {EFFECTS}; sleep 0.2"
            act = calling(("execute_code", {"language": "bash", "code": code}))
            return complete(f"Tool said: {results(body)[0]}") if results(body) else act
        return Response([delta(content=REPLY), ending(usage=self.bill(mark, prompt, body))])

    def bill(self, mark, prompt, body):
        usage = len(prompt) // 2, body["max_tokens"]
        with self.lock:
            self.billed[mark] += sum(usage)
        return usage


class Chaos:
    """Runs the clients, injects faults, and records what the server told the clients."""

    def __init__(self, ghost, nodes, containers, seed, daily_tokens):
        self.ghost, self.nodes, self.containers = ghost, nodes, containers
        self.seed, self.daily_tokens = seed, daily_tokens
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.is_over = threading.Event()
        # These hold each accepted run's mark, each outcome that a client saw, and the schedules.
        self.accepted, self.endings, self.schedules = {}, {}, []
        self.refusals, self.top_ups = collections.Counter(), 0
        ghost.env["GHOST_PORT"] = str(reserve_port())

    def config(self):
        pick = self.rng.choice
        limits = {"timeout": "500ms", "first_token_timeout": "500ms", "max_output_tokens": 200}
        return (
            *(
                node(each, name=f"n{at}", max_concurrent=pick([2, 8]), **limits)
                for at, each in enumerate(self.nodes)
            ),
            key("capped", daily_tokens=self.daily_tokens),
            key("free"),
            table("[server]", max_runs=MOST_UNFINISHED),
            table("[swarm]", workers=pick([2, 5, 16])),
            table("[sandbox]", image=IMAGE, warm=pick([0, 1]), max_containers=3, idle_after="1s"),
            table("[memory]", embedder="none", extract_after="1s"),
            table("[schedules]", per_owner=10_000),
        )

    def inject_minor_fault(self):
        """Rewrites the config or removes a container."""
        if self.rng.random() < 0.5:
            return self.ghost.configure(*self.config())
        for line in sorted(self.containers())[:1]:
            subprocess.run(["docker", "rm", "-f", line.split()[1]], capture_output=True)

    def client(self, number):
        rng = random.Random(f"{self.seed} {number}")
        acts = [self.chat, self.disconnect, *[self.job] * 4, self.goal, self.schedule, self.sleep]
        admin = {"Authorization": f"Bearer {KEY}"}
        with httpx.Client(base_url=self.ghost.url, headers=admin, trust_env=False) as http:
            while not self.is_over.wait(rng.uniform(0, 0.2)):
                with contextlib.suppress(httpx.TransportError):
                    rng.choice(acts)(http, rng)
                    self.check_runs(http)

    def mark(self, owner, kind):
        return f"{owner}-{kind}-{next(self.numbers)}"

    def record_response(self, response, mark):
        # The sandbox counts as down for a while after two starting containers in a row are removed.
        no_sandbox = response.status_code == 400 and "do not start" in response.text
        assert response.status_code in (200, 202, 429, 502) or no_sandbox, response.text
        if not response.is_success:
            self.refusals[response.json()["error"]["code"]] += 1
            return None
        run = response.headers.get("X-Ghost-Run") or response.json()["id"]
        self.accepted[run] = mark
        return run

    def post_until_answered(self, http, path, mark, body):
        """Repeats a request under one idempotency key until the server answers it."""
        headers = as_key(mark.split("-")[0]) | {"Idempotency-Key": mark}
        for _ in range(1000):
            with contextlib.suppress(httpx.TransportError):
                return self.record_response(http.post(path, json=body, headers=headers), mark)
            time.sleep(0.05)
        raise AssertionError(f"{mark} was never answered")

    def check_runs(self, http):
        for run in http.get("/api/runs").json()["data"]:
            if run["ended_at"]:
                assert self.endings.setdefault(run["id"], outcome_of(run)) == outcome_of(run)
        self.resume_or_cancel_paused(http)

    def resume_or_cancel_paused(self, http):
        """Tops up jobs that wait on their own budget, and cancels those that wait on a key's."""
        for run in http.get("/api/swarm/jobs", params={"status": "waiting"}).json()["data"]:
            if "the key's" in run["error"]["message"]:
                response = http.post(f"/api/runs/{run['id']}/cancel")
            else:
                budget = {"tokens": run["budget"]["tokens"] + 100_000}
                response = http.post(f"/api/swarm/jobs/{run['id']}/resume", json={"budget": budget})
                self.top_ups += 1
            assert response.status_code in (200, 202, 409), response.text

    def chat(self, http, rng):
        mark = self.mark("free", "chat")
        body = {"messages": user(f"I keep bees. {mark}"), "user": rng.choice(USERS)}
        response = http.post("/v1/chat/completions", json=body, headers=as_key("free"))
        if run := self.record_response(response, mark):
            assert http.get(f"/api/runs/{run}").json()["status"] == "done"

    def disconnect(self, http, rng):
        mark = self.mark("capped", "chat")
        body = {"messages": user(mark), "stream": True, "ghost": {"memory": False}}
        body["model"] = rng.choice(["ghost", "ghost-swarm:vote"])
        options = {"json": body, "headers": as_key("capped"), "timeout": rng.uniform(0.01, 0.3)}
        with http.stream("POST", "/v1/chat/completions", **options) as response:
            if response.is_success:
                self.record_response(response, mark)

    def job(self, http, rng):
        mark = self.mark(rng.choice(["capped", "free", "free"]), "job")
        strategy, tokens = rng.choice(STRATEGIES), rng.choice([900, 3000, 100_000, 100_000])
        body = {"task": mark, "strategy": strategy, "budget": {"tokens": tokens}, "samples": 6}
        body |= {"verify": {"check": CHECK}, "hypothesis": {"tools": ["think"]}}.get(strategy, {})
        run = self.post_until_answered(http, "/api/swarm/jobs", mark, body)
        if run and rng.random() < 0.1:
            assert http.post(f"/api/runs/{run}/cancel").status_code == 200

    def goal(self, http, rng):
        mark = self.mark("free", "goal")
        body = {"goals": [mark], "user": rng.choice(USERS), "memory": False}
        self.post_until_answered(http, "/api/goals", mark, body)

    def schedule(self, http, rng):
        mark = self.mark("free", "firing")
        at = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=rng.uniform(6, 9))
        body = {"at": at.isoformat()} | rng.choice([{"prompt": mark}, {"job": {"task": mark}}])
        response = http.post("/api/schedules", json=body, headers=as_key("free"))
        assert response.status_code == 201, response.text
        self.schedules.append(response.json()["id"])

    def sleep(self, http, rng):
        body = {"user": rng.choice(USERS)}
        response = http.post("/api/circadian/sleep", json=body, headers=as_key("free"))
        if response.status_code != 409:
            self.record_response(response, "sleep")


def outcome_of(run):
    return run["status"], run["ended_at"], run["error"], run.get("answer")
