"""A chat's latency on a node with one slot, when it interrupts a sleep and when it does not."""

import json
import select
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from server import NO_SANDBOX, call, data_folder, serving
from upstream import CHAT_PATH, COMPLETION, HOST, Server

ANSWER_SECONDS = 0.1
REFLECTION_SECONDS = 30
SAMPLES = 30
CONFIG = """
[circadian]
idle_after = "300ms"
daily_tokens = 100000000
[memory]
embedder = "none"
extract = false
[[nodes]]
url = "http://{host}:{port}/v1"
model = "one-slot"
max_concurrent = 1
"""


class OneSlot(BaseHTTPRequestHandler):
    """Serves one call at a time, and stops on one as soon as its caller hangs up."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    slot, reflecting = threading.Lock(), threading.Event()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_reflection = body["messages"][0]["content"].startswith("An agent failed")
        with self.slot:
            if is_reflection:
                self.reflecting.set()
            if select.select(
                [self.connection], [], [], REFLECTION_SECONDS if is_reflection else ANSWER_SECONDS
            )[0]:
                self.close_connection = True
                return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(COMPLETION)))
        self.end_headers()
        self.wfile.write(COMPLETION.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def _chat(server: Server, *texts: str) -> float:
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    start = time.monotonic()
    call(server, CHAT_PATH, {"messages": messages})
    return 1000 * (time.monotonic() - start)


def measure(binary: Path) -> dict[str, float]:
    model = ThreadingHTTPServer((HOST, 0), OneSlot)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    config = NO_SANDBOX + CONFIG.format(host=HOST, port=model.server_port)
    awake, woken = [], []
    with model, data_folder(binary, config) as home, serving(binary, home) as server:
        # This correction gives each sleep something to reflect on, which none gets to finish.
        _chat(server, "What was sold?", "Nothing.", "That's wrong.")
        for _ in range(SAMPLES):
            OneSlot.reflecting.clear()
            if not OneSlot.reflecting.wait(REFLECTION_SECONDS):
                raise RuntimeError("the server did not fall asleep")
            woken.append(_chat(server, "Hello"))
            awake.append(_chat(server, "Hello"))
        model.shutdown()
    return {
        "chat while awake, ms": statistics.median(awake),
        "chat that interrupts a sleep, ms": statistics.median(woken),
        "the second over the first": statistics.median(woken) / statistics.median(awake),
    }
