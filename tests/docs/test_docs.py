"""The configs, commands and links of the docs, as they stand there."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from autonomy import complete, sandbox, verified
from harness import BINARY, KEY, ROOT, node, offered, program, table, until
from scripted import calling, drawing, plain, raw, say, vote
from sounds import encoded, silence

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"```(\w*)\n(.*?)```", re.S)
# These build, install or measure, or are run by their feature's own tests.
NOT_HERE = re.compile(
    r"\b(cargo|docker|nats-server|systemctl|scripts/\w+|git diff|GHOST_SLACK_KEY|Webhook)\b"
)
PRELUDE = 'set -eo pipefail; curl() { command curl -sS --fail-with-body "$@"; }\n'
FILES = {
    "sales.csv": "month,sum\nMay,3\n",
    "tasks.csv": "question,answer\nWhat is 17 * 23?,391\n",
    "handbook.pdf": "Bees dance.",
    "app.py": "",
    "test.py": "import app",
    ".local/share/bash-completion/completions/other": "",
}


def blocks(*languages):
    return [
        pytest.param(language, code, id=f"{page.stem}-{at}")
        for page in PAGES
        for at, (language, code) in enumerate(FENCE.findall(page.read_text()))
        if language in languages and not NOT_HERE.search(code) and page.stem != "clients"
    ]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize(
    ("_", "config"),
    blocks("toml")
    + [pytest.param("", file.read_text(), id=file.name) for file in ROOT.glob("config/*.toml")],
)
def test_a_config_is_accepted(ghost, model, _, config):
    ghost.env |= {name: f"{name}-secret" for name in re.findall(r'_env = "(\w+)"', config)}
    ghost.env |= {"SLACK_BOT_TOKEN": "xoxb-1", "SLACK_APP_TOKEN": "xapp-1"}
    if 'node = "local"' in config and "[[nodes]]" not in config:
        config += node(model, name="local")
    # The port is taken, so it stops after reading its config, before it calls any server named.
    (ghost.home / "ghostswarm.toml").write_text(config)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = ghost.run("serve", "--host=127.0.0.1", f"--port={taken.getsockname()[1]}")
    assert "cannot listen" in done.stderr, done.stderr


def answering(call):
    if "complete" in offered(call):
        return complete()
    if call["messages"][-1]["content"] == "Run it":
        return calling(("think", {"thought": "Hm."}))
    if "response_format" in call:
        return say(json.dumps({"category": "billing", "urgent": False, "reason": "A charge."}))
    return vote("391")


@pytest.mark.parametrize(("language", "code"), blocks("sh", "python"))
def test_a_command_succeeds(ghost, models, docker, tmp_path, language, code):
    program("curl")
    ghost.serve(
        node(models(verified(answering))),
        node(models(drawing), pool="image", model="m"),
        node(models(raw(b"ID3", "audio/mpeg")), pool="speech", only="speech", model="m"),
        node(models(plain({"text": "Hi"})), pool="speech", only="transcription", model="m"),
        table("[tools]", approve=["think"]),
        sandbox(),
    )
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    (tmp_path / "note.mp3").write_bytes(encoded(silence(1), format="MP3"))
    (tmp_path / "config").symlink_to(ROOT / "config")
    env = ghost.env | {"GHOST_API_KEY": KEY, "no_proxy": "127.0.0.1", "HOME": str(tmp_path)}
    env["PATH"] = f"{Path(BINARY).parent}:{env['PATH']}"
    if "/approvals" in code:
        ghost.job(task="Run it", tools=["think"], samples=1)
        until(lambda: ghost.get("/api/approvals")["data"])

    # An `ID` is that of what the command before it gave.
    code, said = code.replace("http://127.0.0.1:8000", ghost.url), ""
    for command in re.split(r"\n(?=curl \S+/ID\b)", code):
        if said:
            made = json.loads(said)
            command = command.replace("/ID", "/" + made.get("data", [made])[0]["id"])
        line = (
            ["bash", "-c", PRELUDE + command]
            if language == "sh"
            else [sys.executable, "-c", command]
        )
        done = subprocess.run(
            line, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0 and '"error":{' not in done.stdout, done.stdout + done.stderr
        said = done.stdout
