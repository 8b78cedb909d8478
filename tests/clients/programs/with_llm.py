import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

from task import KEY, MODEL, QUESTION, URL, WEATHER, expect, expect_weather, get_weather


def llm(*arguments):
    command = [sys.executable, "-m", "llm", "--model", MODEL, "--key", KEY, *arguments]
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)


model = {"model_id": MODEL, "model_name": MODEL, "api_base": URL, "api_key_name": "ghostswarm"}
model |= {"supports_tools": True, "supports_schema": True}
os.environ["LLM_USER_PATH"] = os.getcwd()
Path("extra-openai-models.yaml").write_text(json.dumps([model]))

expect("text", llm("--no-stream", QUESTION))
expect("stream", llm(QUESTION))
expect("structured", json.loads(llm("--schema", "city str", QUESTION))["city"])
expect_weather("tools", llm("--functions", inspect.getsource(get_weather), WEATHER))
