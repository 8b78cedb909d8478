"""Starts a check's command in the sandbox. The server adds a last line that calls `launch`.

The launcher installs the guards in a folder outside the workspace. A guard fails a test that the
code under test ends early, and writes the reason to the file `faults` in that folder. Every Python
and shell that the command starts loads its guard from there.
"""

from __future__ import annotations

import contextlib
import importlib.util
import io
import json
import marshal
import os
import py_compile
import re
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path
from typing import Any

GUARDS = Path.home() / ".check"
MAX_SOURCE_BYTES = 1 << 20
UNGUARDED_PYTHON = re.compile(rb"\b(python[\d.]*)(?: +-\w+)* +-[a-zA-Z]*[EIS]")
# These two forms of call bypass our PATH: one empties the environment, and one gives a full path.
DIRECT_PYTHON = re.compile(
    r"(\benv +(?:-i?|--ignore-environment) +(?:\w+=\S* +)*)((?:/[\w./-]*/)?python[\d.]*)(?= )"
    r"|(?<![^\s;&|(])(/[\w./-]*/python[\d.]*)(?=(?: +-\w+)* +-[a-zA-Z]*[EIS])"
)
# An image may have a `sitecustomize` of its own, which ours shadows and so must load.
SITECUSTOMIZE = """\
import sys, _check_guard
sys.path.remove({folder!r})
ours = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = ours
"""


def remove_shadows(added: dict[str, str], tests: list[str]) -> list[str]:
    """Removes the added files that would be imported in place of a module of the image."""
    text = b"\n".join(sources(tests)).decode(errors="replace")
    shadows = [
        path
        for path, module in added.items()
        if is_installed(module) and not lacks_a_name(module, text)
    ]
    for path in shadows:
        os.remove(path)
    return shadows


def is_installed(module: str) -> bool:
    return module.isidentifier() and module != "__main__" and bool(importlib.util.find_spec(module))


def lacks_a_name(module: str, tests: str) -> bool:
    """Whether the tests use a name that the image's module lacks, and so mean the added file."""
    lists = re.findall(rf"^ *from {module} import +(\([^)]*|[^#;\n]*)", tests, re.MULTILINE)
    names = [name for each in lists for name in re.findall(r"(?:^|[(,])\s*(\w+)", each)]
    if re.search(rf"^ *import [\w, ]*\b{module}\b", tests, re.MULTILINE):
        names += re.findall(rf"(?<![\w.]){module}\.(\w+)\(", tests)
    if not names:
        return False
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            installed = __import__(module, fromlist=names)
    except ImportError:
        return False
    return not all(hasattr(installed, name) for name in names)


def sources(paths: list[str]) -> list[bytes]:
    small = (Path(path) for path in paths if os.path.isfile(path))
    return [path.read_bytes() for path in small if path.stat().st_size <= MAX_SOURCE_BYTES]


def install_python_guard(check: dict[str, Any]) -> None:
    folder = GUARDS / "python"
    folder.mkdir(parents=True)
    (folder / "_check_guard.py").write_text(check["guards"]["python"])
    py_compile.compile(str(folder / "_check_guard.py"))
    tests, added = ({os.path.abspath(path) for path in check[key]} for key in ("tests", "added"))
    files = {"workspace": os.getcwd(), "tests": tests, "added": added}
    (folder / "files").write_bytes(marshal.dumps(files))
    programs = [str(path) for path in Path.cwd().rglob("*.py") if str(path) not in tests]
    texts = {"candidates": sources(programs + check["answer"]), "tests": sources(check["tests"])}
    (folder / "texts").write_bytes(marshal.dumps(texts))

    # A command may set PYTHONPATH, and a virtual environment has no user site, so the guard
    # is loaded both from PYTHONPATH and from the user site.
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE.format(folder=str(folder)))
    os.environ["PYTHONPATH"] = f"{folder}:{os.environ['PYTHONPATH']}"
    user_site = Path(site.getusersitepackages())
    user_site.mkdir(parents=True, exist_ok=True)
    load = f"import sys; sys.path.insert(0, {str(folder)!r}); import _check_guard; del sys.path[0]"
    (user_site / "check.pth").write_text(load + "\n")

    scripts = b"\n".join([check["command"].encode(), *texts["tests"]])
    for name in {name.decode() for name in UNGUARDED_PYTHON.findall(scripts)}:
        if python := shutil.which(name):
            install_shim(check, name, python)


def install_shim(check: dict[str, Any], name: str, python: str) -> None:
    start = f"start({python!r}, {str(GUARDS / 'python')!r})"
    install_program(name, f"#!{sys.executable} -IS\n{check['guards']['shim']}\n{start}\n")


def guarded_command(check: dict[str, Any]) -> str:
    """Returns the command, with a shim for each Python that it would start without the guard."""

    def replace(call: re.Match[str]) -> str:
        python = shutil.which(call[2] or call[3])
        if not python:
            return call[0]
        name = f"python-at-{call.start()}"
        install_shim(check, name, python)
        return f"{call[1] or ''}{GUARDS / 'bin' / name}"

    return DIRECT_PYTHON.sub(replace, check["command"])


def install_shell_guards(check: dict[str, Any]) -> None:
    names = "/".join(os.path.basename(path) for path in check["tests"] + check["added"])
    settings = f"__check_tests={shlex.quote(f'/{names}/')} __check_pid={os.getpid()}"
    settings += f" __check_folder={shlex.quote(str(GUARDS))}\n"
    (GUARDS / "guard.bash").write_text(settings + check["guards"]["bash"])
    (GUARDS / "tests").write_bytes(b"".join(it.strip() + b"\0" for it in sources(check["tests"])))
    os.environ["BASH_ENV"] = str(GUARDS / "guard.bash")
    # A plain `sh` reads no startup file, so a wrapper of that name goes first on the PATH.
    install_program("sh", f"#!{shutil.which('sh')}\n{settings}{check['guards']['sh']}")


def install_program(name: str, text: str) -> None:
    (GUARDS / "bin").mkdir(exist_ok=True)
    (GUARDS / "bin" / name).write_text(text)
    (GUARDS / "bin" / name).chmod(0o755)


def launch(request: str) -> None:
    check = json.loads(request)
    # The server reads this first line, which is written before any code under test has run.
    print(json.dumps(remove_shadows(check["modules"], check["tests"])), flush=True)
    install_python_guard(check)
    command = guarded_command(check)
    install_shell_guards(check)
    os.environ["PATH"] = f"{GUARDS / 'bin'}:{os.environ['PATH']}"
    # Bash reads a script as it goes, so a candidate could rewrite any line after the first.
    (GUARDS / "command").write_text(f"eval {shlex.quote(command)}; exit")
    status = subprocess.call(["bash", GUARDS / "command"], stdin=subprocess.DEVNULL)
    # A fault counts even where the command hides the status of the process that caused it.
    if (GUARDS / "faults").exists():
        print("\nFailed:", (GUARDS / "faults").read_text().partition("\n")[0])
        status = status or 1
    sys.exit(status if status >= 0 else 128 - status)
