"""Reads recorded replies of the four model APIs, with no code in common with the server."""

import gzip
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]
APIS = ["chat", "responses", "anthropic", "gemini"]


@dataclass
class Recording:
    api: str
    source: str
    file: str
    n: int
    provider: str
    request: Json
    status: int
    headers: dict[str, str]
    body: str

    def __str__(self) -> str:
        return f"{self.api} {self.provider} {self.file}#{self.n}"

    @property
    def is_stream(self) -> bool:
        return not self.body.lstrip().startswith(("{", "["))


@dataclass
class Reading:
    text: str = ""
    refusal: str = ""
    calls: list[list[str]] = field(default_factory=list)  # Each is a name and its arguments.
    usage: dict[str, int] | None = None
    is_cut: bool = False
    is_error: bool = False

    @property
    def is_ordinary(self) -> bool:
        """Whether the reply says something, and was not cut off in a call."""
        says = bool(self.text.strip() or self.refusal or self.calls)
        return says and not self.is_error and not (self.is_cut and self.calls)


def load(folder: Path, api: str) -> list[Recording]:
    with gzip.open(folder / f"{api}.jsonl.gz") as lines:
        return [Recording(api, **json.loads(line)) for line in lines]


def events(body: str) -> list[Json]:
    """Returns the events of a stream, or a whole body as one event."""
    try:
        whole = json.loads(body)
    except ValueError:
        data = [line[5:].strip() for line in body.split("\n") if line.startswith("data:")]
        return [json.loads(each) for each in data if each.startswith("{")]
    return whole if isinstance(whole, list) else [whole]


def counts(prompt: int, completion: int, cached: int | None, reasoning: int | None) -> Json:
    usage = {"prompt": prompt, "completion": completion, "cached": cached, "reasoning": reasoning}
    return {name: count or 0 for name, count in usage.items()}


def openai_usage(usage: Json, prompt_name: str, completion_name: str) -> Json:
    prompt, completion = usage.get(prompt_name) or 0, usage.get(completion_name) or 0
    details = usage | (usage.get(f"{prompt_name}_details") or {})
    details |= usage.get(f"{completion_name}_details") or {}
    names = "cached_tokens prompt_cache_hit_tokens num_cached_tokens cache_read_input_tokens"
    cached = max(details.get(name) or 0 for name in names.split())
    reasoning = details.get("reasoning_tokens") or 0
    # xAI bills reasoning, but leaves it out of the completion's count.
    if usage.get("total_tokens") == prompt + completion + reasoning:
        completion += reasoning
    return counts(prompt, completion, cached, reasoning)


def read_chat(stream: list[Json]) -> Reading:
    reading = Reading()
    calls: dict[int, list[str]] = {}
    for event in stream:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            reading.usage = openai_usage(usage, "prompt_tokens", "completion_tokens")
        for choice in event.get("choices") or []:
            if choice.get("index"):
                continue
            said = choice.get("delta") or choice.get("message") or {}
            content = said.get("content") or ""
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if part["type"] == "text")
            reading.text += content
            reading.refusal += said.get("refusal") or ""
            reading.is_cut |= choice.get("finish_reason") == "length"
            reading.is_error |= choice.get("finish_reason") == "error"
            for call in said.get("tool_calls") or []:
                index = call.get("index", len(calls)) if "delta" in choice else len(calls)
                whole, function = calls.setdefault(index, ["", ""]), call.get("function") or {}
                whole[0] = whole[0] or function.get("name") or ""
                whole[1] += function.get("arguments") or ""
    reading.calls = list(calls.values())
    return reading


def read_responses(stream: list[Json]) -> Reading:
    response = stream[-1].get("response", stream[-1])
    done = [event["item"] for event in stream if event.get("type") == "response.output_item.done"]
    reading = Reading(is_cut=response.get("status") == "incomplete")
    reading.is_error = response.get("status") == "failed"
    for item in response.get("output") or done:
        if item["type"] == "function_call":
            reading.calls.append([item["name"], item["arguments"]])
        for part in item["content"] if item["type"] == "message" else []:
            reading.text += part.get("text", "")
            reading.refusal += part.get("refusal", "")
    if usage := response.get("usage"):
        reading.usage = openai_usage(usage, "input_tokens", "output_tokens")
    return reading


def read_anthropic(stream: list[Json]) -> Reading:
    message = stream[0].get("message", stream[0])
    blocks, usage = dict(enumerate(message.get("content") or [])), dict(message.get("usage") or {})
    reading = Reading(is_cut=message.get("stop_reason") == "max_tokens")
    for event in stream[1:]:
        delta = event.get("delta") or {}
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for name in ("text", "partial_json"):
                block[name] = block.get(name, "") + delta.get(name, "")
        elif event["type"] == "message_delta":
            usage |= {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
            reading.is_cut = delta.get("stop_reason") == "max_tokens"
    for block in blocks.values():
        if block["type"] == "text":
            reading.text += block["text"]
        elif block["type"] == "tool_use":
            arguments = block.get("partial_json") or json.dumps(block["input"])
            reading.calls.append([block["name"], arguments])
    if usage:
        cached = usage.get("cache_read_input_tokens") or 0
        prompt = usage["input_tokens"] + cached + (usage.get("cache_creation_input_tokens") or 0)
        thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
        reading.usage = counts(prompt, usage["output_tokens"], cached, thinking)
    return reading


def read_gemini(stream: list[Json]) -> Reading:
    reading = Reading()
    for event in stream:
        for candidate in (event.get("candidates") or [])[:1]:
            reason = candidate.get("finishReason", "")
            reading.is_cut |= reason == "MAX_TOKENS"
            for part in (candidate.get("content") or {}).get("parts") or []:
                reading.text += "" if part.get("thought") else part.get("text", "")
                if call := part.get("functionCall"):
                    reading.calls.append([call["name"], json.dumps(call.get("args") or {})])
            # Gemini may give such a reason beside a whole call, which its clients then run.
            reading.is_error |= reason.endswith("_CALL") and not reading.calls
        usage = event.get("usageMetadata") or {}
        if "promptTokenCount" in usage:
            thoughts = usage.get("thoughtsTokenCount", 0)
            reading.usage = counts(
                usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0),
                usage.get("candidatesTokenCount", 0) + thoughts,
                usage.get("cachedContentTokenCount"),
                thoughts,
            )
    return reading


READERS: dict[str, Callable[[list[Json]], Reading]] = {
    "chat": read_chat,
    "responses": read_responses,
    "anthropic": read_anthropic,
    "gemini": read_gemini,
}


def read(recording: Recording) -> Reading:
    stream = events(recording.body) if recording.status == 200 else []
    if not stream or any(event.get("error") or event.get("type") == "error" for event in stream):
        return Reading(is_error=True)
    reading = READERS[recording.api](stream)
    reading.text = re.sub(r"(?s)^\s*<think>.*?(</think>|$)", "", reading.text)
    return reading


# Whose fault an error is, where its status does not tell. These rules are model-labelled. A
# `feature` is one that the node lacks, so the call may also be sent again in another form.
PARTY_BY_WORDS = {
    "overflow": r"context.(size|length|window)|prompt is too long|input token count",
    "temporary": r"tool_use_failed|_FUNCTION_CALL|UNEXPECTED_TOOL_CALL|overloaded",
    "feature": r"--jinja|does not support '(system|developer)'|support tool use",
    "node": r"model_not_found|invalid.model|valid model|API_KEY_INVALID|credit balance"
    r"|insufficient_quota",
    "client": r"flagged|previous_response_not_found",
}


def party(recording: Recording) -> str:
    for name, words in PARTY_BY_WORDS.items():
        if re.search(words, recording.body[-2000:], re.IGNORECASE):
            return name
    if recording.status in (400, 413, 422):
        return "client"
    return "node" if recording.status in (401, 402, 403, 404) else "temporary"
