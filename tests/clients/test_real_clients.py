"""Real clients, unchanged, against one agent and against a swarm.

The SDKs always run. `scripts/clients` sets GHOST_TEST_CLIENTS, which adds the others.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from environments import PACKAGES, environment
from harness import KEY, node, offered, results
from ports import reserve_port
from scripted import calling, say

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", ["ghost", "ghost-swarm"])]

CLIENTS = (
    list(PACKAGES) if os.environ.get("GHOST_TEST_CLIENTS") else ["openai", "anthropic", "agents"]
)
PROGRAMS = Path(__file__).parent / "programs"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OTEL_SDK_DISABLED": "true",
}


def answering(body, text):
    """Answers as a model does that follows the instructions of a vote, if there are any."""
    ballot = f"\nFinal answer: {text.splitlines()[-1]}" if "Final answer:" in str(body) else ""
    return say(text[:9], text[9:] + ballot)


def guide(body):
    """A model that knows the capital of France, and needs a tool for the weather."""
    prompt = "\n".join(str(message.get("content")) for message in body["messages"])
    tools, weather = offered(body), re.search(r"sunny in \w+", prompt)
    if "get_weather" in tools and not weather:
        return calling(("get_weather", {"city": "Paris"}))
    if body.get("tool_choice", "auto") not in ("auto", "none"):
        return calling((tools[0], {"city": "Paris"}))
    if "[[ ## completed ## ]]" in prompt:
        return answering(body, dspy_fields(prompt, weather))
    if "response_format" in body or "JSON object" in prompt:
        return say('{"city": ', '"Paris"}')
    return answering(body, f"It is {weather[0]}." if weather else "The capital is Paris.")


def dspy_fields(prompt, weather):
    """DSPy asks for named fields, and for tool calls, in a format of its own."""
    fields = {"city": "Paris"}
    if "[[ ## tool_calls ## ]]" in prompt:
        call = {"name": "get_weather", "args": {"city": "Paris"}}
        if weather:
            call = {"name": "submit", "args": {"forecast": weather[0]}}
        fields = {"next_thought": "Go on.", "tool_calls": json.dumps({"tool_calls": [call]})}
    sections = (f"[[ ## {name} ## ]]\n{value}\n\n" for name, value in fields.items())
    return "".join(sections) + "[[ ## completed ## ]]"


@pytest.fixture
def run(ghost, model, name, tmp_path):
    """Runs a command in an empty folder, with nothing set but the server's address and key."""
    ghost.serve(node(model))
    folder = tmp_path / "client"
    folder.mkdir()
    env = NO_TELEMETRY | {"PATH": os.environ["PATH"], "HOME": str(folder), "MODEL": name}
    env |= {"OPENAI_BASE_URL": f"{ghost.url}/v1", "OPENAI_API_KEY": KEY}
    env |= {"ANTHROPIC_BASE_URL": ghost.url, "ANTHROPIC_API_KEY": KEY}
    # A closed port as the proxy keeps a client from reaching any other host.
    closed = f"http://127.0.0.1:{reserve_port()}"
    env |= {"http_proxy": closed, "https_proxy": closed, "no_proxy": "127.0.0.1"}

    def run(*command):
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, cwd=folder, env=env, timeout=300, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run.folder, run.name = folder, name
    return run


def use_library(client, run, model, ghost):
    model.script = guide
    passed = run(environment(client) / "bin/python", PROGRAMS / f"with_{client}.py").split()
    assert {"stream", "tools", "structured"} <= set(passed)


def use_aider(client, run, model, ghost):
    edit = 'hello.py\n```python\nprint("Paris")\n```'
    model.script = lambda body: answering(body, f"{edit}\n\nIt prints Paris now.")
    for mode in ("--stream", "--no-stream"):
        (run.folder / "hello.py").write_text('print("Rome")\n')
        run(
            environment(client) / "bin/aider",
            *("--model", f"openai/{run.name}", "--edit-format", "whole", mode),
            *("--no-analytics", "--no-check-update", "--no-show-model-warnings", "--no-git"),
            *("--yes-always", "--no-auto-lint", "--message", "Print Paris.", "hello.py"),
        )
        assert (run.folder / "hello.py").read_text() == 'print("Paris")\n'


def use_codex(client, run, model, ghost):
    def coder(body):
        if any("Paris" in result for result in results(body)):
            return answering(body, "The note says Paris.")
        return calling(("exec_command", {"cmd": "cat note.txt"}))

    model.script = coder
    (run.folder / "note.txt").write_text("Paris\n")
    (run.folder / ".codex").mkdir()
    (run.folder / ".codex/config.toml").write_text(
        f"""model = "{run.name}"
        model_provider = "ghostswarm"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        [model_providers.ghostswarm]
        name = "ghostswarm"
        base_url = "{ghost.url}/v1"
        env_key = "OPENAI_API_KEY"
        """
    )
    codex = next(path for path in environment(client).glob("lib/**/codex") if path.is_file())
    answer = run(codex, "exec", "--skip-git-repo-check", "What does note.txt say?")
    assert answer.strip() == "The note says Paris."
    assert not any({"write_file", "execute_code"} & set(offered(call)) for call in model.calls)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_works_unchanged(client, name, run, model, ghost):
    {"aider": use_aider, "codex": use_codex}.get(client, use_library)(client, run, model, ghost)
    kinds = {each["kind"] for each in ghost.get("/api/runs")["data"]}
    assert kinds == {"chat" if name == "ghost" else "swarm"}
