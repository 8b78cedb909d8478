"""Calls, tasks and workers that write the same file."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from autonomy import complete, goal_of, run_goal, sandbox, verified, write
from harness import asked, node, results, until
from scripted import Gate, by_turn, calling, say


def read(ghost, path, **params):
    return ghost.http.get(f"/api/files/{path}", params=params).text


def bash(code):
    return ("execute_code", {"language": "bash", "code": code})


def test_the_parts_of_a_merge_all_keep_their_version_of_a_file(ghost, model):
    def script(call):
        part = re.search(r"<part>\n(\w+)", asked(call))
        if not part or results(call):
            return say("Done")
        return calling(write("summary.md", part[1]), write("same.txt"))

    model.script = script
    job = {"strategy": "merge", "parts": ["north", "south", "west"], "tools": ["write_file"]}
    run = ghost.serve(node(model)).job(wait=True, **job)
    files = {file["path"]: ghost.http.get(file["url"]).text for file in run["artifacts"]}
    kept = {"summary.md": "north", "summary-2.md": "south", "summary-3.md": "west"}
    assert files == kept | {"same.txt": "x"}
    warnings = [event for event in ghost.events(run["id"]) if event["type"] == "warning"]
    assert len(warnings) == 2 and "summary-2.md" in warnings[0]["message"]


def test_concurrent_edits_to_one_file_are_all_kept(ghost, model):
    ghost.serve(node(model)).put("log", "END")
    with ThreadPoolExecutor(12) as pool:
        edit = {"path": "log", "old": "END", "new": "x\nEND"}
        edits = list(pool.map(lambda _: ghost.tool("edit_file", **edit), range(12)))
    assert all(edit["ok"] for edit in edits) and read(ghost, "log") == "x\n" * 12 + "END"


def test_each_concurrent_append_is_kept_or_reported_as_a_conflict(ghost, model, docker):
    ghost.serve(node(model), sandbox()).put("log", "")
    with ThreadPoolExecutor() as pool:
        calls = [bash(f"echo {name} >> log; sleep 3")[1] for name in "abc"]
        ran = list(pool.map(lambda call: ghost.tool("execute_code", **call), calls))
    kept = [name for name, result in zip("abc", ran, strict=True) if result["ok"]]
    assert sorted(read(ghost, "log").split()) == kept and 0 < len(kept) < 3
    assert all(result["ok"] or "conflict" in result["output"] for result in ran)


def test_an_agent_is_told_of_an_upload_that_came_after_it_read_the_file(ghost, model):
    look, gate = calling(("read_file", {"path": "log"})), Gate(calling(write("log", "a agent")))
    script = by_turn(look, gate, look, calling(write("log", "a upload agent")), say("Done"))
    model.script = lambda call: gate(call) if script(call) is gate else script(call)
    ghost.serve(node(model)).put("log", "a", user="ann")
    with ThreadPoolExecutor() as pool:
        chat = pool.submit(ghost.answer, user="ann")
        until(lambda: len(model.calls) == 2)
        ghost.put("log", "a upload", user="ann")
        gate.release()
        chat.result()
    _, refusal, again, saved = results(model.calls[-1])
    assert "conflict" in refusal and "a upload\n" in again and "Saved" in saved


@pytest.mark.parametrize(
    ("second", "left", "told"),
    [
        (write("notes", "two\n"), "one\n", True),
        (bash("echo two > notes"), "one\n", True),
        (bash("echo two > new; mv new notes; rm old"), "one\n", True),
        (bash("echo two >> notes"), "one\ntwo\n", False),
    ],
)
def test_a_task_does_not_silently_overwrite_what_a_parallel_task_wrote(
    ghost, model, docker, second, left, told
):
    began, wrote, seen = threading.Event(), threading.Event(), []

    def script(call):
        match goal_of(call), results(call):
            case "one", []:
                began.wait(30)
                return calling(write("notes", "one\n"))
            case "one", _:
                wrote.set()
            case "two", []:
                began.set()
                wrote.wait(30)
                return calling(second)
            case "two", [result]:
                seen.append(result)
        return complete()

    model.script = verified(script)
    ghost.serve(node(model), sandbox()).put("old", "x")
    run_goal(ghost, tasks=[{"title": "one"}, {"title": "two"}])
    assert (read(ghost, "notes"), "conflict" in seen[0]) == (left, told)
    assert ghost.files() == ["notes", "old"]


def test_a_queued_task_gets_a_conflict_and_a_dependent_task_does_not(ghost, model):
    def script(call):
        is_task = goal_of(call) != "Do it" and not results(call)
        return calling(write("notes", goal_of(call))) if is_task else complete()

    model.script = verified(script)
    tasks = [{"id": "a", "title": "one"}, {"title": "two"}]
    run_goal(ghost.serve(node(model)), tasks=tasks, parallel=1)
    assert read(ghost, "notes") == "one"
    assert sum("conflict" in text for call in model.calls for text in results(call)) == 1
    run_goal(ghost, tasks=[tasks[0], tasks[1] | {"depends_on": ["a"]}])
    assert read(ghost, "notes") == "two"
