"""Compares what we send back after a tool call with what the recorded client sent back."""

import re
from collections.abc import Iterator
from typing import Any

from traffic_reading import Json, Recording

# Clients add these fields themselves, and every provider accepts a request without them.
CLIENTS_OWN = {"index", "prefix", "status", "cacheControl", "annotations", "logprobs", "caller"}
ARGUMENTS = {"args", "input", "arguments"}
SIGNATURES = {"signature", "thoughtSignature", "encryptedContent", "data"}
# The server never offers a provider's own tools, so it has no such blocks to send back.
HOSTED = re.compile(r"server_tool_use|mcp_|_tool_result|(search|interpreter|generation)_(call|out)")
GEMINI_HOSTED = {"executableCode", "codeExecutionResult", "toolCall", "toolResponse"}
# The recordings cut a request's strings at 4,000 characters.
COMPARED = 3900


def last_turn(api: str, request: Json) -> list[Json]:
    """Returns the items or blocks of the model's last turn, if that turn calls a tool."""
    if api == "responses":
        items = request.get("input")
        turn: list[Json] = []
        for item in reversed(items if isinstance(items, list) else []):
            if item.get("role") == "assistant" or item.get("type") in (
                "reasoning",
                "function_call",
            ):
                turn.append(item | {"type": item.get("type", "message")})
            elif turn and not HOSTED.search(item.get("type", "")):
                break
        return turn if any(item["type"] == "function_call" for item in turn) else []
    messages = request.get("contents" if api == "gemini" else "messages") or []
    last: Json = next(
        (m for m in reversed(messages) if m.get("role") in ("assistant", "model")), {}
    )
    if api == "chat":
        return [last] if last.get("tool_calls") else []
    blocks = last.get("parts") or last.get("content")
    blocks = blocks if isinstance(blocks, list) else []
    is_call = [b.get("type") == "tool_use" or "functionCall" in map(camel, b) for b in blocks]
    return blocks if any(is_call) else []


def camel(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for each in value:
            yield from leaves(each, path)
    elif isinstance(value, dict):
        for name, each in value.items():
            if camel(name) not in CLIENTS_OWN | ARGUMENTS | GEMINI_HOSTED:
                yield from leaves(each, f"{path}.{camel(name)}")
    elif value and str(value).strip():
        yield path, value


def fields(turn: list[Json], reply: Recording) -> set[str]:
    """Returns the paths of a turn's fields. Ids and signatures must also have the same values."""
    found = set()
    for block in turn:
        if HOSTED.search(block.get("type", "")) or GEMINI_HOSTED & block.keys():
            continue
        # Some clients put an empty message before the calls.
        if block.get("type") == "message" and not block.get("content"):
            continue
        for path, value in leaves(block, block.get("type", "")):
            name = path.rsplit(".", 1)[-1]
            if name in SIGNATURES:
                # Google's SDK writes base64 in its URL-safe alphabet.
                found.add(f"{path}={value.replace('-', '+').replace('_', '/')[:COMPARED]}")
            elif name in ("id", "callId"):
                # An id that the reply lacks is one that the client made up.
                found |= {f"{path}={value}"} if value in reply.body else set()
            elif name != "type":
                # A message's text may be a string or a list of parts.
                found.add(path.replace(".content.text", ".content"))
    return found


def missing_fields(reply: Recording, following: Recording, ours: Json) -> list[str]:
    theirs = fields(last_turn(reply.api, following.request), reply)
    return sorted(path[:60] for path in theirs - fields(last_turn(reply.api, ours), reply))
