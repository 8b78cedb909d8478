"""Runs an owner's tool in the sandbox. The server adds a last line: `call(…)` or `test(…)`."""

import json
import linecache
import os
import sys

# The line that lists a test's calls must fit in the end of the output, which is never cut.
MAX_CALL_LIST_BYTES = 12_000


def unhex(digits):
    return bytes.fromhex(digits).decode()


def execute(name, source, **given):
    # Caching the source lets a traceback quote its lines.
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec"), {"__name__": "__main__", **given})


def call(code, arguments):
    execute("script", code, ARGS=json.loads(arguments))


def test(code, source):
    # Each `run` starts this program again, with the call's arguments on the command line.
    if len(sys.argv) > 1:
        return call(code, sys.argv.pop())

    import subprocess
    import tempfile

    calls = []

    def run(given=(), /, **named):
        arguments = dict(given, **named)
        command = [sys.executable, __file__, json.dumps(arguments)]
        ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = ran.stdout.decode(errors="replace")
        if ran.returncode:
            raise RuntimeError(f"the script ended with exit code {ran.returncode}:\n{output}")
        if len(json.dumps([*calls, arguments])) <= MAX_CALL_LIST_BYTES:
            calls.append(arguments)
        return output

    # The test runs outside the workspace, so that its files never reach the server's disk.
    os.chdir(tempfile.mkdtemp())
    try:
        execute("test", source, run=run)
    finally:
        print(f"\n#calls {json.dumps(calls)}", file=sys.__stdout__, flush=True)
