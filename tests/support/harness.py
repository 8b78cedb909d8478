"""Runs the real binary as a user does, and builds its config and requests."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import httpx
import openai
import pytest
from filelock import FileLock
from ports import reserve_port

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("GHOST_TEST_BINARY", str(ROOT / "target/debug/ghostswarm"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ghostswarm-tests"
KEY = "admin-secret-0123"
IMAGE = "ghostswarm-test-sandbox:1"


def until(condition, seconds=30):
    """Polls until `condition` returns a true value, and returns that value."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, f"the condition was still false after {seconds} s"
        # Most conditions send a request, so a long wait polls less often to save CPU time.
        time.sleep(min(max(0.01, waited / 20), 0.1))
    return value


def skip_or_fail(why):
    """Skips a test that lacks a program, or fails it if CI is set."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def program(name):
    """Returns the path of a program that the test needs."""
    return shutil.which(name) or skip_or_fail(f"there is no {name}; .ci/run gets it from Debian")


def machine_lock(name):
    """A lock for something that is made once and shared by all test processes on this machine."""
    CACHE.mkdir(parents=True, exist_ok=True)
    return FileLock(CACHE / f"{name}.lock")


def table(header, /, **fields):
    """Returns one TOML table of the config file."""

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
        return json.dumps(value)

    return f"{header}\n" + "".join(f"{key} = {toml(value)}\n" for key, value in fields.items())


def node(model, /, **fields):
    return table("[[nodes]]", url=model.url, **fields)


def key(name, **fields):
    return table("[[keys]]", name=name, key=f"{name}-secret", **fields)


def as_key(name):
    return {"Authorization": f"Bearer {name}-secret"}


def user(text):
    return [{"role": "user", "content": text}]


def offered(call):
    """The names of the tools in a request to the model."""
    return [tool["function"]["name"] for tool in call.get("tools", [])]


def results(call):
    """The tools' results in a request to the model."""
    return [message["content"] for message in call["messages"] if message["role"] == "tool"]


def asked(call):
    """The newest user message in a request to the model, with what was recalled for it."""
    return [message["content"] for message in call["messages"] if message["role"] == "user"][-1]


def sse(text):
    """Returns the JSON of each event in a stream of server-sent events."""
    return [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")]


def joined(chunks, field="content"):
    """Concatenates one field of the deltas of a streamed chat completion."""
    choices = (choice for chunk in chunks for choice in chunk.get("choices", []))
    return "".join(choice["delta"].get(field) or "" for choice in choices)


class Ghost:
    """One data folder, with the commands and the server that use it."""

    def __init__(self, folder, real_models=False):
        self.home, self.log_file = folder / "home", folder / "server.log"
        self.home.mkdir()
        self.env = {name: value for name, value in os.environ.items() if "GHOST_" not in name}
        self.env |= {"GHOST_HOME": str(self.home), "GHOST_PORT": "0"}
        # The server finds no Docker engine, unless the test uses the `docker` fixture.
        self.env["DOCKER_HOST"] = f"unix://{folder}/no-engine.sock"
        if not real_models:
            # With an empty cache and a closed port as the hub, no built-in model can be loaded.
            self.env["XDG_CACHE_HOME"] = str(folder / "cache")
            self.env["HF_ENDPOINT"] = f"http://127.0.0.1:{reserve_port()}"
        self.process, self.headers, self.clients = None, {}, []

    def configure(self, *tables):
        """Writes the config. The embedder is off unless one of the tables is `[memory]`."""
        if not any("[memory]" in each for each in tables):
            tables = (*tables, table("[memory]", embedder="none"))
        (self.home / "ghostswarm.toml").write_text("\n".join(tables))

    def reconfigure(self, *tables):
        """Writes the config, and waits until the running server has applied or refused it."""
        before = self.log.count("config")
        self.configure(*tables)
        until(lambda: self.log.count("config") > before)

    def spawn(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen([BINARY, *arguments], env=self.env, text=True, **pipes)

    def run(self, *arguments, stdin=""):
        options = {"capture_output": True, "text": True, "timeout": 600}
        return subprocess.run([BINARY, *arguments], env=self.env, input=stdin, **options)

    def serve(self, *tables, flags=("--api-key", KEY)):
        if tables:
            self.configure(*tables)
        with self.log_file.open("a") as log:
            self.process = self.spawn("serve", "--json", *flags, stderr=log)
        greeting = self.process.stdout.readline()
        assert greeting, self.log
        self.link = json.loads(greeting)["page"]
        return self.connect(json.loads(greeting)["url"])

    def connect(self, url):
        self.url = url
        headers = {"Authorization": f"Bearer {KEY}"} | self.headers
        options = {"timeout": 60, "trust_env": False, "verify": False}
        self.http = httpx.Client(base_url=self.url, headers=headers, **options)
        self.clients.append(self.http)
        return self

    def stop(self, how=signal.SIGTERM):
        if how == signal.SIGTERM:
            # The server's graceful shutdown takes a second longer while any connection is open.
            while self.clients:
                self.clients.pop().close()
        self.process.send_signal(how)
        self.process.communicate(timeout=120)
        return self.process.returncode

    def crash_and_restart(self):
        self.stop(signal.SIGKILL)
        self.serve()

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def openai(self):
        options = {"api_key": KEY, "max_retries": 0, "default_headers": self.headers}
        self.clients.append(openai.OpenAI(base_url=f"{self.url}/v1", **options))
        return self.clients[-1]

    def get(self, path, headers=None, **params):
        response = self.http.get(path, params=params, headers=headers)
        assert response.status_code == 200, response.text
        return response.json()

    def chat(self, text="Hello", headers=None, **fields):
        body = {"messages": user(text)} | fields
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    def answer(self, text="Hello", headers=None, links=False, **fields):
        """Returns a chat's reply. Without `links`, it has no links to the files that were made."""
        headers = ({} if links else {"X-Ghost-Links": "false"}) | (headers or {})
        response = self.chat(text, headers, **fields)
        assert response.status_code == 200, response.text
        return response.json()["choices"][0]["message"]["content"]

    def submit(self, headers=None, **fields):
        return self.http.post("/api/swarm/jobs", json={"task": "6 * 7?"} | fields, headers=headers)

    def job(self, headers=None, **fields):
        response = self.submit(headers, **fields)
        assert response.status_code == (200 if fields.get("wait") else 202), response.text
        return response.json()

    def events(self, run_id, headers=None):
        return sse(self.http.get(f"/api/runs/{run_id}/events", headers=headers).text)

    def ended(self, run_id):
        """Waits for a run to end, and returns it."""
        return self.events(run_id)[-1]["run"]

    def tool(self, name, /, user=None, **arguments):
        response = self.http.post(f"/api/tools/{name}", json={"user": user, "arguments": arguments})
        assert response.status_code == 200, response.text
        return response.json()

    def put(self, path, content, **params):
        response = self.http.put(f"/api/files/{path}", content=content, params=params)
        assert response.status_code == 200, response.text

    def files(self, **params):
        return [file["path"] for file in self.get("/api/files", **params)["data"]]

    def post(self, path, headers=None, **fields):
        response = self.http.post(path, json=fields, headers=headers)
        assert response.status_code == 200, response.text
        return response.json()

    def tell(self, *texts, wait=True, **fields):
        """Imports a user's messages, each as a conversation of its own."""
        for text in texts:
            answer = self.post("/api/memory/episodes", messages=user(text), wait=wait, **fields)
        return answer

    def search(self, query, **fields):
        return self.post("/api/memory/search", query=query, **fields)["data"]

    def recalled(self, query, **fields):
        return [row["text"] for row in self.search(query, **fields)]

    def fact(self, subject, predicate, thing, **fields):
        fields |= {"subject": subject, "predicate": predicate, "object": thing}
        return self.post("/api/memory/facts", **fields)

    def facts(self, **params):
        return [fact["object"] for fact in self.get("/api/memory/facts", **params)["data"]]

    def upload(self, name, content, headers=None, **fields):
        form = {"files": {"file": (name, content)}, "data": fields, "headers": headers}
        return self.http.post("/api/memory/documents", **form)

    def export(self, headers=None, **params):
        return self.http.get("/api/memory/export", params=params, headers=headers).text

    def status(self):
        return self.get("/api/status")


def error_of(response, status):
    """Checks a response's status and the shape of its error, and returns the error."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error
