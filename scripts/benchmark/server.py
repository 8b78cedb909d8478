"""The server under test."""

import contextlib
import http.client
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from upstream import API_KEY, HOST, MODEL, Server, free_port, serve

NO_SANDBOX = "[sandbox]\nenabled = false\n"
NO_MEMORY = "[memory]\nenabled = false\n"
# With this limit, a slow recall is measured instead of being cut off.
LONG_RECALL_TIME = '[memory]\nrecall_time = "60s"\n'


@contextlib.contextmanager
def data_folder(binary: Path, config: str) -> Iterator[str]:
    """Yields a temporary data folder beside the binary, because /tmp may not be a disk."""
    with tempfile.TemporaryDirectory(dir=binary.parent) as home:
        Path(home, "ghostswarm.toml").write_text(config)
        yield home


def serving(binary: Path, home: str, *flags: str) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    own = [f"--data-dir={home}", f"--port={port}", f"--api-key={API_KEY}"]
    return serve([str(binary), "serve", *own, *flags], port)


@contextlib.contextmanager
def ghostswarm(binary: Path, model: Server, config: str) -> Iterator[Server]:
    flags = f"--upstream-url={model.url}", f"--model={MODEL}"
    with data_folder(binary, config) as home, serving(binary, home, *flags) as server:
        yield server


@contextlib.contextmanager
def with_slots(binary: Path, url: str, slots: int, config: str = "") -> Iterator[Server]:
    """Starts a server without memory or a sandbox, whose one node takes `slots` calls at once."""
    config += f'[[nodes]]\nurl = "{url}"\nmodel = "{MODEL}"\nmax_concurrent = {slots}\n'
    with data_folder(binary, config + NO_SANDBOX + NO_MEMORY) as home:
        with serving(binary, home) as server:
            yield server


def call(server: Server, path: str, body: dict[str, Any] | bytes | None = None) -> Any:
    """A POST, or without a body a GET, that must succeed in full."""
    with contextlib.closing(http.client.HTTPConnection(HOST, server.port, timeout=3600)) as client:
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {API_KEY}"}
        client.request("GET" if body is None else "POST", path, content, headers)
        response = client.getresponse()
        reply = json.load(response)
    if response.status not in (200, 201, 202) or reply.get("warning") or reply.get("degraded"):
        raise RuntimeError(f"{path}: {str(reply)[-500:]}")
    return reply
