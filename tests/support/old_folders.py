"""Adds a data folder of today's format to tests/folders/, which every later version must open.

    cargo build && $(scripts/venv)/bin/python tests/support/old_folders.py

Run it when a release adds a migration. A folder that is there is never made anew.
"""

import json
import lzma
import signal
import tempfile
from pathlib import Path
from typing import Any

from autonomy import complete, created, opening, verified, write
from harness import ROOT, Ghost, as_key, key, node, table, until
from scripted import HANG, Model, Response, by_topic, by_turn, calling, in_turn, say, vote

FOLDERS = ROOT / "tests/folders"
TOPICS = by_topic("bees hives honey", "goats")
BOB = as_key("bob")


def config(model: Model, embedder: Model) -> list[str]:
    return [
        node(model, usd_per_million={"input": 1, "output": 2}),
        node(embedder, pool="embedding", usd_per_million={"input": 1, "output": 0}),
        key("bob", total_usd=100),
        table("[memory]", extract=False),
        table("[tools]", approve=["list_files"]),
    ]


def resumed_script(call: dict[str, Any]) -> Response:
    """The script with which the unfinished runs resume."""
    if "Write the report" in opening(call):
        return by_turn(calling(write("report.md", "Draft")), complete("Reported"))(call)
    if "Look around" in opening(call):
        return by_turn(calling(write("made.txt"), ("list_files", {})), vote("seen"))(call)
    return vote(42)


def finished_work(ghost: Ghost, model: Model) -> list[str]:
    """Stores finished work of every kind, and returns the routes that show it to `bob`."""
    ann = {"headers": BOB, "user": "ann"}
    model.script = say("Noted.")
    chat = ghost.chat("I keep bees behind the shed", **ann).headers["X-Ghost-Run"]
    ghost.fact("Ann", "lives in", "Leeds", time="2020-01-01T00:00:00Z", **ann)
    ghost.fact("Ann", "lives in", "York", **ann)
    ghost.upload("farm.md", "# Goats\n\nThe goats are milked at six.", **ann)
    skill = {"task": "filing", "mistake": "late", "fix": "file early"}
    ghost.post("/api/tools/learn_skill", arguments=skill, **ann)
    ghost.http.put("/api/files/notes/é.txt?user=ann", content="kept", headers=BOB)

    model.script = by_turn(calling(write("sum.txt", "42")), vote(42))
    job = ghost.job(BOB, samples=2, tools=["write_file"], wait=True)
    model.script = verified(complete("Planned"))
    tasks = [{"id": "a", "title": "Plan"}, {"id": "b", "title": "Ship", "depends_on": ["a"]}]
    project = created(ghost, "/api/projects", BOB, name="Launch", tasks=tasks)["id"]
    ghost.post(f"/api/projects/{project}/advance", BOB, wait=True)
    model.script = say("Nothing new.")
    schedule = created(ghost, "/api/schedules", BOB, at="2099-01-01T00:00:00Z", prompt="News?")
    fired = ghost.post(f"/api/schedules/{schedule['id']}/run", BOB, wait=True)
    until(lambda: ghost.status()["memory"]["awaiting_embedding"] == 0)
    return [
        *(f"/api/runs/{run}" for run in (chat, f"{chat}/messages", job["id"], fired["id"])),
        *(f"/api/projects/{project}{part}" for part in ("", "/tasks", "/events")),
        *(f"/api/memory/{part}?user=ann" for part in ("documents", "skills")),
        "/api/memory/facts?user=ann&history=true",
        "/api/files?user=ann",
        f"/api/files?run={job['id']}",
        "/api/schedules",
        "/api/usage",
    ]


def unfinished_work(ghost: Ghost, model: Model) -> dict[str, str]:
    """Starts runs that have recorded steps and more to do, and returns their ids by kind."""

    def start_unfinished(path: str, answered: list[Response], hanging: int, **fields: Any) -> str:
        model.script, before = in_turn(*answered, Response([HANG])), len(model.calls)
        run = created(ghost, path, **fields)["id"]
        until(lambda: len(model.calls) == before + len(answered) + hanging)
        until(lambda: ghost.get(f"/api/runs/{run}")["usage"]["calls"] == len(answered))
        return str(run)

    rows = [{"id": number, "task": "6 * 7?"} for number in range(2)]
    runs = {
        "vote": start_unfinished(
            "/api/swarm/jobs", [vote(41)], 2, task="6 * 7?", samples=3, stop="never"
        ),
        "batch": start_unfinished(
            "/api/swarm/batches", [vote(41)], 1, rows=rows, job={"samples": 1}
        ),
        "goal": start_unfinished(
            "/api/goals", [calling(write("report.md", "First"))], 1, goals=["Write the report"]
        ),
    }
    model.script, tools = resumed_script, ["write_file", "list_files"]
    runs["asking"] = ghost.job(task="Look around", samples=1, tools=tools, files={"a": "b"})["id"]
    until(lambda: ghost.get("/api/approvals")["data"])
    return runs


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ghost, model, archive = Ghost(Path(folder)), Model(None), Path(folder, "backup.tar")
        ghost.serve(*config(model, Model(TOPICS)))
        try:
            routes = finished_work(ghost, model)
            unfinished = unfinished_work(ghost, model)
            shown = {route: ghost.get(route, BOB) for route in routes}
        finally:
            ghost.stop(signal.SIGKILL)
        backup = json.loads(ghost.run("backup", str(archive), "--json").stdout)
        name = FOLDERS / f"format-{backup['database_format']}"
        FOLDERS.mkdir(exist_ok=True)
        with lzma.open(name.with_suffix(".tar.xz"), "xb") as packed:
            packed.write(archive.read_bytes())
        expected = {"unfinished": unfinished, "shown": shown}
        name.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
