"""The knowledge base, and export and import."""

import json

from harness import asked, error_of, node, table, user
from sample_files import pdf
from scripted import by_turn, calling, say


def test_documents_in_common_formats_are_read_and_cited_by_name(ghost, model):
    ghost.serve(node(model))
    for name, content, query, passage, source in [
        ("a.txt", "Crème brûlée\r\n".encode(), "creme", "Crème brûlée", "a.txt"),
        ("b.txt", "Żubr lives here".encode("utf-16"), "zubr", "Żubr lives here", "b.txt"),
        ("c.md", "\ufeff# Boiler\n\nBleed it yearly".encode(), "bleed", "Bleed it", "c.md, Boiler"),
        ("d.html", b"<p>Gutters<script>x()</script> leak", "gutter", "Gutters leak", "d.html"),
        ("e.csv", b"part;price\r\n\r\nwasher;3,50\r\n", "washer", "price: 3,50", "e.csv, row 2"),
        ("t.csv", b"Stock,,\nitem,bin,n\nrivet,4,7\n", "rivet", "bin: 4", "t.csv, rows 1-3"),
        (
            "f.pdf",
            pdf("BT /F 12 Tf 9 9 Td (Chimney sweep) Tj ET"),
            "chimney",
            "sweep",
            "f.pdf, page 1",
        ),
    ]:
        response = ghost.upload(name, content, user="ann")
        assert response.status_code == 200, response.text
        (row,) = ghost.search(query, user="ann")
        assert passage in row["text"] and (row["source"], row["source_id"]) == (source, name)
    ghost.answer("When do I bleed the boiler?", user="ann")
    assert "the document c.md, Boiler: " in asked(model.calls[-1])

    scan = pdf("0 0 600 800 re f")
    assert "scan" in error_of(ghost.upload("g.pdf", scan), 400)["message"]
    assert (
        "multipart" in error_of(ghost.http.post("/api/memory/documents", json={}), 400)["message"]
    )
    both = [("file", ("good.txt", b"fine")), ("file", ("empty.txt", b""))]
    refusal = error_of(ghost.http.post("/api/memory/documents", files=both), 400)
    assert "empty.txt" in refusal["message"] and ghost.export() == ""


def test_a_document_in_another_encoding_is_read_only_once_that_is_named(ghost, model):
    ghost.serve(node(model))
    stock = "товар,цена\nяблоки,3\n".encode("cp1251")
    refusal = error_of(ghost.upload("stock.csv", stock, user="ann"), 400)["message"]
    assert "stock.csv" in refusal and "line 1" in refusal and "`encoding`" in refusal
    unknown = error_of(ghost.upload("stock.csv", stock, user="ann", encoding="klingon"), 400)
    assert "not a known encoding" in unknown["message"] and ghost.export(user="ann") == ""

    response = ghost.upload("stock.csv", stock, user="ann", encoding="windows-1251")
    assert response.status_code == 200, response.text
    (row,) = ghost.search("яблоки", user="ann")
    assert "товар: яблоки" in row["text"]


def test_uploading_the_same_file_again_replaces_it(ghost, model):
    ghost.serve(node(model))
    long = "\n\n".join(f"Old clause {number}. " + "Words. " * 100 for number in range(120))
    first = ghost.upload("terms.txt", long.encode()).json()["data"]
    assert first[0]["passages"] >= 100
    assert ghost.upload("terms.txt", long.encode()).json()["data"][0]["id"] == first[0]["id"]
    ghost.put("terms.txt", "New clause")
    assert ghost.tool("knowledge_base", action="add", path="terms.txt")["ok"]
    ghost.tell("A clause of my own")
    talk = [user(f"clause clause {number}")[0] for number in range(160)]
    ghost.post("/api/memory/episodes", messages=talk)
    assert [row["text"] for row in ghost.tool("knowledge_base", query="clause")["data"]] == [
        "New clause"
    ]
    (document,) = ghost.get("/api/memory/documents")["data"]
    assert ghost.http.delete(f"/api/memory/{document['id']}").status_code == 200
    assert ghost.tool("knowledge_base", query="clause")["data"] == []


def test_an_export_imports_whole_and_only_once(ghost, model):
    ghost.serve(node(model), table("[server]", max_body="20KB"))
    model.script = by_turn(calling(("list_files", {})), say("Noted, Lyon"))
    ghost.answer("I live in Lyon", user="ann")
    for number in range(5):
        messages = [user(f"Note {number}.{at} " + "é" * 20)[0] | {"id": at} for at in range(50)]
        ghost.post("/api/memory/episodes", user="ann", conversation=number, messages=messages)
    for town, year in [("Lyon", 2020), ("Lyon", 2021), ("Porto", 2023), ("Oslo", 2022)]:
        ghost.fact("user", "lives in", town, time=f"{year}-01-01", user="ann")
    ghost.fact("user", "likes", "tea", time="2020-01-01", user="ann")
    ghost.fact("user", "likes", "tea", time="2021-01-01", ended=True, user="ann")
    ghost.upload("a.md", b"# Boiler\nBleed it", user="ann")
    ghost.tool("learn_skill", user="ann", task="t", mistake="m", fix="f")
    ghost.tool("scratchpad", user="ann", action="set", key="k", value="v")
    export = ghost.export(user="ann")
    kinds = {json.loads(line)["type"] for line in export.splitlines()}
    assert (
        kinds == {"message", "step", "fact", "skill", "document", "note"} and len(export) > 20_000
    )

    def restore(content, owner):
        return ghost.http.post("/api/memory/import", params={"user": owner}, content=content)

    windows = ("\n" + export).replace("\n", "\r\n").encode("utf-16")
    for content, owner in [
        (export, "copy"),
        (export, "copy"),
        (windows, "windows"),
        (export, "ann"),
    ]:
        assert restore(content, owner).json() == {"entries": export.count("\n")}
        assert set(ghost.export(user=owner).splitlines()) == set(export.splitlines())
        assert ghost.export(user=owner).count("\n") == export.count("\n")
    assert ghost.facts(user="copy") == ["Porto"]

    ghost.upload("a.md", b"Newer", user="ann")
    ghost.tool("learn_skill", user="ann", task="t", mistake="m", fix="Newer")
    ghost.tool("scratchpad", user="ann", action="set", key="k", value="Newer")
    restore(export, "ann")
    assert ghost.export(user="ann").count("Newer") == 3

    last = export.count("\n") + 1
    for bad in (b'{"type": "fact"}', b"{", b'{"type": "caf\xe9"}'):
        refusal = error_of(restore(export.encode() + bad, "other"), 400)
        assert refusal["message"].startswith(f"line {last}:") and ghost.export(user="other") == ""
