"""Wraps Python so that it loads the guard even with an option that would skip it, such as `-I`.

The launcher adds the first line, and a last line that calls `start`.
"""

import getopt
import os
import sys

BOOT = """\
import sys
folder, event, target, first_path = sys.argv[1:5]
del sys.argv[:5]
if not sys.flags.isolated: sys.path[0] = first_path
sys.path.append(folder); import _check_guard; sys.path.pop()
sys.audit(event, *[target][: event != "cpython.run_stdin"])
sys.exit(f"cannot open {target}")
"""


def start(python: str, folder: str) -> None:
    arguments, flags, is_understood = sys.argv[1:], [], True
    # Python reads no options after the one that names the program.
    ends = (at for at, word in enumerate(arguments) if word[:1] == "-" and word[-1] in "cm")
    end = next(ends, len(arguments)) + 2
    try:
        options, rest = getopt.getopt(arguments[:end], "bBdEIOPqsSuvW:X:c:m:")
    except getopt.GetoptError:
        options, rest, is_understood = [], [], False
    rest += arguments[end:]
    if rest and rest[0] != "-":
        program = ["run_file", rest[0], os.path.dirname(os.path.abspath(rest[0])), *rest]
    else:
        program = ["run_stdin", "", "", *(rest or [""])]
    for option, value in options:
        if option in ("-c", "-m"):
            program = ["run_command" if option == "-c" else "run_module", value, "", option, *rest]
        else:
            flags.append(option + value)
    if {"-E", "-I", "-S"}.intersection(flags) or (is_understood and "PYTHONPATH" not in os.environ):
        arguments = [*flags, "-c", BOOT, folder, f"cpython.{program[0]}", *program[1:]]
    os.execv(python, [python, *arguments])
