"""What every client is asked, and how its answers are checked."""

import os

MODEL, URL, KEY = (os.environ[name] for name in ("MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"))
QUESTION = "What is the capital of France?"
WEATHER = "What is the weather in Paris?"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


def user(text):
    return [{"role": "user", "content": text}]


def get_weather(city: str) -> str:
    """Returns the weather in a city."""
    return f"sunny in {city}"


def expect(what, text, wanted="Paris"):
    assert wanted in text and "Final answer" not in text, f"{what}: {text!r}"
    print(what)


def expect_weather(what, text):
    """The model knows the weather only if the tool's result has reached it."""
    expect(what, text, "sunny in Paris")
