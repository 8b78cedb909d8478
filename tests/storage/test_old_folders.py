"""Every data folder that an earlier version left in tests/folders/ opens with all its data."""

import contextlib
import json
import lzma
import re
import sqlite3

import pytest
from autonomy import verified
from harness import node
from old_folders import BOB, FOLDERS, TOPICS, config, resumed_script


def without_new_fields(now, then):
    """Returns `now` without the fields that `then` lacks."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_new_fields(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [without_new_fields(*pair) for pair in zip(now, then, strict=True)]
    return now


def schema(ghost):
    """Returns the tokens of each statement of the schema, without comments or layout."""
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db:
        rows = db.execute("SELECT name, coalesce(sql, '') FROM sqlite_schema").fetchall()
    return {name: re.findall(r"\w+|\S", re.sub("--.*", "", sql)) for name, sql in rows}


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDERS.glob("*.json")))
def test_an_old_folder_keeps_its_data_and_its_runs_resume_from_their_steps(
    name, ghost, other_ghost, model, models, tmp_path
):
    expected = json.loads((FOLDERS / f"{name}.json").read_text())
    (tmp_path / "old.tar").write_bytes(lzma.decompress((FOLDERS / f"{name}.tar.xz").read_bytes()))
    restored = ghost.run("restore", str(tmp_path / "old.tar"))
    assert restored.returncode == 0, restored.stderr
    model.script, embedder = verified(resumed_script), models(TOPICS)
    ghost.serve(*config(model, embedder))
    other_ghost.home.mkdir()
    assert schema(ghost) == schema(other_ghost.serve(node(model))), (
        "a released migration has changed"
    )

    for route, then in expected["shown"].items():
        assert without_new_fields(ghost.get(route, BOB), then) == then, route
    assert ghost.http.get("/api/files/notes/é.txt?user=ann", headers=BOB).text == "kept"
    ann = {"headers": BOB, "user": "ann"}
    assert any("milked at six" in text for text in ghost.recalled("milked", **ann))
    assert "I keep bees behind the shed" in ghost.recalled("honey", **ann), "by its old vector"
    assert not any("shed" in text for call in embedder.calls for text in call["input"])

    (approval,) = ghost.get("/api/approvals")["data"]
    ghost.post(f"/api/approvals/{approval['id']}", approve=True)
    runs = {kind: ghost.ended(run) for kind, run in expected["unfinished"].items()}
    assert {kind: run["error"] for kind, run in runs.items()} == dict.fromkeys(runs)
    assert runs["vote"]["votes"] == [{"answer": "42", "count": 2}, {"answer": "41", "count": 1}]
    rows = ghost.http.get(f"/api/swarm/batches/{runs['batch']['id']}/results").text.splitlines()
    assert sorted(json.loads(row)["answer"] for row in rows) == ["41", "42"]
    assert runs["goal"]["result"] == "Reported"
    assert ghost.http.get("/api/files/report.md").text == "First", "it is not written again"
    assert [artifact["path"] for artifact in runs["asking"]["artifacts"]] == ["made.txt"]
