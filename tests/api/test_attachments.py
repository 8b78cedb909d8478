"""Files by every door: attachments, the Files API, `read_file` and `--files`."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import asked, error_of, node, results, until, user
from sample_files import SCAN, attaching, data_url, docx, form_pdf, glyph_pdf, line, package, pdf
from scripted import Gate, by_turn, calling, say, vote

NOON = "The tram leaves at noon"
ROTA = docx(NOON)
STOCK = "товар,цена\nяблоки,3\n".encode("cp1251")


def warnings(response):
    assert response.status_code == 200, response.text
    return " ".join(response.json()["ghost"].get("warnings", []))


def copies(ghost, content):
    return [
        path for path in ghost.home.rglob("*") if path.is_file() and path.read_bytes() == content
    ]


def test_each_kind_of_file_gives_the_same_text_by_each_door(ghost, model):
    ghost.serve(node(model))
    mail = b"Subject: Tram\nContent-Transfer-Encoding: base64\n\n" + base64.b64encode(NOON.encode())
    for name, content, phrase in [
        ("rota.docx", ROTA, NOON),
        ("note.pdf", pdf(line(NOON)), NOON),
        ("ranges.pdf", glyph_pdf(NOON), NOON),
        ("arabic.pdf", glyph_pdf("محطة القطار"[::-1]), "محطة القطار"),
        ("form.pdf", form_pdf("Dog:", "Biscuit"), "Biscuit"),
        ("mail.eml", mail, NOON),
        ("notes.zip", package({"note.txt": NOON}), NOON),
    ]:
        assert not warnings(ghost.chat(attaching(name, content), user=name))
        assert phrase in asked(model.calls[-1])
        assert ghost.http.get(f"/api/files/{name}", params={"user": name}).content == content
        assert phrase in ghost.tool("read_file", user=name, path=name)["output"]
        assert phrase not in ghost.export(user=name)
        assert ghost.upload(name, content, user=name).status_code == 200
        assert phrase in ghost.export(user=name)


def test_responses_messages_and_swarms_get_attachments_too(ghost, model):
    ghost.serve(node(model))
    file = {"type": "input_file", "filename": "rota.docx", "file_data": data_url(ROTA)}
    ghost.post("/v1/responses", model="ghost", input=user([file]))
    assert NOON in asked(model.calls[-1])
    data = base64.b64encode(pdf(line("Tides"))).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    document = user([{"type": "document", "source": source}])
    ghost.post("/v1/messages", model="ghost", max_tokens=99, messages=document)
    assert "Tides" in asked(model.calls[-1])

    model.script = by_turn(calling(("read_file", {"path": "rota.docx"})), vote(12))
    ghost.answer(attaching("rota.docx", ROTA), model="ghost-swarm:vote", ghost={"samples": 1})
    assert NOON in asked(model.calls[-1]) and NOON in results(model.calls[-1])[0]
    assert ghost.files() == []


def test_what_cannot_be_read_is_refused_before_any_call_or_named_in_a_warning(ghost, model):
    ghost.serve(node(model))
    for name, content, cause in [
        ("stock.csv", STOCK, "charset="),
        ("scan.pdf", SCAN, "scanned"),
        ("cut.docx", ROTA[:200], "damaged"),
    ]:
        refusal = error_of(ghost.chat(attaching(name, content), user="ann"), 400)["message"]
        assert name in refusal and cause in refusal
    assert model.calls == [] and ghost.files(user="ann") == []

    ghost.answer(attaching("stock.csv", STOCK, media_type="text/csv;charset=windows-1251"))
    assert "яблоки" in asked(model.calls[-1])
    assert "page 2" in warnings(ghost.chat(attaching("a.pdf", pdf(line("One"), "", line("Six")))))
    archive = package({"a.gif": "GIF89a"})
    assert "zip archive" in warnings(ghost.chat(attaching("a.zip", archive), user="ann"))
    assert ghost.files(user="ann") == ["a.zip"] and '"a.zip"' in asked(model.calls[-1])
    history = [*user(attaching("scan.pdf", SCAN)), {"role": "assistant", "content": "Hm"}]
    assert "scanned" in warnings(ghost.chat(messages=history + user("Never mind")))


def test_a_node_that_sees_gets_a_scan_as_it_is_and_a_plain_call_any_file(ghost, model):
    ghost.serve(node(model, name="big", vision=True))
    ghost.answer(attaching("scan.pdf", SCAN))
    assert asked(model.calls[-1])[1]["file"]["file_data"] == data_url(SCAN, "application/pdf")
    sent = attaching("rota.docx", ROTA)
    ghost.answer(sent, model="big")
    assert asked(model.calls[-1]) == sent
    upload = ghost.openai.files.create(file=("scan.pdf", SCAN), purpose="user_data")
    ghost.answer([{"type": "file", "file": {"file_id": upload.id}}], model="big")
    assert asked(model.calls[-1])[0]["file"]["file_data"] == data_url(SCAN, "application/pdf")
    of_another = ghost.chat(
        [{"type": "file", "file": {"file_id": upload.id}}], model="big", user="bob"
    )
    assert "there is no file" in error_of(of_another, 400)["message"]


def test_a_client_with_tools_is_not_pointed_to_our_read_file(ghost, model):
    ghost.serve(node(model, context_tokens=8000))
    tools = [{"type": "function", "function": {"name": "open"}}]
    ghost.answer(attaching("long.txt", b"Stop.\n" * 5000), tools=tools)
    assert "The rest cannot be read" in asked(model.calls[-1])


def test_a_long_attachment_is_given_in_part_and_read_on_without_a_gap(ghost, model):
    ghost.serve(node(model, context_tokens=8000))
    long = docx(*(f"Stop number {number}." for number in range(1500)))
    assert "read on" in warnings(ghost.chat(attaching("stops.docx", long), user="ann"))
    shown = asked(model.calls[-1])
    last = int(re.findall(r"Stop number (\d+)", shown)[-1])
    start = int(re.search(r'read_file with path "stops.docx" and start_line (\d+)', shown)[1])
    rest = ghost.tool("read_file", user="ann", path="stops.docx", start_line=start)["output"]
    assert rest.strip().startswith(f"Stop number {last + 1}.")


def test_an_attachment_replaces_no_file_and_goes_with_its_run(ghost, model):
    ghost.serve(node(model))
    ghost.put("rota.docx", b"mine", user="ann")
    runs = [
        ghost.chat(attaching("rota.docx", ROTA, question), user="ann").headers["x-ghost-run"]
        for question in ["When?", "Where?"]
    ]
    attached, own = ghost.files(user="ann")
    assert own == "rota.docx" and f'"{attached}"' in asked(model.calls[-1])
    for run, left in zip(runs, [[attached, own], [own]], strict=True):
        assert ghost.http.delete(f"/api/runs/{run}").status_code == 200
        assert ghost.files(user="ann") == left

    model.script = by_turn(calling(("read_file", {"path": "rota.docx"})), say("At noon"))
    for who in [{"user": "bo"}, {}]:
        ghost.answer(attaching("rota.docx", ROTA), store=False, **who)
        assert NOON in results(model.calls[-1])[0]
    assert copies(ghost, ROTA) == []


def test_a_crash_leaves_no_attachment_of_a_turn_that_may_not_be_stored(ghost, model):
    model.script = gate = Gate(say("At noon"))
    ghost.serve(node(model))
    kept = docx("Kept")
    turns = [(ROTA, {"user": "bo", "store": False}), (ROTA, {"store": False})]
    with ThreadPoolExecutor() as pool:
        for content, options in [*turns, (kept, {"user": "ann"})]:
            pool.submit(ghost.chat, attaching("rota.docx", content), **options)
        until(lambda: len(model.calls) == 3)
        assert len(copies(ghost, ROTA)) == 2
        ghost.crash_and_restart()
        gate.release()
    until(lambda: not copies(ghost, ROTA))
    assert ghost.files(user="ann") == ["rota.docx"]


@pytest.mark.slow
def test_a_short_request_cannot_fill_the_memory_with_uploads(ghost, model):
    files = ghost.serve(node(model, vision=True)).openai.files
    upload = files.create(file=("a.png", b"\x89PNG" + b"x" * 2_000_000), purpose="user_data")
    parts = [{"type": "file", "file": {"file_id": upload.id}}] * 100
    assert "together" in error_of(ghost.chat(parts), 400)["message"]


def test_an_attachment_is_outside_text(ghost, model):
    ghost.serve(node(model))
    model.script = by_turn(calling(("fetch_page", {"url": f"{model.url}/made-up"})), say("No"))
    ghost.answer(attaching("rota.docx", ROTA), user="ann")
    assert "has read text from outside" in results(model.calls[-1])[0]


def test_the_openai_package_keeps_its_files_in_the_workspace(ghost, model):
    files = ghost.serve(node(model)).openai.files
    first = files.create(file=("rota.docx", ROTA), purpose="user_data")
    second = files.create(file=("rota.docx", docx("Later")), purpose="assistants")
    assert (first.filename, first.bytes, second.filename) == ("rota.docx", len(ROTA), "rota.docx")
    assert [each.id for each in files.list(limit=1)] == [second.id, first.id]
    assert files.retrieve(first.id) == first and files.content(first.id).read() == ROTA
    assert "rota.docx" in ghost.files()

    part = [{"type": "file", "file": {"file_id": first.id}}]
    ghost.answer(part)
    assert NOON in asked(model.calls[-1])
    assert "same user" in error_of(ghost.chat(part, user="ann"), 400)["message"]
    assert files.delete(first.id).deleted
    with pytest.raises(openai.NotFoundError):
        files.retrieve(first.id)


def test_a_small_web_page_is_read_as_source_and_a_large_one_as_text(ghost, model):
    ghost.serve(node(model))
    ghost.put("small.html", b"<p>Hello <b>you</b>")
    ghost.put("large.html", b"<p>Hello <b>you</b><script>" + b"x;\n" * 20_000 + b"</script>")
    assert ghost.tool("read_file", path="small.html")["output"] == "<p>Hello <b>you</b>"
    assert ghost.tool("read_file", path="large.html")["output"].endswith("]\nHello you")
    assert ghost.tool("read_file", path="large.html", source=True)["output"].startswith("<p>")


def test_the_command_line_gives_folders_and_any_bytes_or_stops_before_any_call(
    ghost, model, tmp_path, monkeypatch
):
    ghost.serve(node(model))
    work = tmp_path / "work"
    given = {"rota.docx": ROTA, "app/run.sh": b"#!/bin/sh\n", "app/data/x.bin": bytes(range(256))}
    for name, content in (given | {"app/.git/config": b"token", "stock.csv": STOCK}).items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(content)
    (work / "app/run.sh").chmod(0o755)
    monkeypatch.chdir(work)

    for name, cause in [("absent.txt", "absent.txt"), ("stock.csv", "--encoding")]:
        done = ghost.run("ask", "Sum it up", "--files", name)
        assert done.returncode == 2 and cause in done.stderr, done.stderr
    assert model.calls == []

    flags = ["--files", "rota.docx", "stock.csv", "app", "--encoding", "windows-1251"]
    done = ghost.run("ask", "Sum it up", *flags)
    assert done.returncode == 0, done.stderr
    assert all(text in asked(model.calls[-1]) for text in [NOON, "яблоки", "app/"])
    assert all(copies(ghost, content) for content in given.values()) and not copies(ghost, b"token")
    assert copies(ghost, b"#!/bin/sh\n")[0].stat().st_mode & 0o100
