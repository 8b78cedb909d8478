"""The commands `backup` and `restore`."""

import contextlib
import io
import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BINARY, node, table, until
from scripted import HANG, Response, by_turn, calling, vote


def succeeds(ghost, *arguments):
    done = ghost.run(*map(str, arguments))
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(ghost, *arguments, status=1):
    done = ghost.run(*map(str, arguments))
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    return done.stderr


@pytest.mark.slow
def test_a_backup_under_load_restores_every_acknowledged_run_memory_and_file(
    ghost, model, other_ghost, tmp_path
):
    model.script, stop = vote(42), threading.Event()
    ghost.serve(node(model))
    acknowledged = {"chats": [], "jobs": [], "memories": [], "files": []}

    def act(kind, name):
        match kind:
            case "chats":
                return ghost.chat(name, user="ann").json()["ghost"]["run_id"]
            case "jobs":
                return ghost.job(samples=3, stop="never")["id"]
            case "memories":
                ghost.tell(name, user="bob", wait=False)
            case "files":
                ghost.put(f"deep/{name}", name * 1000)
                ghost.put("churn/brief", name), ghost.http.delete("/api/files/churn/brief")
        return name

    def load(kind):
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            acknowledged[kind].append(act(kind, f"{kind}-{number}."))

    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(load, kind) for kind in acknowledged]
        try:
            until(lambda: min(map(len, acknowledged.values())) >= 10)
            before = {kind: list(done) for kind, done in acknowledged.items()}
            succeeds(ghost, "backup", tmp_path / "backup.tar")
            until(lambda: all(len(acknowledged[kind]) > len(before[kind]) for kind in before))
        finally:
            stop.set()
    assert not any(each.exception() for each in loads), "no request failed meanwhile"
    ghost.stop(signal.SIGKILL)

    assert (tmp_path / "backup.tar").stat().st_mode & 0o777 == 0o600
    succeeds(other_ghost, "restore", tmp_path / "backup.tar")
    other_ghost.serve()
    for number, run in enumerate(before["chats"]):
        said = [
            message["content"] for message in other_ghost.get(f"/api/runs/{run}/messages")["data"]
        ]
        assert said[0] == f"chats-{number}." and said[1].endswith("42")
    for job in before["jobs"]:
        assert other_ghost.ended(job)["votes"] == [{"answer": "42", "count": 3}]
    memories = other_ghost.export(user="bob")
    assert all(name in memories for name in before["memories"])
    for name in before["files"]:
        assert other_ghost.http.get(f"/api/files/deep/{name}").text == name * 1000


def test_a_job_resumes_in_the_restored_folder_with_its_files_keys_and_config(
    ghost, model, other_ghost, tmp_path
):
    long, given = "folder/" * 25 + "é.txt", {"given.txt": "x" * 300_000}
    write = ("write_file", {"path": long, "content": "made"})
    model.script = by_turn(calling(write), calling(("list_files", {})), vote("ok"))
    ghost.serve(node(model), table("[tools]", approve=["list_files"]), flags=())
    ghost.http.headers["Authorization"] = f"Bearer {(ghost.home / 'admin.key').read_text().strip()}"
    job = ghost.job(samples=4, stop="never", tools=["write_file", "list_files"], files=given)
    until(lambda: len(ghost.get("/api/approvals")["data"]) == 4)
    ghost.stop(signal.SIGKILL)
    (ghost.home / "evals").mkdir()
    (ghost.home / "evals/run.sh").touch(0o755)

    # The backup goes through a pipe, and must read the write-ahead log that the crash left.
    archive = subprocess.check_output([BINARY, "backup", "-"], env=ghost.env)
    subprocess.run([BINARY, "restore", "-"], env=other_ghost.env, input=archive, check=True)
    size = (other_ghost.home / "ghostswarm.db").stat().st_size
    assert len(archive) < size + 2 * 300_000, "the workers' copies of a file are stored once"
    assert os.access(other_ghost.home / "evals/run.sh", os.X_OK)
    assert (other_ghost.home / "admin.key").stat().st_mode & 0o777 == 0o600
    other_ghost.serve(flags=()).http.headers.update(ghost.http.headers)
    for approval in other_ghost.get("/api/approvals")["data"]:
        other_ghost.post(f"/api/approvals/{approval['id']}", approve=True)
    (made,) = other_ghost.ended(job["id"])["artifacts"]
    assert (made["path"], other_ghost.http.get(made["url"]).text, len(model.calls)) == (
        long,
        "made",
        12,
    )
    assert "given.txt" in model.calls[-1]["messages"][-1]["content"]


def test_neither_command_overwrites_anything_but_an_older_backup(
    ghost, model, other_ghost, tmp_path
):
    backup, other = tmp_path / "backup.tar", tmp_path / "thesis.txt"
    assert "no database" in refusal(other_ghost, "backup", backup) and not other_ghost.home.exists()
    ghost.serve(node(model))
    other.write_text("Years of work")
    assert "not a backup" in refusal(ghost, "backup", other, status=2)
    assert "inside the data folder" in refusal(ghost, "backup", ghost.home / "b.tar", status=2)
    assert "not a file" in refusal(ghost, "backup", tmp_path, status=2)
    assert "cannot write in" in refusal(ghost, "backup", tmp_path / "nowhere/b.tar")
    succeeds(ghost, "backup", backup)
    ghost.put("new.txt", "x")
    assert json.loads(succeeds(ghost, "backup", backup, "--json"))["files"] == 3
    assert not list(tmp_path.glob(".tmp*")) and other.read_text() == "Years of work"

    assert "in use" in refusal(ghost, "restore", backup)
    ghost.stop()
    assert "not empty" in refusal(ghost, "restore", backup)
    other_ghost.home.mkdir()
    other.rename(other_ghost.home / other.name)
    assert "thesis.txt" in refusal(other_ghost, "restore", backup)
    assert os.listdir(other_ghost.home) == ["thesis.txt"]


def rewritten(archive, change):
    """Returns a copy of a tar archive in which `change` maps each entry to its replacements."""
    out = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(archive)) as old, tarfile.open(None, "w", out) as new:
        for entry in old:
            content = old.extractfile(entry).read() if entry.isfile() else b""
            for changed, data in change(entry, content):
                changed.size = len(data)
                new.addfile(changed, io.BytesIO(data))
    return out.getvalue()


def with_entry(archive, name, kind=tarfile.REGTYPE, target=""):
    extra = tarfile.TarInfo(name)
    extra.type, extra.linkname = kind, target
    return rewritten(archive, lambda *own: [own, *[(extra, b"")] * own[0].name.endswith(".json")])


@pytest.mark.slow
def test_a_bad_archive_is_refused_with_the_cause_and_restores_nothing(
    ghost, model, other_ghost, tmp_path
):
    ghost.serve(node(model)).put("a.txt", "precious")
    succeeds(ghost, "backup", file := tmp_path / "backup.tar")
    good, outside = file.read_bytes(), tmp_path / "other/outside"
    seal = good.rindex(b"ghostswarm-backup.sha256")
    for bad, cause in [
        (b"", "not a ghostswarm backup"),
        (b"\x1f\x8b" + good, "decompress"),
        (rewritten(good, lambda *own: [own][: own[0].isdir()]), "not a ghostswarm backup"),
        (good[: len(good) // 2], "cut short"),
        (good[:seal], "cut short"),
        (good.replace(b"precious", b"precioux"), "checksum"),
        (rewritten(good, lambda *own: [own][: own[1] != b"precious"]), "checksum"),
        (good.replace(b'"layout":1', b'"layout":9'), "upgrade ghostswarm"),
        (with_entry(good, "data/../../outside"), "outside a backup's data"),
        (with_entry(good, str(outside)), "outside a backup's data"),
        (with_entry(good, "data/x", tarfile.LNKTYPE, str(file)), "outside a backup's data"),
        (with_entry(good, "data/x", tarfile.SYMTYPE, str(tmp_path)), "neither a file nor"),
    ]:
        file.write_bytes(bad)
        assert cause in refusal(other_ghost, "restore", file)
        assert not outside.exists()
        assert set(os.listdir(other_ghost.home)) == {"commands", "server.lock", "start.lock"}

    # A restore that is killed halfway leaves a folder that the server refuses.
    restore = subprocess.Popen([BINARY, "restore", "-"], env=other_ghost.env, stdin=subprocess.PIPE)
    restore.stdin.write(good[:seal])
    until((other_ghost.home / "restore.partial/ghostswarm.db").exists)
    restore.kill(), restore.communicate()
    assert "cut short" in refusal(other_ghost, "serve")
    file.write_bytes(good)
    succeeds(other_ghost, "restore", file)
    assert other_ghost.serve().http.get("/api/files/a.txt").text == "precious"


def test_a_newer_or_damaged_database_does_not_replace_a_good_backup(ghost, model, tmp_path):
    ghost.serve(node(model)).stop()
    succeeds(ghost, "backup", file := tmp_path / "backup.tar")
    good, database = file.read_bytes(), ghost.home / "ghostswarm.db"
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA user_version = 999")
    assert "upgrade ghostswarm" in refusal(ghost, "backup", file)
    database.write_bytes(database.read_bytes()[:8192])
    assert "damaged" in refusal(ghost, "backup", file) and file.read_bytes() == good


def test_symlinks_are_followed_and_a_broken_one_keeps_the_last_backup(ghost, model, tmp_path):
    (disk := tmp_path / "disk").mkdir(), (ghost.home / "certs").mkdir()
    (tmp_path / "ca.pem").write_text("trusted")
    (ghost.home / "workspaces").symlink_to(disk)
    (ghost.home / "certs/ca.pem").symlink_to(tmp_path / "ca.pem")
    ghost.serve(node(model)).put("a.txt", "mine")
    (archive := tmp_path / "real.tar").touch(), (latest := tmp_path / "b.tar").symlink_to(archive)
    succeeds(ghost, "backup", latest)
    disk.rename(tmp_path / "unmounted")
    assert "workspaces: what it links to cannot be read" in refusal(ghost, "backup", latest)
    with tarfile.open(archive) as packed:
        assert packed.extractfile("data/certs/ca.pem").read() == b"trusted"
        assert any(name.endswith("/a.txt") for name in packed.getnames())


def test_the_copy_of_a_killed_backup_is_removed_and_that_of_a_live_one_is_not(ghost, model):
    ghost.serve(node(model)).answer()
    stalled = ghost.spawn("backup", "-")
    [copy] = until(lambda: list(ghost.home.glob(".tmp*/ghostswarm.db")))
    ghost.crash_and_restart()
    assert copy.exists()
    stalled.kill(), stalled.wait()
    ghost.crash_and_restart()
    assert not copy.parent.exists()


def test_chats_go_on_while_forgetting_waits_for_a_long_reader(ghost, model):
    ghost.serve(node(model)).tell("I keep bees")
    [memory] = ghost.search("bees")
    reader = sqlite3.connect(ghost.home / "ghostswarm.db")
    with ThreadPoolExecutor() as pool, contextlib.closing(reader):
        reader.executescript("BEGIN; SELECT count(*) FROM runs;")
        forgetting = pool.submit(ghost.http.delete, f"/api/memory/{memory['id']}")
        until(lambda: not ghost.search("bees"))
        assert all(ghost.answer() for _ in range(3)) and not forgetting.done()
    assert forgetting.result().status_code == 200
    assert b"I keep bees" not in (ghost.home / "ghostswarm.db-wal").read_bytes()


def test_a_job_whose_files_are_missing_fails_with_cannot_resume(ghost, model):
    model.script = Response([HANG])
    job = ghost.serve(node(model)).job(samples=1, tools=["read_file"], files={"a": "x"})
    until(lambda: model.calls)
    ghost.stop(signal.SIGKILL), shutil.rmtree(ghost.home / "workspaces")
    assert ghost.serve().ended(job["id"])["error"]["code"] == "cannot_resume"
