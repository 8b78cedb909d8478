"""The web page, in a real browser against the real binary."""

import json
import re
import signal
import threading

import httpx
import pytest
from autonomy import complete, created, sandbox, verified
from browser import confirm, press, send, shows, visit
from harness import KEY, ROOT, as_key, asked, key, node, table, until, user
from playwright.sync_api import expect
from ports import reserve_port
from scripted import CUT, HANG, Gate, Response, by_turn, calling, delta, ending, in_turn, say, vote

HOSTILE = """<script>window.ran = 1</script>

<img src=x onerror="window.ran = 1"> and <a href="javascript:window.ran=1">raw</a>

![pixel](http://127.0.0.1:9/pixel.png) [link](javascript:window.ran=1) **bold**

<pre><img src=y onerror="window.ran = 1"></pre>

```html
<b>code</b>
```
"""
VIEWS = "chat swarm runs memory memory/search memory/graph memory/skills memory/documents "
VIEWS += "projects schedules sleep status"


def test_the_printed_link_signs_in_once(page, ghost, model):
    page.expected.append("401")
    ghost.serve(node(model))
    page.goto(ghost.link)
    shows(page, "What shall we work on?")
    assert "code" not in page.url

    press(page, "Settings"), press(page, "Sign out")
    page.goto(ghost.link)
    shows(page, "This link has been used")
    page.get_by_label("Key").fill("wrong")
    press(page, "Sign in")
    shows(page, "The key is not one of this server's.")
    page.get_by_label("Key").fill(KEY)
    page.keyboard.press("Enter")
    shows(page, "What shall we work on?")


def test_the_page_is_installable_and_has_a_strict_content_security_policy(page, ghost, model):
    visit(page, ghost.serve(node(model)), "chat")
    tools = page.context.new_cdp_session(page)
    faults = tools.send("Page.getInstallabilityErrors")["installabilityErrors"]
    assert {fault["errorId"] for fault in faults} <= {"in-incognito"}
    assert tools.send("Page.getAppManifest")["errors"] == []

    first = httpx.get(ghost.url)
    assert "default-src 'none'" in first.headers["content-security-policy"]
    assert "unsafe" not in first.headers["content-security-policy"]
    assert httpx.get(ghost.url, headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    for path in ["nothing.js", "..%2Fmod.rs", f"%2F{ROOT}/Cargo.toml"]:
        assert httpx.get(f"{ghost.url}/web/{path}").status_code == 404


@pytest.mark.parametrize("width", [320, 1280])
def test_every_view_has_an_empty_state_fits_and_labels_its_controls(page, ghost, model, width):
    page.set_viewport_size({"width": width, "height": 640})
    ghost.serve(node(model))
    for place in VIEWS.split():
        visit(page, ghost, place)
        expect(page.locator("main .empty").first).to_be_attached()
        assert page.evaluate(
            "[...document.querySelectorAll('html, main')].every("
            "(each) => each.scrollWidth <= each.clientWidth)"
        ), place
        for role in ["button", "link", "textbox", "combobox", "searchbox"]:
            assert f"- {role}\n" not in page.locator("body").aria_snapshot() + "\n", place
    assert all(url.startswith(ghost.url) for url in page.asked)


def test_a_models_markup_stays_text_and_loads_nothing(page, ghost, model):
    model.script = say(*HOSTILE)
    visit(page, ghost.serve(node(model)), "chat")
    send(page, "<img src=z onerror='window.ran = 1'>")
    shows(page, "15 tokens")
    for place in ["chat", f"runs/{ghost.get('/api/runs')['data'][0]['id']}"]:
        visit(page, ghost, place)
        shows(page, "<script>window.ran = 1</script>")
        expect(page.locator(".prose strong")).to_have_text("bold")
        expect(page.locator(".prose pre")).to_have_text("<b>code</b>")
        assert page.locator("main :is(script, img, [onerror], [href^=javascript])").count() == 0
    assert page.evaluate("window.ran") is None
    assert all(url.startswith(ghost.url) for url in page.asked)


def test_a_chat_streams_stops_fails_and_is_found_again(page, ghost, model):
    page.expected.append("net::ERR")
    go_on = threading.Event()

    def slowly():
        yield delta(reasoning_content="Let me ponder.") + delta(content="The **first** half")
        go_on.wait(30)
        yield delta(content=" and the rest.") + ending()

    hanging = Response([delta(content="On and on"), HANG])
    broken = Response([delta(content="Half"), CUT])
    model.script = in_turn(Response(slowly()), hanging, broken, say("Mended."), vote(42))
    ghost.serve(node(model)).tell("My cat is called Biscuit.")
    visit(page, ghost, "chat")
    send(page, "What is my cat called?")
    expect(page.locator(".prose")).to_have_text("The first half")
    go_on.set()
    page.get_by_text("Recalled 1 thing").click(), page.get_by_text("Thinking").click()
    expect(page.get_by_text("My cat is called Biscuit.")).to_be_visible()
    expect(page.get_by_text("Let me ponder.")).to_be_visible()

    send(page, "Go on")
    shows(page, "On and on"), press(page, "Stop")
    shows(page, "Stopped."), until(lambda: model.hangups)
    send(page, "Again")
    page.get_by_role("alert").get_by_role("button", name="Try again").click()
    shows(page, "Mended.")
    assert model.calls[3]["messages"][-2]["content"] == "On and on"
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    page.get_by_label("Model").select_option("ghost-swarm:vote")
    send(page, "Six times seven?")
    shows(page, "See the swarm")

    page.get_by_role("link", name="New chat").click()
    expect(page.get_by_role("article")).to_have_count(0)
    page.reload()
    page.get_by_role("link", name="What is my cat called?").click()
    shows(page, "and the rest."), shows(page, "Recalled 1 thing"), shows(page, "Let me see.")
    assert ghost.get("/api/conversations", user="bob")["data"] == []


def test_a_conversation_is_never_continued_as_another_owner(page, ghost, model):
    model.script = say("Noted.")
    visit(page, ghost.serve(node(model), key("bob", require_user=True)), "chat")
    send(page, "My secret"), shows(page, "15 tokens")
    other = page.context.new_page()
    other.goto(ghost.url)
    press(other, "Settings"), confirm(other, "Save", user="eve")
    send(page, "More"), until(lambda: len(ghost.get("/api/runs", kind="chat")["data"]) == 2)
    assert ghost.get("/api/runs", user="eve")["data"] == []

    page.expected.append("400")
    page.goto(f"{ghost.url}/#key=bob-secret")
    shows(page, "This key needs a user. Choose one under Settings.")
    press(page, "Settings"), confirm(page, "Save", user="ann")
    send(page, "I am new"), shows(page, "15 tokens")
    assert all("My secret" not in str(call) for call in model.calls if "I am new" in str(call))
    press(page, "Settings, as ann"), press(page, "Sign out")
    shows(other, "Sign in")


def test_nothing_typed_or_uploaded_is_lost_without_a_confirmation(page, ghost, model):
    model.script = Response([delta(content="On and on"), HANG])
    ghost.serve(node(model)).put("a.txt", b"old")
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    visit(page, ghost, "chat")
    page.get_by_role("textbox", name="Message").fill("Half a thought")
    page.reload()
    file = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"new"}
    page.locator("input[type=file]").set_input_files(file)
    with page.expect_event("dialog"):
        press(page, "Send")
    press(page, "Remove a.txt"), press(page, "Send")
    shows(page, "On and on")
    with page.expect_event("dialog"):
        page.get_by_role("link", name="New chat").click()
    shows(page, "Half a thought")
    assert "Replace a.txt" in questions[0] and "A reply is being written" in questions[1]
    assert ghost.http.get("/api/files/a.txt").text == "old" and not model.hangups


def test_a_link_to_an_old_turn_continues_from_the_last_with_its_system_message(page, ghost, model):
    model.script = say("Aye.")
    ghost.serve(node(model), table("[memory]", enabled=False))
    first = [{"role": "system", "content": "Be a pirate."}, *user("One")]
    old = ghost.chat(messages=first).headers["X-Ghost-Run"]
    ghost.answer(messages=[*first, {"role": "assistant", "content": "Aye."}, *user("Two")])
    until(lambda: len(ghost.get("/api/conversations")["data"][0]["turns"]) == 2)
    visit(page, ghost, f"chat/{old}"), shows(page, "Two")
    send(page, "Three")
    expect(page.get_by_role("link", name="Details")).to_have_count(3)
    assert "Be a pirate." in model.calls[-1]["messages"][0]["content"]
    assert len(ghost.get("/api/conversations")["data"]) == 1


def test_approvals_keep_their_note_and_focus_and_another_keys_file_is_not_ones_own(
    page, ghost, model
):
    write = ("write_file", {"path": "out.txt", "content": "bob's"})
    model.script = by_turn(calling(write), say("Written."))
    ghost.serve(node(model), key("bob", personal=True), table("[tools]", approve=["write_file"]))
    chats = [threading.Thread(target=ghost.chat, args=("Write", as_key("bob"))) for _ in "ab"]
    for chat in chats:
        chat.start()
    visit(page, ghost, "runs")
    notes = page.get_by_label("Note")
    expect(notes).to_have_count(2)
    notes.last.fill("Go ahead")
    page.get_by_role("button", name="Approve").first.press("Enter")
    expect(notes).to_have_count(1), expect(notes).to_have_value("Go ahead")
    expect(page.get_by_role("button", name="Approve")).not_to_be_focused()
    press(page, "Approve")
    for chat in chats:
        chat.join()

    written = next(run for run in ghost.get("/api/runs")["data"] if run.get("artifacts"))
    visit(page, ghost, f"runs/{written['id']}")
    shows(page, "In a workspace of the key bob: out.txt")


def test_an_upload_an_approval_and_a_picture_from_the_sandbox(page, ghost, model, docker):
    code = ("execute_code", {"language": "bash", "code": "cp 'my logo.png' copy.png; echo copied"})
    model.script = by_turn(calling(code), say("Here it is."))
    ghost.serve(node(model), sandbox(), table("[tools]", approve=["execute_code"]))
    visit(page, ghost, "chat")
    logo = (ROOT / "crates/server/src/page/static/icon-192.png").read_bytes()
    file = {"name": "my logo.png", "mimeType": "image/png", "buffer": logo}
    page.locator("input[type=file]").set_input_files(file)
    send(page, "Copy it")
    shows(page, "May it call execute_code?"), press(page, "Approve")
    expect(page.get_by_role("img", name="copy.png")).to_have_js_property("naturalWidth", 192)
    expect(page.get_by_role("img", name="copy.png")).to_have_attribute("src", re.compile("^data:"))
    assert "my logo.png" in asked(model.calls[0])
    page.locator("summary", has_text="execute_code").click()
    expect(page.locator(".folded pre", has_text="copied")).to_have_count(2)
    expect(page.get_by_text("Thinking")).to_be_hidden()


def test_a_swarm_is_watched_live_across_a_restart(page, ghost, model):
    page.expected.append("net::ERR")
    model.script = gate = Gate(vote(42))
    ghost.env["GHOST_PORT"] = str(reserve_port())
    ghost.serve(node(model))
    page.goto(f"{ghost.url}/#key={KEY}")
    page.get_by_role("link", name="Swarm").click()
    page.get_by_role("textbox", name="Task").fill("Six times seven?")
    page.get_by_label("Most replies").fill("20")
    press(page, "Start the swarm")
    expect(page.get_by_role("button", name="Worker 2: at work")).to_be_visible()
    gate.release(1)
    expect(page.get_by_role("list", name="Votes")).to_have_text("421")

    ghost.stop(signal.SIGKILL)
    shows(page, "The connection was lost")
    gate.release(), ghost.serve()
    shows(page, "The vote is decided")
    [job] = ghost.get("/api/swarm/jobs")["data"]
    used = job["samples_used"]
    expect(page.get_by_role("list", name="Votes")).to_have_text(f"42{used}")
    shows(page, f"{20 - used} of 20 replies not needed")
    known, held = job["usage"]["total_tokens"], job["usage"]["held_tokens"]
    shows(page, f"{known:,}, and {held:,} held, of at most 2,000,000")
    expect(page.get_by_text("The connection was lost")).to_have_count(0)
    page.get_by_role("button", name="Worker 1: 42").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Let me see.")


def test_runs_are_filtered_opened_and_cancelled_and_a_batch_is_topped_up(page, ghost, model):
    model.script = vote(7, usage=(300, 50))
    ghost.serve(node(model, max_output_tokens=100, max_concurrent=1))
    rows = [{"id": f"row-{n}", "task": "Seven?"} for n in range(8)]
    batch = {"rows": rows, "job": {"samples": 1}, "budget": {"tokens": 1500}}
    batch = ghost.post("/api/swarm/batches", wait=True, **batch)
    visit(page, ghost, f"runs/{batch['id']}")
    shows(page, "row-"), press(page, "Resume")
    confirm(page, "Resume", tokens="100000")
    shows(page, "8 of 8"), shows(page, "row-7")
    page.get_by_role("button", name="started").first.click()
    expect(page.locator(".timeline ol")).to_contain_text(["Worker"])

    model.script = Response([HANG])
    job = ghost.job(task="Never ending")
    visit(page, ghost, "runs")
    page.get_by_label("Status").select_option("running")
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="Never ending").click()
    press(page, "Cancel"), shows(page, "Cancelled")
    assert ghost.get(f"/api/runs/{job['id']}")["status"] == "cancelled"
    page.expected.append("404")
    visit(page, ghost, "runs/run_gone"), shows(page, "There is no such run")


def test_a_users_memory_is_read_corrected_and_forgotten(page, ghost, model):
    ghost.serve(node(model)).fact("user", "lives in", "Lyon", user="Zoë")
    ghost.tell("My bike is a Brompton.", user="Zoë")
    ghost.tool("learn_skill", user="Zoë", task="filing", mistake="late", fix="file early")
    visit(page, ghost, "memory"), shows(page, "No facts yet")
    press(page, "Settings"), confirm(page, "Save", user="Zoë")
    page.get_by_role("button", name="Correct").click()
    confirm(page, "Save", object="Porto")
    expect(page.locator("s")).to_have_text("Lyon")
    assert ghost.facts(user="Zoë") == ["Porto"]
    visit(page, ghost, "memory/graph")
    expect(page.locator(".graph text")).to_have_text(["lives in", "user", "Porto"])
    visit(page, ghost, "memory/skills"), shows(page, "file early")

    visit(page, ghost, "memory/documents")
    file = {"name": "notes.md", "mimeType": "text/markdown", "buffer": b"The boiler is blue."}
    page.locator("input[type=file]").set_input_files(file)
    shows(page, "notes.md")
    visit(page, ghost, "memory/search")
    page.get_by_role("searchbox").fill("Brompton"), press(page, "Search")
    page.get_by_role("button", name="Forget: My bike").click()
    confirm(page, "Forget"), shows(page, "Nothing found")
    press(page, "Forget everything"), confirm(page, "Forget everything")
    assert ghost.facts(user="Zoë") == []


def test_a_project_and_a_schedule_are_made_and_run(page, ghost, model):
    model.script = verified(complete("Seeds are **bought**."))
    visit(page, ghost.serve(node(model)), "projects")
    press(page, "New project"), confirm(page, "Create", name="Garden", goal="Grow tomatoes")
    page.get_by_label("New task").fill("Buy seeds"), press(page, "Add")
    shows(page, "0 of 1"), press(page, "Do all"), shows(page, "1 of 1")
    page.get_by_text("History").click(), shows(page, "Task done")

    model.script = say("Watered.")
    page.expected.append("400")
    visit(page, ghost, "schedules"), press(page, "New schedule")
    page.get_by_label("What to do").fill("Water the plants")
    page.get_by_label("When").fill("0 0 30 2 *"), press(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("never fires")
    confirm(page, "Create", time="0 8 * * *")
    press(page, "Pause"), shows(page, "Paused")
    press(page, "Run now"), shows(page, "Watered.")


def test_a_sleep_is_read_and_undone_and_status_shows_what_was_spent(page, ghost, model, personal):
    model.script = say(json.dumps({"facts": []}), usage=(1200, 34))
    ghost.serve(node(model, name="local"))
    ghost.answer(messages=user("Always give me metric units."))
    visit(page, ghost, "sleep"), shows(page, "Awake")
    press(page, "Sleep now"), shows(page, "1 added"), shows(page, "metric units")
    press(page, "Undo"), confirm(page, "Undo"), shows(page, "Undone")
    assert ghost.get("/api/memory/skills")["data"] == []

    created(ghost, "/api/projects", name="<i>Markup</i>")
    visit(page, ghost, "projects"), shows(page, "<i>Markup</i>")
    visit(page, ghost, "status"), shows(page, "Healthy"), shows(page, "2,468")
