"""Replays recorded exchanges with model providers through the server, and lists what goes wrong.

FOLDER holds `chat`, `responses`, `anthropic` and `gemini.jsonl.gz`, each line
`{"source", "file", "n", "provider", "request", "status", "headers", "body"}`. Lines of one `file`
are one conversation, in the order of `n`. The exchanges that we use are the test recordings of
github.com/pydantic/pydantic-ai, github.com/0xPlaygrounds/rig and github.com/vercel/ai.
"""

import argparse
import json
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from traffic_node import Node, Result, post, serving_nodes
from traffic_reading import APIS, Json, Reading, Recording, events, load, party, read, read_chat
from traffic_requests import ROUTES, needs_state, was_accepted, with_small_files
from traffic_turns import last_turn, missing_fields
from upstream import Server

CHECKS = ["replies", "errors", "turns", "requests"]
OPENING = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go on."}]


@dataclass
class Outcome:
    figure: str
    recording: Recording
    fault: str | None


def chat(server: Server, node: Node, tools: set[str], stream: bool, *more: Json) -> Result:
    functions = [{"name": name, "parameters": {"type": "object"}} for name in sorted(tools)]
    request = {
        "model": "ghost",
        "messages": [*OPENING, *more],
        "tools": [{"type": "function", "function": function} for function in functions],
        "stream": stream,
        "stream_options": {"include_usage": True},
        "ghost": {"node": node.name, "tools": [], "memory": False},
        # Recordings share their masked call ids, so each needs a user of its own.
        "user": node.name,
    }
    return post(server, ROUTES["chat"], request)


def error_in(result: Result) -> Json | None:
    return next((event["error"] for event in events(result.body) if event.get("error")), None)


def parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}") or {}
    except ValueError:
        return arguments


def reply_fault(result: Result, wanted: Reading) -> str | None:
    if error := error_in(result):
        return f"{result.status} {error['message']}"

    def compared(reading: Reading) -> Json:
        calls = [(name, parsed(arguments)) for name, arguments in reading.calls]
        said = {"text": reading.text.strip(), "refusal": reading.refusal, "calls": calls}
        return said | {"usage": wanted.usage and reading.usage}

    ours, theirs = compared(read_chat(events(result.body))), compared(wanted)
    wrong = [name for name in ours if ours[name] != theirs[name]]
    faults = [f"{name} {ours[name]!r:.150}, not {theirs[name]!r:.150}" for name in wrong]
    return "; ".join(faults) or None


def blamed(result: Result, node: Node) -> str:
    """Tells whom the server blamed, from the client's error and from the node's requests."""
    error = error_in(result)
    if node.requests.count(node.requests[0]) > 1 or result.status == 429:
        return "temporary"
    if not error:
        return "feature" if len(node.requests) > 1 else "nobody"
    if error["code"] == "context_length_exceeded":
        return "overflow"
    return "client" if error["code"] == "invalid_request" else "node"


def error_fault(server: Server, node: Node, recording: Recording) -> str | None:
    result = chat(server, node, {"lookup"} if recording.request.get("tools") else set(), False)
    if not node.requests:
        return f"the node was not called: {result.body:.200}"
    wanted, found = party(recording), blamed(result, node)
    # A shorter prompt or a lower limit is another form of the call too.
    if found == wanted or (wanted, found) in [("feature", "node"), ("overflow", "feature")]:
        return None
    return f"blamed {found}, not {wanted}: {recording.status} {recording.body[-200:]!r}"


def turn_fault(server: Server, node: Node, reply: Recording, following: Recording) -> str | None:
    tools = {name for name, _ in read(reply).calls}
    first = chat(server, node, tools, False)
    if error := error_in(first):
        return f"{first.status} {error['message']}"
    # The client sends back only what OpenAI's chat format has.
    message = json.loads(first.body)["choices"][0]["message"]
    calls = [{k: c[k] for k in ("id", "type", "function")} for c in message.get("tool_calls", [])]
    turn = {"role": "assistant", "content": message["content"], "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "42"} for call in calls]
    if error := error_in(chat(server, node, tools, False, turn, *results)):
        return str(error["message"])
    missing = missing_fields(reply, following, node.requests[-1])
    return f"lacks {', '.join(missing)}" if missing else None


def ordinary_fault(server: Server, node: Node, recording: Recording) -> str | None:
    wanted = read(recording)
    tools = {name for name, _ in wanted.calls}
    return reply_fault(chat(server, node, tools, recording.is_stream), wanted)


def request_fault(server: Server, node: Node, recording: Recording, model: str) -> str | None:
    request = with_small_files(recording.request) | {"model": model}
    if model == "ghost":
        request["ghost"] = {"node": node.name}
    result = post(server, ROUTES[recording.api], request)
    # The mock's reply fits no schema, so a run that was accepted may still fail.
    if result.status == 200 or (result.started_run and result.status in (422, 502)):
        return None
    return f"{result.status} {result.body:.250}"


def replay(binary: Path, folder: Path, api: str, checks: list[str]) -> list[Outcome]:
    recordings = load(folder, api)
    by_place = {(each.source, each.file, each.n): each for each in recordings}
    willing = Node("willing", "chat")
    nodes = [willing, Node("eyes", "chat", pool="vision")]
    trials: list[tuple[str, Recording, partial[str | None]]] = []

    def add(figure: str, recording: Recording, check: Any, /, **more: Recording) -> None:
        nodes.append(Node(f"n{len(nodes)}", api, recording))
        trials.append((figure, recording, partial(check, node=nodes[-1], **more)))

    for each in recordings:
        reading, following = read(each), by_place.get((each.source, each.file, each.n + 1))
        if "replies" in checks and reading.is_ordinary:
            add("replies read rightly", each, ordinary_fault, recording=each)
        if "errors" in checks and reading.is_error:
            add("errors blamed rightly", each, error_fault, recording=each)
        if "turns" in checks and reading.is_ordinary and reading.calls and following:
            if following.status == 200 and answers(following, reading):
                add("tool turns sent back whole", each, turn_fault, reply=each, following=following)
        if "requests" in checks and was_accepted(each) and not needs_state(each.request):
            for model, figure in [(willing.name, "a plain call"), ("ghost", "`ghost`")]:
                check = partial(request_fault, node=willing, recording=each, model=model)
                trials.append((f"requests accepted for {figure}", each, check))

    with serving_nodes(binary, nodes) as server, ThreadPoolExecutor(8) as threads:
        faults = list(threads.map(lambda trial: trial[2](server), trials))
    return [Outcome(f"{api}: {t[0]}", t[1], fault) for t, fault in zip(trials, faults, strict=True)]


def answers(following: Recording, reading: Reading) -> bool:
    """Whether a request continues from the calls of a reply."""
    turn = json.dumps(last_turn(following.api, following.request))
    return all(json.dumps(name) in turn for name, _ in reading.calls)


def measure(
    binary: Path, folder: Path, apis: list[str] = APIS, checks: list[str] = CHECKS
) -> dict[str, float]:
    """Returns each share in percent, and prints the failures on standard error."""
    passed = defaultdict(list)
    for api in apis:
        for outcome in replay(binary, folder, api, checks):
            passed[outcome.figure].append(outcome.fault is None)
            if outcome.fault:
                print(f"{outcome.figure}: {outcome.recording}: {outcome.fault}", file=sys.stderr)
    return {
        f"{figure}, % of {len(all_)}": 100 * sum(all_) / len(all_)
        for figure, all_ in sorted(passed.items())
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--api", nargs="+", choices=APIS, default=APIS)
    parser.add_argument("--check", nargs="+", choices=CHECKS, default=CHECKS)
    args = parser.parse_args()
    for name, share in measure(args.binary.resolve(), args.folder, args.api, args.check).items():
        print(f"{name}: {share:.1f}")
