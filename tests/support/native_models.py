"""Scripted servers of Anthropic's and Gemini's own APIs."""

import json

from scripted import Handler, Model, Response, event, plain


class AnyRouteHandler(Handler):
    def do_POST(self):
        model = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with model.lock:
            model.calls.append(body)
            model.heads.append((self.path, self.headers))
        self.send(model.script(body) if callable(model.script) else model.script)


class NativeModel(Model):
    """Also records each call's path and headers. Its `url` is the server alone."""

    def __init__(self, script, pages):
        super().__init__(script)
        self.RequestHandlerClass, self.heads = AnyRouteHandler, []
        self.url, self.pages = self.url.removesuffix("/v1"), pages

    def __exit__(self, *_):
        self.close()


def claude_server():
    listed = {"id": "claude-new", "max_input_tokens": 200_000, "max_tokens": 20_000}
    return NativeModel(claude_says(text("Hi")), {"/v1/models": plain({"data": [listed]})})


def text(words):
    return {"type": "text", "text": words}


def tool_use(name, **arguments):
    return {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": arguments}


def claude_says(*blocks, **stop):
    """Streams the blocks, with each of their texts in two pieces."""
    usage = {"input_tokens": 7, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        texts = {name: block[name] for name in ("text", "thinking", "signature") if name in block}
        opening = block | dict.fromkeys(texts, "")
        if "input" in block:
            opening["input"], texts = {}, {"partial_json": json.dumps(block["input"])}
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        for name, whole in texts.items():
            kind = "input_json_delta" if name == "partial_json" else f"{name}_delta"
            for piece in (whole[:2], whole[2:]):
                delta = {"type": kind, name: piece}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    reason = "tool_use" if any("input" in block for block in blocks) else "end_turn"
    delta = {"stop_reason": reason} | stop
    events.append({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 30}})
    return Response([*map(event, events), event({"type": "message_stop"})])


def claude_refuses(message):
    error = {"type": "invalid_request_error", "message": message}
    return plain({"type": "error", "error": error}, 400)


def gemini_server():
    listed = {"name": "models/gemini-3-pro", "inputTokenLimit": 900_000, "outputTokenLimit": 9_000}
    pages = {"/v1beta/models": plain({"models": [listed]})}
    return NativeModel(gemini_says({"text": "Hi"}), pages)


def gemini_says(*parts, finish="STOP"):
    """Streams each part as an event of its own."""
    usage = {"promptTokenCount": 50, "cachedContentTokenCount": 40}
    usage |= {"candidatesTokenCount": 5, "thoughtsTokenCount": 10}
    events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    events.append({"candidates": [{"finishReason": finish}], "usageMetadata": usage})
    return Response(list(map(event, events)))
