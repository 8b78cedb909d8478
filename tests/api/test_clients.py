"""The examples of docs/guides/clients.md, run as they stand."""

import re
import shutil
import subprocess
import sys

import pytest
from harness import KEY, ROOT, node, skip_or_fail
from scripted import vote

EXAMPLES = re.findall(
    r"```(sh|python)\n(.*?)```", (ROOT / "docs/guides/clients.md").read_text(), re.S
)


@pytest.mark.parametrize(("language", "code"), EXAMPLES, ids=range(len(EXAMPLES)))
@pytest.mark.slow
def test_an_example_gets_its_answer(ghost, model, language, code):
    if language == "sh" and not shutil.which("curl"):
        skip_or_fail("there is no curl")
    model.script = vote("Paris")
    code = code.replace("http://127.0.0.1:8000", ghost.serve(node(model)).url)
    program = ["bash", "-e"] if language == "sh" else [sys.executable]
    env = ghost.env | {"GHOST_API_KEY": KEY, "no_proxy": "127.0.0.1"}
    done = subprocess.run([*program, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "Paris" in done.stdout, done.stdout + done.stderr
    assert '"error":{' not in done.stdout
