"""The server under test."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from upstream import API_KEY, MODEL, Server, free_port, serve


@contextlib.contextmanager
def ghostswarm(binary: Path, model: Server, sandbox: str) -> Iterator[Server]:
    """Default settings but for `[sandbox]`. Its data lies beside the binary: /tmp may be memory."""
    port = free_port()
    with tempfile.TemporaryDirectory(dir=binary.parent) as home:
        Path(home, "ghostswarm.toml").write_text(f"[sandbox]\n{sandbox}")
        flags = [f"--data-dir={home}", f"--port={port}", f"--api-key={API_KEY}"]
        flags += [f"--upstream-url={model.url}", f"--model={MODEL}"]
        with serve([str(binary), "serve", *flags], port) as server:
            yield server
