"""Installs each client into an environment of its own, once for each machine."""

import hashlib
import subprocess
import sys

from harness import CACHE, machine_lock

PACKAGES = {
    "openai": "openai==3.76.1",
    "anthropic": "anthropic==2.25.0",
    "agents": "openai-agents==0.30.0",
    "langchain": "langchain-openai==1.8.11",
    "pydantic_ai": "pydantic-ai-slim[openai]==2.85.0",
    "litellm": "litellm==1.115.1",
    "instructor": "instructor==1.18.0",
    "llm": "llm==0.36",
    "dspy": "dspy==3.5.1",
    "aider": "aider-chat==0.86.2",
    "codex": "openai-codex-cli-bin==0.173.0",
}


def environment(client):
    """Returns the folder of the client's virtual environment."""
    package = PACKAGES[client]
    digest = hashlib.sha256(f"{package} {sys.version}".encode()).hexdigest()[:8]
    folder = CACHE / "clients" / f"{client}-{digest}"
    with machine_lock(f"client-{client}"):
        if not (folder / "installed").exists():
            uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--python", folder, package], check=True)
            (folder / "installed").touch()
    return folder
