"""One server with a mock node for each replay, so that nothing it learns crosses between them."""

import contextlib
import http.client
import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from server import NO_MEMORY, NO_SANDBOX, data_folder, serving
from traffic_reading import Json, Recording
from upstream import API_KEY, COMPLETION, HOST, Server

ROUTES = ("/chat/completions", "/responses", "/messages", "enerateContent")
TEXT = {"type": "output_text", "text": "Done."}
PLAIN_REPLIES: dict[str, Json] = {
    "chat": json.loads(COMPLETION),
    "responses": {"status": "completed", "output": [{"type": "message", "content": [TEXT]}]},
    "anthropic": {
        "type": "message",
        "role": "assistant",
        "content": [TEXT | {"type": "text"}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    },
    "gemini": {"candidates": [{"content": {"parts": [{"text": "Done."}]}, "finishReason": "STOP"}]},
}


@dataclass
class Node:
    """Answers its first request, and any that equals it, with the recording. Others succeed."""

    name: str
    api: str
    recording: Recording | None = None
    pool: str = "main"
    requests: list[Json] = field(default_factory=list)

    def answer(self, request: Json) -> tuple[int, dict[str, str], str]:
        self.requests.append(request)
        if self.recording and request == self.requests[0]:
            return self.recording.status, self.recording.headers, self.recording.body
        return 200, {"content-type": "application/json"}, json.dumps(PLAIN_REPLIES[self.api])

    def config(self, port: int) -> str:
        model = (self.recording and self.recording.request.get("model")) or "recorded"
        version = "v1beta" if self.api == "gemini" else "v1"
        settings = {"name": self.name, "api": self.api, "model": model, "pool": self.pool}
        settings |= {"url": f"http://{HOST}:{port}/{self.name}/{version}", "max_concurrent": 8}
        return "[[nodes]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items())


class MockServer(ThreadingHTTPServer):
    request_queue_size = 128
    nodes: dict[str, Node]


class Handler(BaseHTTPRequestHandler):
    server: MockServer

    def do_GET(self) -> None:
        self.reply(404, {}, "")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        node = self.server.nodes.get(self.path.split("/")[1])
        if node and self.path.split("?")[0].endswith(ROUTES):
            self.reply(*node.answer(json.loads(body)))
        else:
            self.do_GET()

    def reply(self, status: int, headers: dict[str, str], body: str) -> None:
        content = body.encode()
        self.send_response(status)
        for name, value in (headers | {"content-length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextlib.contextmanager
def serving_nodes(binary: Path, nodes: list[Node]) -> Iterator[Server]:
    with MockServer((HOST, 0), Handler) as mock:
        mock.nodes = {node.name: node for node in nodes}
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        config = "".join(node.config(mock.server_port) for node in nodes) + NO_SANDBOX + NO_MEMORY
        try:
            with data_folder(binary, config) as home, serving(binary, home) as server:
                yield server
        finally:
            mock.shutdown()


@dataclass
class Result:
    status: int
    body: str
    started_run: bool


def post(server: Server, path: str, body: Json) -> Result:
    with contextlib.closing(http.client.HTTPConnection(HOST, server.port, timeout=300)) as client:
        headers = {"Authorization": f"Bearer {API_KEY}"}
        client.request("POST", path, json.dumps(body).encode(), headers)
        response = client.getresponse()
        return Result(response.status, response.read().decode(), "x-ghost-run" in response.headers)
