"""Scripts and requests for the tests of goals, projects and schedules."""

import re

from harness import IMAGE, table
from scripted import calling, say

CONFIRMED = say("It holds.\nVerdict: confirmed")


def sandbox():
    return table("[sandbox]", image=IMAGE, warm=1)


def complete(result="Done.", **fields):
    return calling(("complete", {"result": result} | fields))


def write(path, content="x"):
    return ("write_file", {"path": path, "content": content})


def is_verifier(call):
    return call["messages"][0]["content"].startswith("Check the <answer>")


def verified(script, verdict=CONFIRMED):
    """Returns a script that answers the agent with `script` and the verifier with `verdict`."""

    def both(call):
        chosen = verdict if is_verifier(call) else script
        return chosen(call) if callable(chosen) else chosen

    return both


def opening(call):
    """Returns the first user message of a model call."""
    return next(message["content"] for message in call["messages"] if message["role"] == "user")


def goal_of(call):
    return re.match("Goal: (.*)", opening(call))[1]


def last(call):
    """Returns the content of the last message of a model call."""
    return call["messages"][-1]["content"]


def steps(model):
    """Returns the agent's model calls, without the verifier's."""
    return [call for call in model.calls if not is_verifier(call)]


def created(ghost, path, headers=None, **fields):
    """Posts a request that must create something, and returns the response's JSON."""
    response = ghost.http.post(path, json=fields, headers=headers)
    assert response.status_code in (201, 202), response.text
    return response.json()


def run_goal(ghost, goal="Do it", **fields):
    return ghost.post("/api/goals", goals=[goal], wait=True, **fields)
