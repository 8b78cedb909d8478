"""Checks the docs' layout and links, runs their examples, and compares them with the binary."""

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

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = sorted((DOCS / "guides").glob("*.md"))
USER_PAGES = [page for page in PAGES if page.parent.name != "internals"]
FENCE = re.compile(r"```(\w*)\n(.*?)```", re.S)

# These examples build, install or start a server, or the tests of their feature run them.
NOT_RUN = re.compile(
    r"\b(cargo|docker|sudo|systemctl|ghostswarm serve|git diff|GHOST_SLACK_KEY|Webhook)\b"
)
RUN_BY_ANOTHER_TEST = DOCS / "guides/clients.md"
NEEDS_SANDBOX = re.compile(r"--check|create_skill|execute_code")
PRELUDE = 'set -eo pipefail; curl() { command curl -sS --fail-with-body "$@"; }\n'
FILES = {
    "labelled.csv": "task,expected\n" + "".join(f"Ticket {n},391\n" for n in range(10)),
    "inbox.csv": "task\nTicket 10\n",
    "sorted.csv": "task,answer,expected\nTicket 10,7,391\n",
    "sorting.json": "{}",
    "sales.csv": "month,sum\nMay,3\n",
    "tasks.csv": "question,answer\nWhat is 17 * 23?,391\n",
    "handbook.pdf": "Bees dance.",
    "app.py": "",
    "test.py": "import app",
    ".local/share/bash-completion/completions/other": "",
}


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Returns the target file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def sections(page):
    """Returns the text under each second-level heading, by its title."""
    parts = re.split(r"^## (.*)", page.read_text(), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def code_blocks(*languages):
    return [
        (page, f"{name_of(page)}-{index}", language, code)
        for page in USER_PAGES
        for index, (language, code) in enumerate(FENCE.findall(page.read_text()))
        if language in languages
    ]


def examples(*, needs_sandbox):
    return [
        pytest.param(language, code, id=name)
        for page, name, language, code in code_blocks("sh", "python")
        if page != RUN_BY_ANOTHER_TEST
        and not NOT_RUN.search(code)
        and bool(NEEDS_SANDBOX.search(code)) == needs_sandbox
    ]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_index_links_to_every_page():
    index = DOCS / "README.md"
    linked = {target for target, _ in links(index)}
    assert {page.resolve() for page in DOCS.rglob("*.md") if page != index} <= linked


@pytest.mark.parametrize("guide", GUIDES, ids=name_of)
def test_a_guide_opens_with_an_example(guide):
    assert FENCE.search(guide.read_text().split("\n## ")[0])


@pytest.mark.parametrize("page", USER_PAGES, ids=name_of)
def test_a_page_for_users_names_no_source_file(page):
    assert not re.findall(r"\b(?:src|actors|crates)/\S*|\w+\.rs\b", page.read_text())


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def flags_in_help(ghost, *command):
    """Leaves out flags that the help only mentions in a description."""
    usage = ghost.run(*command, "--help").stdout
    return set(re.findall(r"^ {2}(?:-\w, | {4})(--[a-z-]+)", usage, re.M))


def test_the_reference_has_every_command_with_exactly_its_flags(ghost):
    page = DOCS / "reference/commands.md"
    listing = ghost.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = set(re.findall(r"^  (\w+)", listing, re.M)) - {"help"}
    overview = page.read_text().split("\n## ")[0]
    assert set(re.findall(r"^\| \[?`(\w+)", overview, re.M)) == commands

    by_title = sections(page)
    shared = flags_in(by_title["Settings for every command"]) | {"--help", "--version"}
    assert flags_in_help(ghost) == shared
    shared.add("--json")
    for command in commands:
        documented = flags_in(by_title.get(command, ""))
        assert flags_in_help(ghost, command) - shared == documented - shared, command


def accepted_keys(ghost, header):
    """Reads a table's keys from the error that an unknown key causes."""
    (ghost.home / "ghostswarm.toml").write_text(f"{header}\nno_such_key = 1\n")
    error = ghost.run("serve").stderr
    return set(re.findall(r"`(\w+)`", error.split("expected", 1)[1]))


def test_the_reference_has_every_config_key(ghost):
    page = prose(DOCS / "reference/config.md")
    for name in accepted_keys(ghost, ""):
        header = f"[[{name}]]" if f"`[[{name}]]`" in page else f"[{name}]"
        own_table = re.search(rf"^\| `{re.escape(header)}` \|.*?\n\n", page, re.M | re.S)
        documented = set(re.findall(r"`(\w+)`", own_table[0] if own_table else ""))
        documented |= set(re.findall(rf"`{name}\.(\w+)`", page))
        keys = accepted_keys(ghost, header)
        assert keys and keys <= documented, name


def test_every_route_is_documented(ghost, model):
    routes = set(ghost.serve(node(model)).get("/openapi.json")["paths"])
    text = "".join(prose(page) for page in USER_PAGES)
    assert routes and routes <= set(re.findall(r"[` ](/[\w/{}-]+)", text))


@pytest.mark.parametrize(
    "config",
    [pytest.param(code, id=name) for _, name, _, code in code_blocks("toml")]
    + [pytest.param(file.read_text(), id=name_of(file)) for file in ROOT.glob("config/*.toml")],
)
def test_a_config_is_accepted(ghost, model, config):
    ghost.env |= {name: f"{name}-secret" for name in re.findall(r'_env = "(\w+)"', config)}
    ghost.env |= {"SLACK_BOT_TOKEN": "xoxb-1", "SLACK_APP_TOKEN": "xapp-1"}
    if 'node = "local"' in config and "[[nodes]]" not in config:
        config += node(model, name="local")
    (ghost.home / "ghostswarm.toml").write_text(config)
    # The port is taken, so the server stops after it reads the config and before it calls any host.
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


def run_example(ghost, models, folder, language, code, *tables):
    """Runs an example in `folder` against a server with scripted models, and expects no error."""
    program("curl")
    ghost.serve(
        node(models(verified(answering))),
        node(models(drawing), pool="image", model="m"),
        node(models(raw(b"ID3", "audio/mpeg")), pool="speech", only="speech", model="m"),
        node(models(plain({"text": "Hi"})), pool="speech", only="transcription", model="m"),
        table("[tools]", approve=["think"]),
        *tables,
    )
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    (folder / "note.mp3").write_bytes(encoded(silence(1), format="MP3"))
    (folder / "config").symlink_to(ROOT / "config")
    env = ghost.env | {"GHOST_API_KEY": KEY, "no_proxy": "127.0.0.1", "HOME": str(folder)}
    env["PATH"] = f"{Path(BINARY).parent}:{env['PATH']}"
    if "/approvals" in code:
        ghost.job(task="Run it", tools=["think"], samples=1)
        until(lambda: ghost.get("/api/approvals")["data"])

    interpreter = ["bash", "-c"] if language == "sh" else [sys.executable, "-c"]
    prelude = PRELUDE if language == "sh" else ""
    options = {"env": env, "cwd": folder, "stdin": subprocess.DEVNULL, "timeout": 120}
    code, previous_output = code.replace("http://127.0.0.1:8000", ghost.url), ""
    # `ID` in a URL stands for the id in the output of the command before it.
    for command in re.split(r"\n(?=curl \S+/ID\b)", code):
        if previous_output:
            reply = json.loads(previous_output)
            command = command.replace("/ID", "/" + reply.get("data", [reply])[0]["id"])
        done = subprocess.run(
            [*interpreter, prelude + command], capture_output=True, text=True, **options
        )
        assert done.returncode == 0 and '"error":{' not in done.stdout, done.stdout + done.stderr
        previous_output = done.stdout


@pytest.mark.parametrize(("language", "code"), examples(needs_sandbox=False))
@pytest.mark.slow
def test_an_example_succeeds(ghost, models, tmp_path, language, code):
    run_example(ghost, models, tmp_path, language, code)


@pytest.mark.parametrize(("language", "code"), examples(needs_sandbox=True))
def test_an_example_that_runs_code_succeeds(ghost, models, docker, tmp_path, language, code):
    run_example(ghost, models, tmp_path, language, code, sandbox())
