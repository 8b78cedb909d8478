"""A scripted OpenAI-compatible model server, which stands in for a strong model."""

import base64
import email.policy
import itertools
import json
import select
import socket
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ports import reserve_port

# As parts of a response, HANG waits until the caller disconnects, and CUT drops the connection.
HANG, CUT = object(), object()
ROUTES = "chat/completions embeddings audio/transcriptions audio/speech images/generations".split()
ROUTES += ["responses"]
# A red image of two pixels by two.
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAIAAAD91JpzAAAAEElE"
    "QVR4nGP4z8AARAwQCgAf7gP9i18U1AAAAABJRU5ErkJggg=="
)
_ids = itertools.count()


@dataclass
class Response:
    parts: object
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


def event(data):
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def ending(finish="stop", usage=(10, 5)):
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return delta(finish) + event({"choices": [], "usage": counts}) + b"data: [DONE]\n\n"


def say(*pieces, finish="stop", usage=(10, 5)):
    return Response([*(delta(content=piece) for piece in pieces), ending(finish, usage)])


def vote(answer, **options):
    return say(f"Let me see.\nFinal answer: {answer}", **options)


def calling(*calls, finish="tool_calls"):
    """Returns a reply with native tool calls. Each call is a name and its arguments."""
    made = [
        {"index": index, "id": f"c{next(_ids)}", "function": {"name": name, "arguments": text}}
        for index, (name, arguments) in enumerate(calls)
        for text in [arguments if isinstance(arguments, str) else json.dumps(arguments)]
    ]
    return Response([delta(tool_calls=made), ending(finish)])


def by_turn(*responses):
    """Returns a script that picks its reply by the number of replies in the history.

    The script has no state, so it can serve many runs at once, and runs that are replayed.
    """

    def script(body):
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        return responses[min(turn, len(responses) - 1)]

    return script


def plain(data, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response(
        [json.dumps(data).encode()], status, {"Content-Type": "application/json"} | headers
    )


def refuse(status, message, code=None, param=None, **headers):
    return plain({"error": {"message": message, "code": code, "param": param}}, status, **headers)


def by_topic(*topics):
    """Returns an embedding script. Texts are similar if they hold words of the same topics."""

    def script(body):
        def vector(text):
            return [float(any(word in text.lower() for word in words.split())) for words in topics]

        data = [{"index": at, "embedding": vector(text)} for at, text in enumerate(body["input"])]
        return plain({"data": data[::-1], "usage": {"prompt_tokens": 3 * len(data)}})

    return script


def drawing(body):
    """An image node's script."""
    return plain({"data": [{"b64_json": base64.b64encode(PNG).decode()}] * body["n"]})


def raw(content, content_type):
    return Response([content], headers={"Content-Type": content_type})


def form(content_type, content):
    """Parses a multipart body. A file becomes its name and bytes, and `name[]` a list."""
    head, fields = f"Content-Type: {content_type}\r\n\r\n".encode(), {}
    for part in email.message_from_bytes(head + content, policy=email.policy.HTTP).iter_parts():
        name, value = (
            part.get_param("name", header="Content-Disposition"),
            part.get_payload(decode=True),
        )
        value = (part.get_filename(), value) if part.get_filename() else value.decode()
        fields[name] = [*fields.get(name, []), value] if name.endswith("[]") else value
    return fields


def in_turn(*responses):
    """Returns a script that gives these responses in order, and then repeats the last."""
    rest, lock = list(responses), threading.Lock()

    def script(_):
        with lock:
            return rest.pop(0) if len(rest) > 1 else rest[0]

    return script


class Gate:
    """A script that blocks each call until the test releases it."""

    def __init__(self, response):
        self.response, self.passes = response, threading.Semaphore(0)

    def __call__(self, _):
        self.passes.acquire(timeout=60)
        return self.response

    def release(self, calls=10_000):
        self.passes.release(calls)


class Model(ThreadingHTTPServer):
    """A model server. `script` is a `Response`, or a function from a request's body to one."""

    request_queue_size = 512

    def __init__(self, script, host="127.0.0.1"):
        super().__init__((host, reserve_port(host)), Handler)
        self.script, self.url = script, f"http://{host}:{self.server_port}/v1"
        self.pages = {"/v1/models": plain({"data": [{"id": "scripted"}]})}
        self.calls, self.keys, self.headers, self.sockets = [], [], [], []
        self.waiting = self.most_waiting = self.hangups = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        """Stops the server and cuts its connections, as a crash would."""
        self.shutdown()
        self.server_close()
        for connection in self.sockets:
            try:
                connection.shutdown(socket.SHUT_RDWR)
            except OSError:
                pass

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.sockets.append(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send(self.server.pages.get(self.path.split("?")[0], refuse(404, "no such page")))

    do_HEAD = do_GET

    def do_POST(self):
        model, length = self.server, int(self.headers["Content-Length"])
        if len(content := self.rfile.read(length)) < length:
            return
        if self.path.removeprefix("/v1/") not in ROUTES:
            return self.send(refuse(404, "no such route"))
        kind = self.headers["Content-Type"] or ""
        body = form(kind, content) if kind.startswith("multipart/") else json.loads(content)
        with model.lock:
            model.calls.append(body)
            model.keys.append(self.headers["Authorization"])
            model.headers.append(self.headers)
            model.waiting += 1
            model.most_waiting = max(model.most_waiting, model.waiting)
        response = model.script(body) if callable(model.script) else model.script
        with model.lock:
            model.waiting -= 1
        self.send(response)

    def send(self, response):
        self.send_response(response.status)
        for name, value in (response.headers | {"Transfer-Encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        for part in response.parts:
            if part is HANG and select.select([self.connection], [], [], 60)[0]:
                with self.server.lock:
                    self.server.hangups += 1
            if part in (HANG, CUT):
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")
