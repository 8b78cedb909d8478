"""The built-in model. The tests that run it download it, once for each machine."""

import hashlib
import json

import pytest
from harness import joined, sse, table, until
from scripted import Response

QUESTION = "What is the capital of France?"


@pytest.mark.models
def test_the_first_command_of_the_readme_runs_a_real_vote(ghost):
    done = ghost.run("ask", "--swarm", "vote", "--samples", "5", QUESTION)
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout.splitlines()[0] and "Votes (" in done.stderr
    assert done.stderr.count("only for trying things out") == 1


@pytest.mark.models
def test_the_builtin_model_streams_honours_limits_and_can_be_cancelled(ghost):
    ghost.serve().http.timeout = 600
    chunks = sse(ghost.chat(QUESTION, stream=True, temperature=0, max_tokens=8).text)
    assert "Paris" in joined(chunks) and len(chunks) > 5
    assert ghost.answer(QUESTION, temperature=0, stop="of Fr") == "The capital "
    assert ghost.chat("word " * 5000).json()["error"]["code"] == "context_length_exceeded"

    body = {"messages": [{"role": "user", "content": "word " * 3500}], "stream": True}
    with ghost.http.stream("POST", "/api/chat", json=body) as response:
        run_id = response.headers["X-Ghost-Run"]
    until(lambda: ghost.get(f"/api/runs/{run_id}")["status"] == "cancelled")
    assert ghost.answer(QUESTION, max_tokens=1)


def use_hub(ghost, hub, cache):
    ghost.env |= {"HF_ENDPOINT": hub.url.removesuffix("/v1"), "HOME": str(cache)}
    ghost.env["XDG_CACHE_HOME"] = str(cache)


def test_offline_with_nothing_cached_the_error_says_what_to_do(ghost, model, tmp_path):
    model.close()
    use_hub(ghost, model, tmp_path)
    done = ghost.run("ask", "--swarm", "vote", QUESTION)
    assert done.returncode == 1
    assert all(
        part in done.stderr for part in ["not in the cache", "builtin.model", "--upstream-url"]
    )


def test_a_damaged_download_is_not_kept(ghost, model, tmp_path):
    headers = {"X-Repo-Commit": "abc", "X-Linked-Etag": hashlib.sha256(b"weights").hexdigest()}
    model.pages["/o/m/resolve/main/model.safetensors"] = Response([], 302, headers)
    for name in ["config.json", "tokenizer.json", "model.safetensors"]:
        model.pages[f"/o/m/resolve/abc/{name}"] = Response([b"{}"])
    use_hub(ghost, model, tmp_path)
    ghost.configure(table("[builtin]", model="o/m"))
    assert "SHA-256" in ghost.run("ask", "Hi").stderr
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_download_follows_a_renamed_repository_and_waits_out_a_rate_limit(ghost, model, tmp_path):
    class BusyOnce(dict):
        def get(self, path, missing):
            return busy.pop(path, None) or super().get(path, missing)

    busy = {"/new/m/resolve/abc/config.json": Response([], 429, {"Retry-After": "0"})}
    model.pages = BusyOnce()
    headers = {"X-Repo-Commit": "abc", "X-Linked-Etag": hashlib.sha256(b"{}").hexdigest()}
    model.pages["/new/m/resolve/main/model.safetensors"] = Response(
        [], 302, headers | {"Location": "/storage/1"}
    )
    files = [f"abc/{name}" for name in ["config.json", "tokenizer.json", "model.safetensors"]]
    model.pages |= {f"/new/m/resolve/{file}": Response([b"{}"]) for file in files}
    for file in [*files, "main/model.safetensors"]:
        moved = {"Location": f"/new/m/resolve/{file}"}
        model.pages[f"/old/m/resolve/{file}"] = Response([], 307, moved)
    use_hub(ghost, model, tmp_path)
    ghost.configure(table("[builtin]", model="old/m"))
    ghost.run("ask", "Hi")
    assert not busy and len(list(tmp_path.rglob("old--m/*"))) == 3


def test_a_named_folder_is_read_in_place(ghost):
    (ghost.home / "mine").mkdir()
    ghost.configure(table("[builtin]", model="mine"))
    assert "mine has no config.json" in ghost.run("ask", "Hi").stderr


@pytest.mark.models
def test_the_builtin_model_answers_from_what_is_recalled(ghost, personal):
    ghost.serve(table("[memory]", embedder="none")).http.timeout = 600
    ghost.tell("My cat is called Biscuit.")
    answer = ghost.answer("What is my cat called?", temperature=0, max_tokens=10)
    assert "Biscuit" in answer and "<memory>" not in answer


@pytest.mark.models
def test_a_goal_too_hard_for_the_builtin_model_stops_cleanly_and_says_why(ghost):
    flags = ["--max-iterations", "2", "--budget-tokens", "1500", "--json"]
    done = ghost.run("goal", "Write a prime sieve to sieve.py and run it", *flags)
    run = json.loads(done.stdout)
    assert done.returncode == 1 and run["stop_reason"] in ("max_iterations", "budget", "stuck")
    assert run["iterations"] <= 2 and run["usage"]["total_tokens"] <= 1500
    assert "Left: Write a prime sieve" in run["summary"] and run["error"]["message"] in done.stderr
