"""A full disk, a damaged database, and the copy before a migration."""

import contextlib
import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, asked, error_of, node, skip_or_fail, until
from scripted import Gate, vote


@pytest.fixture
def fill(ghost):
    """Puts the data folder on a small disk, and returns a function that fills the disk."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", ghost.home]
    if subprocess.run(mount, capture_output=True).returncode:
        skip_or_fail("only root can mount a small disk")

    def fill(name="filler"):
        with contextlib.suppress(OSError):
            (ghost.home / name).write_bytes(bytes(8 << 20))
        return ghost.home / name

    yield fill
    subprocess.run(["umount", "--lazy", ghost.home], check=True)


def database(ghost):
    return contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db", isolation_level=None))


def format_9_database(ghost):
    """Creates a database of the oldest released format, and returns the file's bytes."""
    schema = (ROOT / "crates/store/src/migrations/009_schema.sql").read_text()
    if sqlite3.sqlite_version_info < (3, 42):  # An older SQLite rejects this FTS5 option.
        schema = "\n".join(line for line in schema.splitlines() if "secure-delete" not in line)
    with database(ghost) as db:
        db.executescript(schema)
        db.execute("PRAGMA user_version = 9")
        db.execute("INSERT INTO key_days VALUES ('admin', '2020-01-01', 7, 0, 0)")
    return (ghost.home / "ghostswarm.db").read_bytes()


def test_a_full_disk_gives_503_loses_nothing_and_work_resumes_once_there_is_room(
    ghost, model, fill, tmp_path
):
    model.script = gate = Gate(vote(42))
    ghost.serve(node(model, max_concurrent=3)).put("kept.txt", "kept")
    with ThreadPoolExecutor() as pool:
        chat = pool.submit(ghost.chat)
        until(lambda: model.waiting == 1)
        job = ghost.job(samples=6, stop="never")
        until(lambda: model.waiting == 3)
        ghost.get("/api/runs")
        filler = fill()
        gate.release()
        assert "disk is full" in error_of(chat.result(), 503)["message"]

    for response in [
        ghost.chat(),
        ghost.submit(),
        ghost.http.put("/api/files/new.txt", content="x"),
        ghost.http.post("/api/memory/facts", json=dict(subject="a", predicate="b", object="c")),
    ]:
        assert error_of(response, 503)["code"] == "storage_failed"
        assert response.headers["Retry-After"]
    assert len(model.calls) == 3, "nothing is paid for that could not be recorded"
    assert "disk is full" in ghost.status()["storage"]["error"]
    assert "ghostswarm_database_writable 0" in ghost.http.get("/metrics").text
    assert ghost.get(f"/api/runs/{job['id']}")["status"] == "running"
    assert ghost.http.get("/api/files/kept.txt").text == "kept"
    assert ghost.http.delete("/api/files/kept.txt").is_success
    assert ghost.http.get("/health").is_success
    assert ghost.run("backup", str(tmp_path / "rescue.tar")).returncode == 0

    filler.unlink()
    assert ghost.ended(job["id"])["votes"] == [{"answer": "42", "count": 6}]
    assert ghost.answer().endswith("42") and ghost.status()["storage"]["error"] is None
    assert ghost.get("/api/usage")["total"]["calls"] == len(model.calls) == 8
    assert ghost.log.count("ERROR") == ghost.log.count("has room again") == 1


def test_a_server_stops_on_a_full_disk_and_its_job_resumes(ghost, model, fill):
    model.script = gate = Gate(vote(42))
    job = ghost.serve(node(model)).job(samples=2, stop="never")
    until(lambda: model.waiting == 2)
    filler = fill()
    gate.release()
    until(lambda: ghost.status()["storage"]["error"])
    assert ghost.stop() == 0
    filler.unlink()
    assert ghost.serve().ended(job["id"])["votes"] == [{"answer": "42", "count": 2}]


@pytest.mark.parametrize("restart", [None, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("words", [400, 30_000])
@pytest.mark.slow
def test_a_user_whose_chats_fill_the_disk_can_be_forgotten(ghost, model, fill, restart, words):
    ghost.serve(node(model)).answer("I keep bees", user="ann")
    for number in range(2000):
        reply = ghost.chat(f"{number} " + "xyzzy " * words, user="hoarder")
        if reply.status_code != 200:
            break
    assert error_of(reply, 503)["code"] == "storage_failed"
    fill()
    if restart:
        ghost.stop(restart)
        fill("more")
        ghost.serve()
    deleted = ghost.http.delete("/api/memory?user=hoarder")
    assert deleted.status_code == 200, deleted.text
    files = [path for path in ghost.home.iterdir() if path.is_file()]
    assert [path.name for path in files if b"xyzzy" in path.read_bytes()] == []
    until(lambda: ghost.chat("Do I keep bees?", user="ann").status_code == 200)
    assert "I keep bees" in asked(model.calls[-1])


def test_a_server_starts_and_deletes_on_a_disk_that_others_have_filled(ghost, model, fill):
    ghost.serve(node(model))
    runs = [ghost.chat(f"xyzzy {n}", user="ann").headers["X-Ghost-Run"] for n in range(3)]
    for run in runs:
        assert ghost.stop() == 0
        fill(name=run)
        assert ghost.serve().http.delete(f"/api/runs/{run}").status_code == 200
    assert ghost.get("/api/runs")["data"] == [] and ghost.recalled("xyzzy", user="ann") == []


@pytest.mark.slow
def test_a_request_that_is_too_large_for_the_disk_fails_alone(ghost, model, fill):
    ghost.serve(node(model))
    error_of(ghost.submit(task="word " * 2_000_000), 503)
    assert ghost.answer() == "Hi" and "disk is full" not in ghost.log


def test_a_database_is_copied_before_it_is_migrated_or_else_left_alone(ghost, model, fill):
    before = format_9_database(ghost)
    ghost.configure(node(model))
    for name in ["instance.id", "ghostswarm.db.format-1"]:
        (ghost.home / name).write_text("old")
    filler = fill()
    refused = ghost.run("serve")
    assert refused.returncode == 1 and "must be copied" in refused.stderr
    assert "disk is full" in refused.stderr
    assert (ghost.home / "ghostswarm.db").read_bytes() == before

    filler.unlink()
    assert ghost.serve().answer() == "Hi"
    (copy,) = ghost.home.glob("ghostswarm.db.*")
    assert copy.name in ghost.log and copy.stat().st_mode & 0o777 == 0o600
    with contextlib.closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (9,)
        assert db.execute("SELECT tokens FROM key_days").fetchall() == [(7,)]


@pytest.mark.parametrize("version", [1, 8])
def test_a_database_of_an_unreleased_format_is_refused_untouched(ghost, model, version):
    with database(ghost) as db:
        db.executescript(f"CREATE TABLE runs (id TEXT); PRAGMA user_version = {version}")
    path = ghost.home / "ghostswarm.db"
    before = path.read_bytes()
    ghost.configure(node(model))
    for command in ("serve", "doctor"):
        done = ghost.run(command)
        output = done.stdout + done.stderr
        assert done.returncode == 1 and f"has format {version}" in output
        assert "reads format 9 and later" in output
    assert path.read_bytes() == before and list(ghost.home.glob("ghostswarm.db.*")) == []


def corrupt_table(ghost, table):
    with database(ghost) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page,) = db.execute(
            "SELECT rootpage FROM sqlite_schema WHERE name = ?", [table]
        ).fetchone()
    with (ghost.home / "ghostswarm.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


@pytest.mark.parametrize("damage", ["overwritten", "cut", "emptied", "foreign"])
def test_a_damaged_database_is_refused_untouched(ghost, model, damage):
    ghost.serve(node(model)).answer()
    ghost.stop()
    path = ghost.home / "ghostswarm.db"
    with database(ghost) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if damage == "foreign":
            db.execute("PRAGMA user_version = 0")
    if damage == "overwritten":
        corrupt_table(ghost, "messages")
    elif damage != "foreign":
        os.truncate(path, path.stat().st_size // 2 if damage == "cut" else 0)
    before = path.read_bytes()
    for command in (["serve"], ["ask", "Hi"], ["doctor"]):
        done = ghost.run(*command)
        assert done.returncode == 1 and "restore a backup" in done.stdout + done.stderr
    assert path.read_bytes() == before


@pytest.mark.slow
def test_damage_in_a_large_database_is_found_after_the_start_and_stops_all_writing(ghost, model):
    run = ghost.serve(node(model)).chat().headers["X-Ghost-Run"]
    ghost.stop()
    with database(ghost) as db:
        db.execute("INSERT INTO webhook_secrets VALUES ('ballast', zeroblob(17000000))")
    corrupt_table(ghost, "summaries")
    before = (ghost.home / "ghostswarm.db").read_bytes()
    ghost.serve()
    assert "damaged" in until(lambda: ghost.status()["storage"]["error"])
    assert "restore a backup" in error_of(ghost.chat(), 503)["message"]
    assert ghost.get(f"/api/runs/{run}")["text"] == "Hi"
    assert ghost.stop() == 0 and (ghost.home / "ghostswarm.db").read_bytes() == before


def test_a_damaged_index_fails_the_doctor_and_a_backup(ghost, model, tmp_path):
    run = ghost.serve(node(model)).chat().headers["X-Ghost-Run"]
    ghost.stop()
    file = ghost.home / "ghostswarm.db"
    with contextlib.closing(sqlite3.connect(file)) as db:
        index = "SELECT rootpage FROM sqlite_schema WHERE name = 'sqlite_autoindex_runs_1'"
        [(page,)] = db.execute(index).fetchall()
    content = bytearray(file.read_bytes())
    content[content.index(run.encode(), (page - 1) * 4096) + 10] ^= 1
    file.write_bytes(content)
    assert "damaged" in ghost.run("doctor").stdout
    assert "damaged" in ghost.run("backup", str(tmp_path / "b.tar")).stderr


def test_a_first_start_on_a_full_disk_does_not_spoil_the_next(ghost, model, fill):
    ghost.configure(node(model))
    filler = fill()
    os.truncate(filler, filler.stat().st_size - 4096)
    assert ghost.run("serve").returncode == 1
    filler.unlink()
    assert ghost.serve().answer()
