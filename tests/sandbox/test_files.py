"""Workspaces, through their routes and their tools, with no sandbox."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from harness import as_key, error_of, key, node, results, table, until
from scripted import HANG, Response, by_turn, calling, say, vote


def test_files_round_trip_as_bytes_and_cannot_run_as_a_page(ghost, model):
    content = b"<script>1</script>" + bytes(range(256)) * 2000
    ghost.serve(node(model)).put("d/é 1.html", content)
    response = ghost.http.get("/api/files/d/é 1.html")
    assert response.content == content and ghost.files() == ["d/é 1.html"]
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["Content-Disposition"] == "attachment"
    assert ghost.http.delete("/api/files/d/é 1.html").is_success
    error_of(ghost.http.get("/api/files/d/é 1.html"), 404)


def test_files_stay_with_their_owner_inside_their_folder_and_under_the_limit(ghost, model):
    ghost.serve(node(model), key("k"), table("[sandbox]", workspace="10KB")).put(
        "a", "x", user="ann"
    )
    for params, headers in [({}, None), ({"user": "Ann"}, None), ({"user": "ann"}, as_key("k"))]:
        error_of(ghost.http.get("/api/files/a", params=params, headers=headers), 404)
    assert not ghost.tool("read_file", user="bob", path="a")["ok"]
    for path in ["..%2F..%2Fghostswarm.db", "%2Fetc%2Fhostname", "a%00b"]:
        error_of(ghost.http.get(f"/api/files/{path}"), 400)
    assert (
        error_of(ghost.http.put("/api/files/b", content=b"x" * 10_001), 413)["code"]
        == "workspace_full"
    )
    error_of(ghost.submit(tools=["read_file"], files={"../x": ""}), 400)


def test_files_are_read_by_range_with_or_without_a_byte_order_mark(ghost, model):
    ghost.serve(node(model))
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        ghost.put("a", "one\ncafé\nthree".encode(encoding))
        assert ghost.tool("read_file", path="a", start_line=2, end_line=2)["output"] == "café\n"
    assert "lines 1 to 3" in ghost.tool("read_file", path="a", start_line=9)["output"]
    ghost.put("long", "123456789\n" * 10_000)
    assert "Go on with start_line" in ghost.tool("read_file", path="long")["output"]
    ghost.put("image", b"\x89PNG\0\0")
    assert "not text" in ghost.tool("read_file", path="image")["output"]
    assert error_of(ghost.http.post("/api/tools/read_file", json={}), 400)["param"] == "arguments"


def test_a_file_in_another_encoding_is_read_only_once_that_is_named(ghost, model):
    ghost.serve(node(model)).put("stock.csv", "sku\nтовар: яблоки".encode("cp1251"))
    refused = ghost.tool("read_file", path="stock.csv")
    assert not refused["ok"] and "line 2" in refused["output"] and "`encoding`" in refused["output"]
    named = ghost.tool("read_file", path="stock.csv", encoding="windows-1251")
    assert named["output"] == "sku\nтовар: яблоки"
    unknown = ghost.tool("read_file", path="stock.csv", encoding="klingon")
    assert not unknown["ok"] and "not a known encoding" in unknown["output"]

    ghost.put("stray.txt", "café\ncrème\n".encode() + b"\xff")
    stray = ghost.tool("read_file", path="stray.txt")
    assert not stray["ok"] and "line 3" in stray["output"]


def test_an_edit_is_exact_and_keeps_the_files_line_endings(ghost, model):
    ghost.serve(node(model)).put("src/a.py", "\ufeffx = 1\r\ny = 1\r\n")
    assert "2 times" in ghost.tool("edit_file", path="src/a.py", old="= 1", new="")["output"]
    assert ghost.tool("edit_file", path="src/a.py", old="1\ny", new="2\nz")["ok"]
    assert ghost.http.get("/api/files/src/a.py").content == "\ufeffx = 2\r\nz = 1\r\n".encode()
    ghost.put("srcs/b", "Z")
    assert ghost.tool("list_files", path="src", search="Z")["output"] == "src/a.py:2: z = 1"


def test_workers_have_their_own_copies_and_the_winners_files_are_the_artifacts(ghost, model):
    answers = itertools.chain(["lost"], itertools.repeat("won"))

    def script(body):
        if not results(body):
            reads = [("read_file", {"path": path}) for path in ["in.txt", "out.txt"]]
            answer = next(answers)
            return calling(*reads, ("write_file", {"path": "out.txt", "content": answer}))
        given, others, _ = results(body)
        assert "given" in given and "no file" in others
        return vote(body["messages"][2]["tool_calls"][2]["function"]["arguments"].split('"')[-2])

    model.script = script
    ghost.serve(node(model)).put("in.txt", "given")
    run = ghost.job(tools=["read_file", "write_file"], wait=True)
    [artifact] = run["artifacts"]
    assert (run["answer"], run["samples_used"], ghost.http.get(artifact["url"]).text) == (
        "won",
        5,
        "won",
    )
    error_of(ghost.http.get(artifact["url"], headers={"X-Ghost-User": "bob"}), 404)
    assert ghost.files() == ["in.txt"]
    until(lambda: len(list(ghost.home.glob("workspaces/*/*"))) == 2)


def test_a_runs_own_files_take_the_place_of_the_owners(ghost, model):
    model.script = by_turn(calling(("list_files", {})), say("Done"))
    ghost.serve(node(model)).put("owners.txt", "x")
    own = {"files": {"own.txt": "y"}, "tools": ["list_files"]}
    assert ghost.job(samples=1, wait=True, **own)["artifacts"] == []
    ghost.answer(ghost=own)
    assert [results(call) for call in model.calls[1::2]] == [
        ["<tool_output>\nown.txt (1 bytes)\n</tool_output>"]
    ] * 2


def test_a_job_takes_hundreds_of_files_and_none_if_two_clash(ghost, model):
    model.script = by_turn(calling(("read_file", {"path": "d/499"})), say("Done"))
    files = {f"d/{number}": f"file {number}" for number in range(500)}
    ghost.serve(node(model)).job(samples=1, tools=["read_file"], files=files, wait=True)
    assert "file 499" in results(model.calls[-1])[0]
    clash = ghost.job(tools=["read_file"], files={"a": "", "a/b": ""}, wait=True)
    assert clash["error"]["param"] == "files" and len(model.calls) == 2


def test_workers_copies_that_a_crash_leaves_are_removed(ghost, model):
    model.script = Response([HANG])
    ghost.serve(node(model)).put("a", "x")
    with ThreadPoolExecutor() as pool:
        pool.submit(ghost.chat, model="ghost-swarm", ghost={"tools": ["read_file"]})
        until(lambda: len(model.calls) == 3)
        assert len(list(ghost.home.glob("workspaces/*/*"))) == 6
        ghost.crash_and_restart()
    until(lambda: len(list(ghost.home.glob("workspaces/*/*"))) == 1)
