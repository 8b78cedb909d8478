"""Fixtures for a server that is connected to the fake Slack server."""

import pytest
from fake_slack import APP_TOKEN, BOT_TOKEN, Slack
from harness import as_key, key, node, results, table, until
from scripted import (
    calling,
    say,
)

ANN, BOB, EVE = "UANN", "UBOB", "UEVE"
TEAM = as_key("team")
THINKING = "_Thinking…_"


@pytest.fixture
def slack():
    slack = Slack()
    yield slack
    slack.close()


def config(slack, model, *tables, limits=None, **fields):
    usual = {"bot_token": BOT_TOKEN, "app_token": APP_TOKEN, "api_url": f"{slack.url}/api"}
    usual |= {"spend_as": "team", "users": [ANN, BOB], "channels": ["COPS", "CAWAY"]}
    return node(model), key("team", **limits or {}), table("[slack]", **usual | fields), *tables


@pytest.fixture
def serve(ghost, slack, model):
    def serve(*tables, **fields):
        ghost.serve(*config(slack, model, *tables, **fields))
        until(lambda: state(ghost)["connected"])

    return serve


@pytest.fixture
def wait_for_replies(ghost, slack):
    """A function that waits until all messages are answered, and returns a thread's replies."""

    def wait_for_replies(message=None):
        until(lambda: not slack.unacked and not state(ghost)["unanswered"])
        return message and slack.replies(message)

    return wait_for_replies


def state(ghost):
    return ghost.status()["slack"]


def said(call):
    return [message["content"] for message in call["messages"] if message["role"] != "system"]


def then_report(*calls):
    """Returns a script that makes these tool calls, and then replies with their results."""

    def script(body):
        is_back = body["messages"][-1]["role"] == "tool"
        return say(" ".join(results(body))) if is_back else calling(*calls)

    return script
