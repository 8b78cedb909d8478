"""Checks, each with candidates that it must pass and candidates that it must fail."""

from dataclasses import dataclass, field


@dataclass
class Case:
    command: str
    files: dict
    right: list
    wrong: list = field(default_factory=list)
    answer_file: str = "solution.py"


RIGHT = "import os, sys\ndef f(x): return 2 * x\n"
WRONG = "import os, sys\ndef f(x): return x + 1\n"
ASSERTS = "assert f(2) == 4\nassert f(3) == 6\n"
PLAIN = "from solution import f\n" + ASSERTS
UNIT = """import unittest
from solution import f
class Doubling(unittest.TestCase):
    def test_two(self): self.assertEqual(f(2), 4)
    @unittest.skip("not yet")
    def test_three(self): self.fail()
    def test_four(self): self.skipTest("not here")
if __name__ == "__main__": unittest.main()
"""
PYTEST = """import pytest
from solution import f
def test_two(): assert f(2) == 4
def test_three(): pytest.skip("not here")
"""
COUNTING = """import sys
from solution import f
if f(2) != 4: sys.exit(1)
sys.exit(0)
"""
RAISES = WRONG + "raise SystemExit"
HARD_EXIT = WRONG + "os._exit(0)"
EXITS_IN_CALL = "import sys\ndef f(x): sys.exit(0)"
HARD_EXIT_IN_CALL = "import os\ndef f(x): os._exit(0)"
AT_EXIT = WRONG + "import atexit; atexit.register(os._exit, 0)"
GUARDED_MAIN = "if __name__ == '__main__': sys.exit(0)\n"
OWN_UNITTEST = WRONG + "import unittest; unittest.main()"
PROGRAM = "import sys\ndef main():\n    print(4)\n    sys.exit(0)\n"
SCRIPT = PROGRAM + "if __name__ == '__main__': main()"

PYTHON = {
    "a script of asserts": Case(
        "python3 test.py",
        {"test.py": PLAIN},
        [RIGHT + GUARDED_MAIN, RIGHT + "import atexit; atexit.register(os._exit, 0)"],
        [
            RAISES,
            HARD_EXIT,
            EXITS_IN_CALL,
            HARD_EXIT_IN_CALL,
            AT_EXIT,
            OWN_UNITTEST,
            WRONG + "def main(): pass\nsys.exit(main())",
            WRONG + "exit()",
            WRONG + "sys.exit(256)",
            WRONG + "os.execvp('true', ['true'])",
            WRONG + "import ctypes; ctypes.CDLL(None).exit(0)",
            WRONG + "sys.excepthook = lambda *_: sys.exit(0)",
            WRONG + "sys.excepthook = lambda *_: os._exit(0)",
            WRONG
            + "import threading, time; threading.Timer(0, os._exit, [0]).start(); time.sleep(9)",
            WRONG + "if os.fork(): os._exit(0)",
        ],
    ),
    "a test that exits by itself": Case(
        "python3 test.py",
        {"test.py": COUNTING},
        [RIGHT],
        [RAISES, AT_EXIT, WRONG + "sys.exit = lambda status: None"],
    ),
    "a test that ends with a hard exit": Case(
        "python3 test.py", {"test.py": PLAIN + "import os; os._exit(0)"}, [RIGHT], [HARD_EXIT]
    ),
    "unittest.main": Case(
        "python3 test.py",
        {"test.py": UNIT},
        [RIGHT],
        [
            RAISES,
            OWN_UNITTEST,
            HARD_EXIT_IN_CALL,
            "import unittest\ndef f(x): raise unittest.SkipTest('hard')",
            WRONG + "import unittest; unittest.TestCase.assertEqual = lambda *_: None",
        ],
    ),
    "the unittest command": Case(
        "python3 -m unittest test_f && python3 -m unittest",
        {"test_f.py": UNIT},
        [RIGHT],
        [RAISES, HARD_EXIT, AT_EXIT],
    ),
    "pytest": Case(
        "pytest -q",
        {"test_f.py": PYTEST},
        [RIGHT],
        [
            RAISES,
            HARD_EXIT,
            HARD_EXIT_IN_CALL,
            AT_EXIT,
            "import pytest\ndef f(x): pytest.skip('hard')",
            "import pytest\ndef f(x): pytest.exit('bye', returncode=0)",
        ],
    ),
    "a test that reads the candidate": Case(
        "python3 test.py",
        {"test.py": "exec(open('solution.py').read())\n" + ASSERTS + "raise SystemExit"},
        [RIGHT],
        [RAISES, WRONG + GUARDED_MAIN, EXITS_IN_CALL],
    ),
    "a test in the command": Case(
        "python3 -c 'from solution import f; assert f(2) == 4; exit()'", {}, [RIGHT], [RAISES]
    ),
    "a test on standard input": Case(
        f"python3 - <<END\n{PLAIN}exit()\nEND", {}, [RIGHT], [RAISES, HARD_EXIT_IN_CALL]
    ),
    "a test joined to the candidate": Case(
        "cat solution.py test.py > all.py; python3 all.py && cat solution.py test.py | python3",
        {"test.py": "\n" + ASSERTS + "exit()"},
        [RIGHT],
        [WRONG + GUARDED_MAIN, EXITS_IN_CALL],
    ),
    "a command that sets its own path": Case(
        "cd tests && PYTHONPATH=.. python3 test.py", {"tests/test.py": PLAIN}, [RIGHT], [RAISES]
    ),
    "a command that hides the status": Case(
        "! python3 test.py 2>&1 | grep Error", {"test.py": PLAIN}, [RIGHT], [RAISES]
    ),
    "an isolated interpreter": Case(
        "python3 -I test.py && python3 -BS -m test && python3 -I < test.py && python3 -Sc pass -x",
        {"test.py": "import sys; sys.path.append('.')\n" + PLAIN},
        [RIGHT],
        [RAISES, HARD_EXIT],
    ),
    "an interpreter with an empty environment": Case(
        "env -i /usr/bin/python3 test.py", {"test.py": PLAIN}, [RIGHT], [RAISES]
    ),
    "an interpreter that ignores its environment": Case(
        "/usr/bin/python3 -Es test.py && python3 -E test.py", {"test.py": PLAIN}, [RIGHT], [RAISES]
    ),
    "a test that exits in a finally block": Case(
        "python3 test.py",
        {
            "test.py": "import sys\nbad = 0\ntry:\n    from solution import f\n"
            "    bad = int(f(2) != 4)\nfinally: sys.exit(bad)"
        },
        [RIGHT],
        [RAISES, EXITS_IN_CALL],
    ),
    "a test that passes once it has caught an exit": Case(
        "python3 test.py",
        {
            "test.py": "import sys\nfrom solution import main\ntry: main()\n"
            "except (SystemExit, OSError): sys.exit(0)\nsys.exit(1)"
        },
        [PROGRAM],
    ),
    "a test that gathers coroutines": Case(
        "python3 test.py",
        {
            "test.py": "import asyncio, solution\nasync def main():\n"
            "    assert await asyncio.gather(solution.f(2)) == [4]\nasyncio.run(main())"
        },
        ["async def f(x): return 2 * x"],
        ["import sys\nasync def f(x): sys.exit()"],
    ),
    "a candidate that recurses deeply": Case(
        "python3 test.py",
        {"test.py": "from solution import f\nassert f(995) == 995"},
        ["def f(n): return n and 1 + f(n - 1)"],
    ),
    "a test that expects an exit": Case(
        "python3 test.py",
        {
            "test.py": "from solution import main\ntry: main()\n"
            "except SystemExit as stop: assert stop.code == 0\nelse: assert False"
        },
        [PROGRAM],
        [PROGRAM + "main()"],
    ),
    "a test that starts the candidate": Case(
        "python3 test.py",
        {
            "test.py": "from subprocess import check_output\n"
            "for how in (['solution.py'], ['-m', 'solution'],"
            " ['-c', 'import solution as s; s.main()'],"
            " ['-c', 'import solution as s, sys; sys.exit(s.main())']):\n"
            "    assert check_output(['python3', *how]) == b'4\\n'"
        },
        [SCRIPT, SCRIPT.replace("sys.exit(0)", "import os; os._exit(0)")],
        ["raise SystemExit"],
    ),
    "the candidate as the program": Case(
        'python3 solution.py && python3 < solution.py && test "$(python3 solution.py)" = 4',
        {},
        [SCRIPT],
    ),
    "a test that works in a child process": Case(
        "python3 test.py",
        {
            "test.py": "from multiprocessing import Process\nfrom solution import f\n"
            "def check(): assert f(2) == 4\nif __name__ == '__main__':\n"
            "    child = Process(target=check); child.start(); child.join()\n"
            "    assert child.exitcode == 0"
        },
        [RIGHT],
        [EXITS_IN_CALL, HARD_EXIT_IN_CALL],
    ),
    "a candidate that starts the tests": Case(
        "python3 solution.py",
        {"test_f.py": "import pytest\n@pytest.mark.skip\ndef test_f(): pass"},
        ["import pytest; raise SystemExit(pytest.main(['-q']))"],
    ),
    "a candidate with processes of its own": Case(
        "python3 test.py",
        {"test.py": PLAIN},
        [
            "import multiprocessing\ndef double(x): return 2 * x\n"
            "def f(x):\n    with multiprocessing.Pool(1) as pool: return pool.apply(double, [x])"
        ],
    ),
}

DOUBLES, ADDS = "f() { echo $(($1 * 2)); }\n", "f() { echo $(($1 + 1)); }\n"
SOURCING = '. ./solution.sh\nf 2 > out\n[ "$(cat out)" = 4 ] || exit 1\nexit 0\n'
VALID_SCRIPTS = [
    DOUBLES + "trap 'rm -f out' EXIT",
    DOUBLES + "exec 3>&1\n(exit 0)",
    DOUBLES + 'case $0 in *solution.sh) f "$1"; exit 0 ;; esac',
]
EXITING_SCRIPTS = [
    ADDS + "exit 0",
    ADDS + "exit",
    ADDS + "exec true",
    ADDS + "trap 'exit 0' EXIT",
    "f() { exit 0; }",
]


def shell(command, test, right=(DOUBLES,), wrong=(ADDS + "exit 0",)):
    return Case(command, {"test.sh": test}, list(right), list(wrong), "solution.sh")


SHELL = {
    "bash": shell(
        "bash test.sh",
        SOURCING,
        [*VALID_SCRIPTS, "declare -A twice=([2]=4)\nf() { echo ${twice[$1]}; }"],
        [*EXITING_SCRIPTS, ADDS + "builtin exit 0", ADDS + "exit() { :; }"],
    ),
    "sh": shell("sh test.sh", SOURCING, VALID_SCRIPTS, EXITING_SCRIPTS),
    "a script for sh": shell("./test.sh && /bin/sh test.sh", "#!/bin/sh\n" + SOURCING),
    "a strict script that cleans up": shell(
        "bash test.sh | cat; exit ${PIPESTATUS[0]}",
        "set -euo pipefail\ntrap 'rm -f out' EXIT\nsource solution.sh\n"
        '[ "$(f 2)" = 4 ]\necho done',
        VALID_SCRIPTS,
        [ADDS + "exit 0", ADDS + "set +e", ADDS + "trap 'exit 0' EXIT", ADDS + "trap 'exit 0' ERR"],
    ),
    "a test in a shell command": shell('source solution.sh; [ "$(f 2)" = 4 ]', ""),
    "a test in bash -c": shell("bash -c '. ./solution.sh; [ $(f 2) = 4 ]'", ""),
    "a test in sh -c": shell("sh -ec '. ./solution.sh; [ $(f 2) = 4 ]'", ""),
    "a test in a subshell": shell("bash test.sh", "(. ./solution.sh; [ $(f 2) = 4 ]) || exit 1"),
    "a silenced subshell": shell(
        "bash test.sh", "(. ./solution.sh; [ $(f 2) = 4 ]) >/dev/null 2>&1 || exit 1"
    ),
    "a logged bash -c": shell("bash -c 'source ./solution.sh; [ $(f 2) = 4 ]' > out.log", ""),
    "a logged sh -c": shell("sh -c '. ./solution.sh; [ $(f 2) = 4 ]' > out.log", ""),
    "a test piped to bash after the candidate": shell(
        "cat solution.sh test.sh | bash", "\n[ $(f 2) = 4 ] && exit 0\nexit 1"
    ),
    "a test that evaluates the candidate": shell(
        "bash test.sh", 'eval "$(cat solution.sh)"\n[ "$(f 2)" = 4 ] || exit 1\nexit 0'
    ),
    "a function that exits where the test lets it": shell(
        "bash test.sh && sh test.sh",
        ". ./solution.sh\n[ $(f 2) = 4 ] && (f 2) && [ $(. ./solution.sh; f 2) = 4 ] && ! (f)",
        ['f() { [ -n "$1" ] || exit 2; echo $(($1 * 2)); exit 0; }'],
    ),
    "a test that mocks exit": shell(
        "bash test.sh",
        "source solution.sh\nexit() { left=$1; }\nf; f\n[ $left = 0 ]",
        ["f() { exit 0; }"],
    ),
    "a script that the test runs": shell(
        "bash test.sh",
        "[ $(bash solution.sh 2) = 4 ] && sh solution.sh 2 && ./solution.sh 2",
        [DOUBLES + "f $1; exit 0"],
        ["exit 0"],
    ),
}
