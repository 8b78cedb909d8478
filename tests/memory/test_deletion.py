"""A deletion removes its target from every route and file, and leaves everything else."""

import contextlib
import json
import lzma
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import as_key, asked, error_of, key, node, table, until, user
from old_folders import BOB, FOLDERS, TOPICS, config, resumed_script
from scripted import HANG, Gate, Response, by_turn, calling, refuse, say, vote

SECRET = "88x12"
ANN = {"user": "ann"}


def files_containing(ghost, text):
    """The files of the data folder that hold `text`."""
    files = [path for path in ghost.home.rglob("*") if path.is_file()]
    return [path.name for path in files if text.encode() in path.read_bytes()]


def all_route_output(ghost):
    """Returns everything that the API shows about the user Ann, as one string."""
    shown = [ghost.export(**ANN), ghost.get("/api/conversations", **ANN)]
    for run in ghost.get("/api/runs")["data"]:
        shown += [run, ghost.events(run["id"]), ghost.get(f"/api/runs/{run['id']}/messages")]
    return json.dumps(shown)


class Conversation:
    def __init__(self, ghost, model, system=None):
        self.ghost, self.model, self.system = ghost, model, system
        self.history, self.runs = [], []

    def turn(self, question, answer):
        self.model.script = say(answer)
        self.history += user(question)
        system = [{"role": "system", "content": self.system()}] if self.system else []
        reply = self.ghost.chat(messages=system + self.history, **ANN)
        self.history.append({"role": "assistant", "content": answer})
        self.runs.append(reply.headers["X-Ghost-Run"])
        return self

    def stored(self):
        messages = self.ghost.get(f"/api/runs/{self.runs[-1]}/messages")["data"]
        return [message["content"] for message in messages if message["role"] != "system"]


def memory_of(ghost, text, **who):
    (found,) = [row for row in ghost.search(text, **(who or ANN)) if row["text"] == text]
    return found["id"]


def delete(ghost, path, **options):
    response = ghost.http.delete(path, **options)
    assert response.status_code == 200, response.text


@pytest.mark.parametrize("changing_prompt", [False, True])
def test_forgetting_a_message_removes_its_answer_and_what_quoted_it(ghost, model, changing_prompt):
    ghost.serve(node(model))
    clock = iter(range(99))
    first = Conversation(ghost, model, changing_prompt and (lambda: f"It is {next(clock)}"))
    first.turn("I keep bees", "Bees are fine")
    first.turn(f"My door code is {SECRET}", f"Noted, {SECRET}")
    first.turn("What is the weather?", f"It is sunny. Remember {SECRET} on your way out!")
    second = Conversation(ghost, model).turn("Which door code was it?", f"It is {SECRET}.")
    assert SECRET in asked(model.calls[-1])
    third = Conversation(ghost, model).turn("How do I paint a door?", "Sand the door first.")
    assert SECRET in asked(model.calls[-1])
    model.script = say(f"Door code {SECRET}")
    ghost.answer("### Task:\nGenerate a concise, 3-5 word title with an emoji", **ANN)
    model.script = vote(SECRET)
    job = ghost.job(task="What is the door code?", memory=True, samples=2, wait=True, **ANN)
    assert SECRET in ghost.tool("recall", query="door", **ANN)["output"]
    ghost.tool("scratchpad", action="set", key="door", value=f"Blue. Use {SECRET}", **ANN)
    ghost.tell(f"My door code is {SECRET}", conversation="imported", **ANN)

    named = next(row for row in ghost.search(SECRET, **ANN) if row["text"].startswith("My door"))
    delete(ghost, f"/api/memory/{named['id']}")
    assert SECRET not in all_route_output(ghost) and files_containing(ghost, SECRET) == []
    gone = "[forgotten]"
    assert first.stored() == [
        *("I keep bees", "Bees are fine", gone, gone),
        *("What is the weather?", f"It is sunny. {gone}"),
    ]
    assert second.stored() == ["Which door code was it?", gone]
    assert third.stored() == ["How do I paint a door?", "Sand the door first."]
    assert ghost.get(f"/api/runs/{job['id']}")["answer"] == gone
    assert "Sand the door first." in ghost.recalled("door", **ANN)

    first.turn("And tomorrow?", "Rain")
    assert files_containing(ghost, SECRET) == [], "a resent history brings nothing back"


def test_the_last_turn_stays_forgotten_when_its_conversation_goes_on(ghost, model):
    ghost.serve(node(model))
    conversation = Conversation(ghost, model).turn(f"My door code is {SECRET}", f"Noted, {SECRET}")
    delete(ghost, f"/api/memory/{memory_of(ghost, f'My door code is {SECRET}')}")
    assert conversation.turn("Is it warm?", "Yes").stored()[:2] == ["[forgotten]"] * 2
    assert files_containing(ghost, SECRET) == []


def test_quotes_of_one_word_of_a_longer_message_are_removed_too(ghost, model):
    said = (
        "We leave for the coast on Friday morning, and the neighbour waters the tomatoes, feeds "
        "the cat and collects the post. The alarm password is swordfish and the locker is 417."
    )
    Conversation(ghost.serve(node(model)), model).turn(said, "Noted")
    Conversation(ghost, model).turn("What is the alarm password?", "It is swordfish. Try 417.")
    delete(ghost, f"/api/memory/{memory_of(ghost, said)}")
    assert files_containing(ghost, "swordfish") == files_containing(ghost, "Try 417") == []


def test_forgetting_leaves_the_rest_of_what_the_user_said(ghost, model):
    ghost.serve(node(model))
    conversation = Conversation(ghost, model).turn(f"My booking is {SECRET}", "Noted")
    conversation.turn(f"Cancel {SECRET} please. My passport is X998877", "Done").turn(
        "Make it shorter", "Ok"
    )
    other = Conversation(ghost, model).turn("Write a poem", "Roses").turn("Make it shorter", "Rose")
    for text in (f"My booking is {SECRET}", "Make it shorter"):
        rows = [row for row in ghost.search(text, **ANN) if row["text"] == text]
        found = min(rows, key=lambda row: row["time"])["id"]
        delete(ghost, f"/api/memory/{found}")
    assert files_containing(ghost, SECRET) == []
    assert "[forgotten] My passport is X998877" in ghost.recalled("passport", **ANN)
    assert "Make it shorter" in other.stored()


def test_deleting_a_run_changes_no_answer_or_note_that_only_shares_words_with_it(ghost, model):
    ghost.serve(node(model))
    ghost.tool("scratchpad", action="set", key="shopping", value="My list: eggs", **ANN)
    doomed = Conversation(ghost, model).turn("Write a Python function to sort a list", "sorted(x)")
    answer = "In Python, write rows = list(csv.reader(file))"
    kept = Conversation(ghost, model).turn("Which function reads a CSV file?", answer)
    assert "sort a list" in asked(model.calls[-1])
    delete(ghost, f"/api/runs/{doomed.runs[0]}")
    assert kept.stored()[1] == answer and files_containing(ghost, "sort a list") == []
    assert (
        ghost.tool("scratchpad", action="get", key="shopping", **ANN)["output"] == "My list: eggs"
    )


def test_a_conversation_whose_client_changes_its_history_is_deleted_whole(ghost, model):
    clock = iter(range(99))
    conversation = Conversation(ghost.serve(node(model)), model, lambda: f"It is {next(clock)}")
    conversation.turn(f"My case is {SECRET}", "I see")
    conversation.history[-1]["content"] = "One moment.\n\nI see"
    model.script = calling(("ask", {"case": SECRET}))
    tools = [{"type": "function", "function": {"name": "ask", "parameters": {"type": "object"}}}]
    history = [*conversation.history, *user("Look it up")]
    call = ghost.chat(messages=history, tools=tools, **ANN).json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "Open"}
    model.script = say("It is open")
    last = ghost.chat(messages=[*history, call, result], tools=tools, **ANN)
    delete(ghost, f"/api/conversations/{last.headers['X-Ghost-Run']}")
    assert ghost.get("/api/runs")["data"] == [] and files_containing(ghost, SECRET) == []


def test_of_two_identical_conversations_only_the_named_one_is_deleted(ghost, model):
    ghost.serve(node(model))
    kept, doomed = (ghost.chat("Where is my order?").headers["X-Ghost-Run"] for _ in range(2))
    delete(ghost, f"/api/conversations/{doomed}")
    assert [run["id"] for run in ghost.get("/api/runs")["data"]] == [kept]


def test_what_was_forgotten_can_be_said_anew(ghost, model):
    ghost.serve(node(model))
    Conversation(ghost, model).turn("I keep goats", "Fine").turn("Is it warm?", "Yes")
    delete(ghost, f"/api/memory/{memory_of(ghost, 'I keep goats')}")
    assert Conversation(ghost, model).turn("I keep goats", "Good").stored()[0] == "I keep goats"
    assert "I keep goats" in ghost.recalled("goats", **ANN)


def test_forgetting_an_imported_message_removes_its_answer_speaker_and_conversation_name(
    ghost, model
):
    ghost.serve(node(model)).tell("I keep bees", **ANN)
    messages = [
        {"role": "user", "name": "Zebedee", "content": "The safe is behind the clock"},
        {"role": "assistant", "content": "I will remember where it is"},
    ]
    ghost.post("/api/memory/episodes", conversation="burglary", messages=messages, **ANN)
    delete(ghost, f"/api/memory/{memory_of(ghost, messages[0]['content'])}")
    for text in ["Zebedee", "zebedee", "burglary", "the clock", "remember where"]:
        assert files_containing(ghost, text) == [], text
    assert ghost.recalled("bees", **ANN) == ["I keep bees"]


@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_document_is_removed_from_the_runs_that_saw_it(ghost, model, replaced):
    ghost.serve(node(model))
    ghost.upload("alarm.txt", f"The alarm code is {SECRET}.", **ANN)
    Conversation(ghost, model).turn("What is the alarm code?", f"Try {SECRET}")
    if replaced:
        ghost.upload("alarm.txt", "Ask the porter.", **ANN)
    (document,) = ghost.get("/api/memory/documents", **ANN)["data"]
    delete(ghost, f"/api/memory/{document['id']}")
    assert files_containing(ghost, SECRET) == [] and "What is the alarm code?" in all_route_output(
        ghost
    )


@pytest.mark.parametrize("route", ["chat", "responses"])
def test_the_turn_that_asks_to_forget_keeps_nothing_either(ghost, model, route):
    ghost.serve(node(model))
    Conversation(ghost, model).turn(f"My door code is {SECRET}", "Noted")
    named = memory_of(ghost, f"My door code is {SECRET}")
    model.script = by_turn(calling(("forget", {"id": named})), say(f"I forgot {SECRET}"))
    question = f"Forget the door code, {SECRET}"
    if route == "chat":
        assert ghost.answer(question, **ANN) == f"I forgot {SECRET}"
    else:
        reply = ghost.post("/v1/responses", input=question, **ANN)
        model.script = say("Hi")
        ghost.post("/v1/responses", input="Hello", previous_response_id=reply["id"], **ANN)
    assert SECRET not in all_route_output(ghost) and files_containing(ghost, SECRET) == []


def test_a_running_chat_loses_its_quote_of_a_deleted_memory_when_it_ends(ghost, model):
    ghost.serve(node(model)).tell(f"My door code is {SECRET}", **ANN)
    model.script = gate = Gate(say(f"It is {SECRET}"))
    with ThreadPoolExecutor() as threads:
        chat = threads.submit(ghost.answer, "What is my door code?", **ANN)
        until(lambda: model.waiting)
        delete(ghost, f"/api/memory/{memory_of(ghost, f'My door code is {SECRET}')}")
        gate.release()
        assert chat.result() == f"It is {SECRET}"
    until(lambda: files_containing(ghost, SECRET) == [])
    assert "What is my door code?" in all_route_output(ghost)


def test_deleting_a_run_deletes_its_memories_and_keeps_the_other_turns(ghost, model):
    ghost.serve(node(model), key("bob"))
    conversation = Conversation(ghost, model).turn("I keep bees", "Final answer: 42")
    conversation.turn(f"My bees are in hive {SECRET}", "Final answer: 42").turn(
        "Is it warm?", "Yes"
    )
    other = Conversation(ghost, model).turn("Where are my bees?", "Final answer: 42")
    path, spent = f"/api/runs/{conversation.runs[1]}", ghost.get("/api/usage")
    error_of(ghost.http.delete(path, headers=as_key("bob")), 404)
    error_of(ghost.http.delete(path, params={"user": "eve"}), 404)
    delete(ghost, path)
    error_of(ghost.http.delete(path), 404)
    assert files_containing(ghost, SECRET) == [] and ghost.get("/api/usage") == spent
    assert conversation.stored()[::2] == ["I keep bees", "[forgotten]", "Is it warm?"]
    assert other.stored() == ["Where are my bees?", "Final answer: 42"]
    assert "I keep bees" in ghost.recalled("bees", **ANN)


@pytest.mark.slow
def test_a_job_is_deleted_whole_with_its_files_even_while_it_runs(ghost, model):
    ghost.serve(node(model))
    model.script = by_turn(calling(("write_file", {"path": "a", "content": SECRET})), vote(SECRET))
    fields = {"task": SECRET, "samples": 2, "tools": ["write_file"], "files": {"b": SECRET}}
    done = ghost.job(wait=True, **fields)["id"]
    rows = [{"id": number, "task": SECRET} for number in range(120)]
    model.script = vote(SECRET)
    batch = ghost.post("/api/swarm/batches", rows=rows, job={"samples": 1}, wait=True)["id"]
    model.script, before = Response([HANG]), len(model.calls)
    running = ghost.job(**fields)["id"]
    until(lambda: len(model.calls) == before + 2)
    worker = ghost.get("/api/runs", parent=done)["data"][0]["id"]
    assert done in error_of(ghost.http.delete(f"/api/runs/{worker}"), 400)["message"]
    for run in (done, batch, running):
        delete(ghost, f"/api/runs/{run}")
    assert ghost.get("/api/runs")["data"] == [] and files_containing(ghost, SECRET) == []
    until(lambda: model.hangups == 2)


def test_deleting_a_conversation_keeps_another_with_the_same_opening(ghost, model):
    ghost.serve(node(model))
    doomed = Conversation(ghost, model).turn("I need some advice", "Go on")
    doomed.turn(f"My case is {SECRET}", "I see").turn("It worries me greatly", "Do not worry")
    kept = Conversation(ghost, model).turn("I need some advice", "Go on").turn("On bees", "Buzz")
    listed = [each["id"] for each in ghost.get("/api/conversations", **ANN)["data"]]
    assert listed == [kept.runs[-1], doomed.runs[-1]]

    delete(ghost, f"/api/conversations/{doomed.runs[-1]}")
    assert files_containing(ghost, SECRET) == files_containing(ghost, "worries") == []
    assert kept.stored() == ["I need some advice", "Go on", "On bees", "Buzz"]
    assert "I need some advice" in ghost.recalled("advice", **ANN)
    delete(ghost, f"/api/conversations/{kept.runs[-1]}")
    assert files_containing(ghost, "advice") == [] and ghost.get("/api/runs")["data"] == []
    error_of(ghost.http.delete(f"/api/conversations/{kept.runs[-1]}"), 404)


def test_a_stored_response_leaves_no_copy_of_its_conversation(ghost, model):
    ghost.serve(node(model))
    reply = ghost.post("/v1/responses", input=SECRET, instructions="Be brief", **ANN)
    delete(ghost, f"/api/runs/{reply['ghost']['run_id']}")
    assert files_containing(ghost, SECRET) == files_containing(ghost, "Be brief") == []
    error_of(ghost.http.get(f"/v1/responses/{reply['id']}"), 404)


def test_forgetting_a_user_reaches_their_evaluations_and_the_terminals_history(
    ghost, model, tmp_path
):
    ghost.serve(node(model))

    def evaluate(name, answer):
        model.script, before = vote(answer), len(model.calls)
        (tasks := tmp_path / f"{name}.csv").write_text(f"question,answer\n{name}?,{answer}\n")
        (job := tmp_path / "job.json").write_text(json.dumps({"user": name}))
        report = str(tmp_path / "report.html")
        done = ghost.run("eval", str(tasks), "--job", str(job), "--report", report)
        assert done.returncode == 0, done.stderr
        return len(model.calls) - before

    assert evaluate("ann", SECRET) and evaluate("bob", "kept")
    ghost.answer("I keep\nbees at home", **ANN)
    (ghost.home / "chat_history").write_text(
        f"#V2\nI keep\\\\\\nbees at home\nUnanswered {SECRET}\n"
    )
    delete(ghost, "/api/memory?user=ann")
    assert (
        files_containing(ghost, SECRET)
        == files_containing(ghost, '"ann"')
        == files_containing(ghost, "bees")
        == []
    )
    assert evaluate("bob", "kept") == 0 and evaluate("ann", "anew") > 0


@pytest.mark.parametrize("what", ["user", "message", "run"])
def test_deletion_reaches_data_of_an_earlier_version_and_the_pre_migration_copy(
    ghost, model, models, tmp_path, what
):
    (tmp_path / "old.tar").write_bytes(lzma.decompress((FOLDERS / "format-9.tar.xz").read_bytes()))
    assert ghost.run("restore", str(tmp_path / "old.tar")).returncode == 0
    model.script = resumed_script
    ghost.serve(*config(model, models(TOPICS)))
    said, ann = "I keep bees behind the shed", {"headers": BOB, **ANN}
    assert "ghostswarm.db.format-9" in files_containing(ghost, said)
    (chat,) = ghost.get("/api/runs", BOB, kind="chat", **ANN)["data"]
    path = {
        "user": "/api/memory?user=ann",
        "message": f"/api/memory/{memory_of(ghost, said, **ann)}",
        "run": f"/api/runs/{chat['id']}",
    }
    delete(ghost, path[what], headers=BOB)
    assert files_containing(ghost, said) == files_containing(ghost, "Noted.") == []


@pytest.mark.parametrize("what", ["user", "message", "conversation"])
@pytest.mark.slow
def test_deletion_does_little_io_in_a_large_database(ghost, model, what):
    ghost.serve(node(model))
    conversation = Conversation(ghost, model).turn(f"My door code is {SECRET}", "Noted")
    ghost.stop()
    rng = random.Random(1)
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db, db:
        columns = "id, kind, version, key, user, status, resumable, created_at, ended_at, budget"
        for number in range(20_000):
            run, digest = f"run_0{number:031x}", rng.randbytes(16)
            body = json.dumps({"role": "user", "content": rng.randbytes(150).hex()})
            who = "bob" if what == "user" else "ann"
            db.execute(
                f"INSERT INTO runs ({columns}, head) VALUES (?, 'chat', 1, 'admin', ?, "
                "'done', 0, 0, 1, '{}', ?)",
                (run, who, digest),
            )
            db.execute(
                "INSERT INTO messages VALUES (?, NULL, 'admin', ?, 0, ?)", (digest, who, body)
            )
    size = (ghost.home / "ghostswarm.db").stat().st_size
    assert 10e6 < size < 16 << 20, "a larger one would be checked in the background"
    ghost.serve()
    path = {
        "user": "/api/memory?user=ann",
        "message": f"/api/memory/{memory_of(ghost, f'My door code is {SECRET}')}",
        "conversation": f"/api/conversations/{conversation.runs[0]}",
    }

    def bytes_moved():
        lines = Path(f"/proc/{ghost.process.pid}/io").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(("rchar", "wchar")))

    before = bytes_moved()
    delete(ghost, path[what])
    assert bytes_moved() - before < size / 5
    assert files_containing(ghost, SECRET) == []


@pytest.mark.slow
def test_a_deletion_blocked_by_a_long_reader_finishes_when_the_reader_does(ghost, model):
    ghost.serve(node(model))
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as reader:
        conversation = Conversation(ghost, model).turn(f"My door code is {SECRET}", "Noted")
        reader.executescript("BEGIN; SELECT count(*) FROM runs;")
        held_up = ghost.http.delete(f"/api/runs/{conversation.runs[0]}")
        assert "backup" in error_of(held_up, 503)["message"]
        assert ghost.answer("Hello", **ANN) == "Noted"
    until(lambda: files_containing(ghost, SECRET) == [])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ["chat", "swarm", "responses"])
def test_with_store_false_only_the_usage_is_stored(ghost, model, route, stream):
    ghost.serve(node(model)).tell("My hive is blue", **ANN)
    steps = calling(("think", {"thought": SECRET})), calling(("remember", {"text": SECRET}))
    model.script = vote(SECRET) if route == "swarm" else by_turn(*steps, say(f"Noted {SECRET}"))
    question, body = f"My hive is {SECRET}", {"store": False, "stream": stream, **ANN}
    if route == "responses":
        reply = ghost.http.post("/v1/responses", json={"input": question, **body})
    else:
        reply = ghost.chat(question, model="ghost-swarm" if route == "swarm" else "ghost", **body)
    assert reply.status_code == 200 and SECRET in reply.text
    assert "My hive is blue" in asked(model.calls[0]), "it is still given recall"
    run = ghost.ended(reply.headers["X-Ghost-Run"])
    assert run["status"] == "done" and run["usage"]["calls"] > 0
    assert ghost.get("/api/usage")["total"]["calls"] >= run["usage"]["calls"]
    assert SECRET not in all_route_output(ghost) and files_containing(ghost, SECRET) == []


def test_with_store_false_input_files_are_deleted_and_artifacts_stay(ghost, model):
    ghost.serve(node(model))
    fields = {"store": False, "ghost": {"files": {"letter.txt": SECRET}}, **ANN}
    model.script = by_turn(calling(("write_file", {"path": "a.txt", "content": "Made"})), say("Ok"))
    (artifact,) = ghost.chat("Go", **fields).json()["ghost"]["artifacts"]
    assert ghost.http.get(artifact["url"]).text == "Made" and files_containing(ghost, SECRET) == []
    model.script = refuse(400, "No")
    assert ghost.chat("Go", **fields).is_error
    until(lambda: not list(ghost.home.rglob("letter.txt")))


def test_with_store_false_a_clients_tool_still_gets_our_earlier_calls_back(ghost, model):
    ghost.serve(node(model))
    model.script = by_turn(calling(("think", {"thought": SECRET})), calling(("ask", {})), say("Ok"))
    tools = [{"type": "function", "function": {"name": "ask", "parameters": {"type": "object"}}}]
    fields = {"tools": tools, "store": False, **ANN}
    call = ghost.chat("Go", **fields).json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "Done"}
    assert ghost.answer(messages=[*user("Go"), call, result], **fields) == "Ok"
    assert SECRET in json.dumps(model.calls[-1]) and files_containing(ghost, SECRET) == []


def test_with_store_false_neither_an_error_nor_an_approval_keeps_the_text(ghost, model):
    ghost.serve(node(model), table("[tools]", approve=["think"]))
    model.script = by_turn(
        calling(("think", {"thought": SECRET})),
        refuse(400, f"Bad: {SECRET}"),
    )
    with ThreadPoolExecutor() as threads:
        chat = threads.submit(ghost.chat, "Go", store=False, **ANN)
        (approval,) = until(lambda: ghost.get("/api/approvals")["data"])
        assert approval["arguments"] == {"thought": SECRET}
        ghost.post(f"/api/approvals/{approval['id']}", approve=True)
        assert SECRET in chat.result().text
    assert SECRET not in all_route_output(ghost) and files_containing(ghost, SECRET) == []
