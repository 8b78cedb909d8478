"""Measures how a chat turn's cost grows with stored runs and with the length of its history."""

from functools import partial
from pathlib import Path
from typing import Any

from load import chat_body, checked_cost, drive
from overhead import CONNECTIONS
from server import NO_MEMORY, NO_SANDBOX, ghostswarm
from upstream import CHAT_PATH, mock_model

HISTORIES = 101, 1001
SENTENCE = "Message {} is about the order that came late, and what the shop has offered for it."


def _with_history(messages: int) -> dict[str, Any]:
    """Returns a chat from a new user, so that none of its history is stored yet."""
    roles = "user", "assistant"
    history = [{"role": roles[at % 2], "content": SENTENCE.format(at)} for at in range(messages)]
    return chat_body() | {"messages": history}


def measure(binary: Path, stored: int, rounds: int, seconds: float) -> list[dict[str, float]]:
    new_server = partial(ghostswarm, binary, config=NO_SANDBOX + NO_MEMORY)
    with mock_model() as model, new_server(model) as full:
        drive(full.url + CHAT_PATH, chat_body, stored, CONNECTIONS, seconds=86_400)

        def one_round() -> dict[str, float]:
            phase = partial(checked_cost, model, seconds)
            many = phase(full, CHAT_PATH, chat_body, CONNECTIONS, 1).cpu_ms
            with new_server(model) as server:
                few = phase(server, CHAT_PATH, chat_body, CONNECTIONS, 1).cpu_ms
                short, long = (
                    phase(server, CHAT_PATH, partial(_with_history, size), 4, 1).cpu_ms / size
                    for size in HISTORIES
                )
            return {
                f"chat turn with {stored:,} runs stored, over a new server's": many / few,
                f"message in a history of {HISTORIES[0]:,}, CPU-µs": 1000 * short,
                f"the same in one of {HISTORIES[1]:,}, times that": long / short,
            }

        return [one_round() for _ in range(rounds)]
