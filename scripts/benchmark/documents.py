"""Puts sample files through memory, `read_file` and an attachment, and times large files.

The folder holds `phrases.json`, which maps each file's path to a phrase that it must yield.
"""

import argparse
import base64
import contextlib
import io
import json
import re
import statistics
import sys
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
from server import NO_SANDBOX, data_folder, serving
from upstream import API_KEY, COMPLETION, HOST

# A replacement character, the source of a PDF, spaced-out letters, or UTF-8 taken for Latin-1.
GARBLED = re.compile(r"\ufffd|\bendobj\b|(?:\b[a-z] ){25}|[ÃÐ][\x80-\xbf]")
GO_ON = re.compile(r"start_line (\d+)(?: and column (\d+))?\.\]\s*$")
OOXML = "http://schemas.openxmlformats.org"
USUAL_PAGES, USUAL_ROWS, ROUNDS = 100, 5000, 3

# The text that a door gave, and whether it warned.
Reading = tuple[str, bool]


class Model(ThreadingHTTPServer):
    """A node that answers at once, and keeps the last message that it was sent."""

    last_message = ""


class Handler(BaseHTTPRequestHandler):
    server: Model

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.last_message = request["messages"][-1]["content"]
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(json.loads(COMPLETION)).encode())


@contextlib.contextmanager
def started(binary: Path) -> Iterator[tuple[httpx.Client, Model]]:
    with Model((HOST, 0), Handler) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        config = f'[[nodes]]\nurl = "http://{HOST}:{model.server_port}/v1"\nmodel = "mock"\n'
        config += f'context_tokens = 128000\n[memory]\nembedder = "none"\n{NO_SANDBOX}'
        with data_folder(binary, config) as home, serving(binary, home) as server:
            url, headers = f"http://{HOST}:{server.port}", {"Authorization": f"Bearer {API_KEY}"}
            with httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False) as http:
                yield http, model
        model.shutdown()


def by_memory(http: httpx.Client, user: str, name: str, content: bytes) -> Reading:
    form = {"file": (name, content)}
    reply = http.post("/api/memory/documents", files=form, data={"user": user}).json()
    export = http.get("/api/memory/export", params={"user": user}).text
    return " ".join(
        strings([json.loads(line) for line in export.split("\n") if line])
    ), "warning" in reply


def strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in strings(item)]
    return [value] if isinstance(value, str) else []


def read_file(http: httpx.Client, user: str, **arguments: Any) -> Any:
    return http.post("/api/tools/read_file", json={"user": user, "arguments": arguments}).json()


def by_read_file(http: httpx.Client, user: str, name: str, content: bytes) -> Reading:
    """Reads on for as long as the tool says how."""
    http.put(f"/api/files/{name}", content=content, params={"user": user}).raise_for_status()
    text, line, column = "", 1, 1
    while True:
        result = read_file(http, user, path=name, start_line=line, column=column)
        text += result["output"] if result["ok"] else ""
        if not (go_on := GO_ON.search(result["output"])):
            return text, "warning" in result
        line, column = int(go_on[1]), int(go_on[2] or 1)


def by_attachment(http: httpx.Client, model: Model, name: str, content: bytes) -> Reading:
    """Returns only what the model is given at once."""
    data = f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    part = {"type": "file", "file": {"filename": name, "file_data": data}}
    model.last_message = ""
    request = {"messages": [{"role": "user", "content": [part]}]}
    reply = http.post("/v1/chat/completions", json=request).json()
    return model.last_message, "only in part" in str(reply.get("ghost", {}).get("warnings"))


def is_in_source(flaw: str, content: bytes) -> bool:
    """Whether a text file itself holds what looks garbled."""
    return b"%PDF" not in content[:1024] and flaw.encode() in content


def yields(http: httpx.Client, model: Model, folder: Path) -> dict[str, float]:
    phrases = json.loads((folder / "phrases.json").read_text())
    found, garbled = {"memory": 0, "read_file": 0, "an attachment": 0}, 0
    for number, (path, phrase) in enumerate(phrases.items()):
        user, name, content = f"user-{number}", Path(path).name, (folder / path).read_bytes()
        readings = [
            by_memory(http, user, name, content),
            by_read_file(http, user, name, content),
            by_attachment(http, model, name, content),
        ]
        for door, (text, has_warned) in zip(found, readings, strict=True):
            has_phrase = phrase in " ".join(text.split())
            flaws = (flaw for flaw in GARBLED.findall(text) if not is_in_source(flaw, content))
            flaw = None if has_warned else next(flaws, None)
            found[door] += has_phrase
            garbled += bool(flaw)
            if flaw or not has_phrase:
                print(f"{path} by {door}: {flaw or 'no phrase'}", file=sys.stderr)
    shares = {f"files that yield their phrase by {door}, %": count for door, count in found.items()}
    figures = {name: 100 * count / len(phrases) for name, count in shares.items()}
    return figures | {"readings garbled without a warning": garbled}


def pdf(pages: int) -> bytes:
    kids = " ".join(f"{4 + 2 * page} 0 R" for page in range(pages))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {pages}>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>")
    for page in range(pages):
        lines = (
            f"(Line {n} of page {page} says that the tide turns at noon.) '" for n in range(40)
        )
        content = f"BT /F 11 Tf 14 TL 50 750 Td {' '.join(lines)} ET"
        own = f"/Contents {len(objects) + 2} 0 R/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{own}>>")
        objects.append(f"<</Length {len(content)}>>stream\n{content}\nendstream")
    file, places = io.StringIO(), []
    file.write("%PDF-1.4\n")
    for number, body in enumerate(objects, 1):
        places.append(f"{file.tell():010} 00000 n \n")
        file.write(f"{number} 0 obj\n{body}\nendobj\n")
    start, size = file.tell(), len(objects) + 1
    file.write(f"xref\n0 {size}\n0000000000 65535 f \n{''.join(places)}")
    file.write(f"trailer<</Size {size}/Root 1 0 R>>\nstartxref\n{start}\n%%EOF")
    return file.getvalue().encode()


def workbook(rows: int, note: str = "Paid in full") -> bytes:
    def links(kind: str, target: str) -> str:
        kind = f"{OOXML}/officeDocument/2006/relationships/{kind}"
        link = f'<Relationship Id="a" Type="{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="{OOXML}/package/2006/relationships">{link}</Relationships>'

    text = f'<c t="inlineStr"><is><t>{note}</t></is></c>'
    cells = (f"<row>{f'<c><v>{row}</v></c>' * 4}{text}</row>" for row in range(rows))
    book = f'<workbook xmlns="{OOXML}/spreadsheetml/2006/main" '
    book += f'xmlns:r="{OOXML}/officeDocument/2006/relationships">'
    book += '<sheets><sheet name="Orders" sheetId="1" r:id="a"/></sheets></workbook>'
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", links("officeDocument", "xl/workbook.xml"))
        archive.writestr("xl/workbook.xml", book)
        archive.writestr("xl/_rels/workbook.xml.rels", links("worksheet", "sheet.xml"))
        sheet = f"<worksheet><sheetData>{''.join(cells)}</sheetData></worksheet>"
        archive.writestr("xl/sheet.xml", sheet)
    return content.getvalue()


def seconds(http: httpx.Client, name: str, content: bytes, refusal: str = "") -> float:
    """Times `read_file`. Each round has its own user, so that none finds an earlier one's text."""
    times = []
    for number in range(ROUNDS):
        user = f"timed-{number}"
        http.put(f"/api/files/{name}", content=content, params={"user": user}).raise_for_status()
        start = time.perf_counter()
        result = read_file(http, user, path=name)
        times.append(time.perf_counter() - start)
        if result["ok"] == bool(refusal) or refusal not in result["output"]:
            raise RuntimeError(f"{name}: {result['output'][:300]}")
    return statistics.median(times)


def costs(http: httpx.Client) -> dict[str, float]:
    figures: dict[str, float] = {}
    usual_seconds = {}
    kinds: list[tuple[str, Callable[[int], bytes], int]]
    kinds = [("pdf", pdf, USUAL_PAGES), ("xlsx", workbook, USUAL_ROWS)]
    for kind, make, size in kinds:
        usual, large = (seconds(http, f"a.{kind}", make(size * times)) for times in (1, 10))
        figures |= {f"usual {kind}, s": usual, f"ten times that {kind}, times": large / usual}
        usual_seconds[kind] = usual
    for what, kind, content, refusal in [
        ("pages", "pdf", pdf(5001), "limit of 5000 pages"),
        ("text", "xlsx", workbook(10_000, "x" * 1000), "MB of text"),
        ("unpacked size", "xlsx", workbook(1500, "x" * 100_000), "unpacks to more"),
    ]:
        spent = seconds(http, f"a.{kind}", content, refusal)
        figures[f"refusing too much {what}, times the usual {kind}"] = spent / usual_seconds[kind]
    return figures


def measure(binary: Path, folder: Path) -> dict[str, float]:
    with started(binary) as (http, model):
        return yields(http, model, folder) | costs(http)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--only", choices=["yields", "costs"], required=True)
    args = parser.parse_args()
    with started(args.binary.resolve()) as (client, node):
        print(yields(client, node, args.folder) if args.only == "yields" else costs(client))
