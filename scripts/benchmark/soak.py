"""Measures whether resident memory stays flat under a long load."""

import statistics
import time
from pathlib import Path

from load import chat_body, drive, rss_mb
from overhead import BY_KEYWORDS, VOTE
from server import NO_SANDBOX, ghostswarm
from upstream import CHAT_PATH, mock_model

CHATS, VOTES = 200, 5


def measure(binary: Path, minutes: float) -> dict[str, float]:
    """Each second has a burst of chats, all from new users, and of votes."""
    resident = []
    with mock_model() as model, ghostswarm(binary, model, NO_SANDBOX + BY_KEYWORDS) as server:
        end = time.monotonic() + 60 * minutes
        while (now := time.monotonic()) < end:
            drive(server.url + CHAT_PATH, chat_body, CHATS, 16)
            drive(server.url + "/api/swarm/jobs", VOTE, VOTES, 2)
            resident.append(rss_mb(server.pid) * 2**20 / 1e6)
            time.sleep(max(0, now + 1 - time.monotonic()))
    size = len(resident) // 4
    quarters = [statistics.median(resident[at * size :][:size]) for at in range(4)]
    return {
        "soak: requests": len(resident) * (CHATS + VOTES),
        **{f"soak: resident MB in quarter {at}": each for at, each in enumerate(quarters, 1)},
        "soak: the last quarter over the second": quarters[3] / quarters[1],
    }
