"""Cached rows that are deleted after a run ends also leave the database's log."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

from harness import node, until
from scripted import Gate, say

SECRET = "88x12"


def test_a_cached_quote_leaves_the_log_even_if_the_run_itself_quotes_nothing(ghost, model):
    def is_on_disk():
        return any(SECRET.encode() in f.read_bytes() for f in ghost.home.glob("ghostswarm.db*"))

    ghost.serve(node(model)).tool("remember", user="ann", text=f"My door code is {SECRET}")
    model.script = gate = Gate(say("Four"))
    with (
        ThreadPoolExecutor() as threads,
        contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db,
    ):
        [memory] = ghost.search("My door code", user="ann")
        chat = threads.submit(ghost.answer, "Add two and two", user="ann")
        until(lambda: model.waiting)
        assert ghost.http.delete(f"/api/memory/{memory['id']}", params={"user": "ann"}).is_success
        with db:
            db.execute(
                "INSERT INTO summaries (hash, key, user, time, text)"
                " SELECT x'00', key, user, created_at, ? FROM runs WHERE user = 'ann' LIMIT 1",
                [f"The door code is {SECRET}"],
            )
        db.close()
        assert is_on_disk()
        gate.release()
        assert chat.result() == "Four"
    until(lambda: not is_on_disk())
