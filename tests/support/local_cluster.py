"""A real NATS server, and worker processes of the real binary."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import httpx
from harness import BINARY, KEY, Ghost, node, skip_or_fail, table, until
from ports import reserve_port

LOST_AFTER = "3s"


def nats_server():
    unpacked = Path(BINARY).resolve().parent.parent / "nats/usr/sbin"
    found = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin:{unpacked}")
    return found or skip_or_fail("there is no nats-server; run scripts/nats-server")


def sandboxed(tables):
    """Adds a table that turns the sandbox off, unless one of the tables configures it."""
    is_set = any("[sandbox]" in each for each in tables)
    return tables if is_set else (*tables, table("[sandbox]", enabled=False))


class Nats:
    """A NATS server, which keeps its port through restarts."""

    def __init__(self, folder):
        self.program, self.folder, self.process = nats_server(), folder / "nats", None
        self.port = reserve_port()
        self.folder.mkdir()

    def start(self, *flags, jetstream=True):
        own = ["-a", "127.0.0.1", "-p", str(self.port), "-m", "-1", "--ports_file_dir", self.folder]
        own += ["-js", "-sd", self.folder] if jetstream else []
        self.process = subprocess.Popen([self.program, *own, *flags], stderr=subprocess.DEVNULL)
        file = self.folder / f"nats-server_{self.process.pid}.ports"
        ports = json.loads(until(lambda: file.exists() and file.read_text()))
        self.monitor = ports["monitoring"][0]
        self.url = f"nats://127.0.0.1:{self.port}"
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def streams(self):
        """Returns the state of each JetStream stream, by name."""
        report = httpx.get(f"{self.monitor}/jsz?streams=true", trust_env=False).json()
        streams = (each for one in report["account_details"] for each in one["stream_detail"])
        return {stream["name"]: stream["state"] for stream in streams}

    def client(self):
        return NatsClient(self.port)


class NatsClient:
    """A minimal NATS client, to observe traffic and to imitate another protocol version."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.lines = self.socket.makefile("rb")
        self.socket.sendall(b'CONNECT {"verbose": false, "headers": true}\r\n')

    def subscribe(self, subject):
        self.socket.sendall(f"SUB {subject} 1\r\nPING\r\n".encode())
        while not self.lines.readline().startswith(b"PONG"):
            pass
        return self

    def publish(self, subject, message, reply=""):
        payload = json.dumps(message)
        self.socket.sendall(f"PUB {subject} {reply} {len(payload)}\r\n{payload}\r\n".encode())

    def next(self):
        """Returns the words of the next message's first line, and its payload."""
        while not (words := self.lines.readline().decode().split())[0].endswith("MSG"):
            if words[0] == "PING":
                self.socket.sendall(b"PONG\r\n")
        return words, self.lines.read(int(words[-1]) + 2)[:-2]


class Worker(Ghost):
    def start(self, *tables):
        self.configure(*tables)
        with self.log_file.open("a") as log:
            self.process = self.spawn("worker", "--json", "--api-key", KEY, stderr=log)
        greeting = self.process.stdout.readline()
        assert greeting, self.log
        self.name, self.url = (json.loads(greeting)[field] for field in ["name", "url"])
        return self

    def health(self):
        return httpx.get(f"{self.url}/health", trust_env=False)

    def files_on_disk(self):
        return list(self.home.glob("workers/*/files/*"))


class Cluster:
    def __init__(self, ghost, folder):
        self.ghost, self.folder, self.nats, self.workers = ghost, folder, Nats(folder), []

    def table(self, **fields):
        return table("[cluster]", **{"nats_url": self.nats.url, "lost_after": LOST_AFTER} | fields)

    def serve(self, model, *tables, workers=0, **fields):
        own = node(model), table("[swarm]", workers=workers), self.table(**fields)
        return self.ghost.serve(*own, *sandboxed(tables))

    def new_worker(self):
        folder = self.folder / f"worker{len(self.workers)}"
        folder.mkdir()
        self.workers.append(Worker(folder))
        self.workers[-1].env = self.ghost.env | {"GHOST_HOME": str(self.workers[-1].home)}
        return self.workers[-1]

    def start(self, *tables, workers=2, **fields):
        """Starts a worker process."""
        own = table("[swarm]", workers=workers), self.table(**fields)
        return self.new_worker().start(*sandboxed(tables), *own)

    def join(self, *tables, **options):
        """Starts a worker process, and waits until the server knows it."""
        worker = self.start(*tables, **options)
        until(lambda: worker.name in self.known_workers())
        return worker

    def known_workers(self):
        return {worker["name"]: worker for worker in self.ghost.status()["cluster"]["workers"]}

    def close(self):
        started = [worker for worker in self.workers if worker.process]
        alive = [worker for worker in started if worker.process.poll() is None]
        for worker in alive:
            worker.process.send_signal(signal.SIGCONT)
        try:
            assert [worker.stop() for worker in alive] == [0] * len(alive)
        finally:
            for worker in alive:
                worker.process.kill()
            self.nats.stop()
        assert not [worker.log for worker in started if "panicked" in worker.log]
