"""Fails a test that the code under test ends early. Every Python that a check starts loads this.

The "candidate" is the code under test, and a "fault" is the reason why the guard fails the check.

The guard runs the main program itself, so that it sees where a `SystemExit` came from. An exit
with status 0 becomes status 1 if it came from the candidate while a test had more to do. An exit
that a test makes or catches, or that ends a candidate which is the main program, is left alone.

The guard imports only modules that are built in or already loaded, since files in the workspace
may shadow others.
"""

import builtins
import marshal
import os
import posix
import sys
from _thread import get_ident

FOLDER = os.path.dirname(__file__)
TEST, CANDIDATE, RUNNER, LIBRARY = "test", "candidate", "runner", "library"
RUNNERS = ("/unittest/", "/_pytest/", "/doctest.py", "/nose2/")
UNITTEST_CLASSES = (
    "TestCase",
    "TestSuite",
    "TestResult",
    "TextTestResult",
    "TextTestRunner",
    "TestProgram",
)
C_EXITS = ("exit", "_exit", "_Exit", "quick_exit")
ENTRY_POINTS = ((__file__, "run"), (__file__, "run_in_child"))
# The guard's own calls, which lie under the main program, count towards the recursion limit.
OWN_FRAMES = 12
COROUTINE_FLAG = 0x80
ENDED_EARLY = "the code under test ended the process before the test had finished"


def load(name: str) -> dict:
    with open(os.path.join(FOLDER, name), "rb") as file:
        return marshal.load(file)


def stack(frame) -> list:
    """Returns each frame's code, line and instruction, from the main program inwards."""
    frames = []
    while frame and (frame.f_code.co_filename, frame.f_code.co_name) not in ENTRY_POINTS:
        frames.append((frame.f_code, frame.f_lineno, frame.f_lasti))
        frame = frame.f_back
    return frames[::-1]


def traceback_frames(traceback) -> list:
    """Returns the code, line and instruction of each frame that an exception has unwound."""
    frames = []
    while traceback:
        frames.append((traceback.tb_frame.f_code, traceback.tb_lineno, traceback.tb_lasti))
        traceback = traceback.tb_next
    return frames


def is_last_call(code, instruction: int) -> bool:
    """Whether the code only returns after this call, so that an exit in it skips nothing."""
    import dis

    rest = [each.opname for each in dis.get_instructions(code) if each.offset > instruction]
    rest = [name for name in rest if name not in ("PRECALL", "NOP")]
    # A one-line driver may pass the result on, as in `sys.exit(main())`.
    if code.co_filename == "<string>" and "exit" in code.co_names and rest[0].startswith("CALL"):
        del rest[0]
    needed = (name for name in rest if name not in ("POP_TOP", "LOAD_CONST"))
    return next(needed, "").startswith("RETURN")


def expects_exit(code) -> bool:
    """Whether the code has an `except SystemExit` clause."""
    import dis

    is_named = False
    for each in dis.get_instructions(code):
        if is_named and "EXC_MATCH" in each.opname:
            return True
        is_operand = each.opname.startswith(("LOAD_", "BUILD_TUPLE"))
        is_named = is_operand and (is_named or each.argval == "SystemExit")
    return False


def defines_coroutine(code) -> bool:
    return any(getattr(inner, "co_flags", 0) & COROUTINE_FLAG for inner in code.co_consts)


def status_of(code: object) -> int:
    return code & 0xFF if isinstance(code, int) else int(code is not None)


class Guard:
    def __init__(self) -> None:
        files = load("files")
        self.tests, self.added = files["tests"], files["added"]
        self.writable = (files["workspace"] + "/", "/tmp/", "/dev/")
        self.pid, self.main_thread = os.getpid(), get_ident()
        self.real_exit = os._exit
        self.main = None
        # The main program's exit status, once it has ended.
        self.status = None
        self.fault = None
        # A relative file name is resolved when its code is loaded, since a test may change folder.
        self.paths = {}
        # The source of code that has no file, and the last source that was compiled.
        self.sources, self.compiled = {}, b""
        self.loaded_texts = None
        self.pending_patches = [
            ("multiprocessing.process", "BaseProcess", self.patch_process),
            ("unittest.case", "SkipTest", self.patch_skip),
            *(
                ("_pytest.outcomes", name, self.patch_skip)
                for name in ("Skipped", "XFailed", "Exit")
            ),
        ]

    def install(self) -> None:
        handlers = {
            "cpython.run_file": self.run_file,
            "cpython.run_command": lambda text: self.run_source(os.fsencode(text), "<string>"),
            "cpython.run_stdin": lambda: self.run_source(sys.stdin.buffer.read(), "<stdin>"),
            "cpython.run_module": self.run_module,
            "compile": self.record_source,
            "exec": self.record_code,
            "os.exec": lambda *_: self.before_exit(0),
            "ctypes.dlsym": lambda _, name: name in C_EXITS and self.before_exit(0),
        }

        def hook(event: str, arguments: tuple) -> None:
            if event in handlers:
                handlers[event](*arguments)

        def _exit(status: int) -> None:
            self.before_exit(status_of(status))
            self.real_exit(status)

        # The main program runs inside the hook, where coverage tools must still be able to trace.
        hook.__cantrace__ = True
        sys.addaudithook(hook)
        _exit.__module__, _exit.__qualname__ = "os", "_exit"
        os._exit = posix._exit = _exit

    def run_file(self, name: str) -> None:
        if os.path.isfile(name) and not name.endswith(".pyc"):
            vars(sys.modules["__main__"]).update(__file__=name, __cached__=None)
            with open(name, "rb") as file:
                source = file.read()
            self.run_source(source, name)

    def run_source(self, source: bytes, name: str) -> None:
        def program() -> None:
            self.main = compile(source, name, "exec", dont_inherit=True)
            exec(self.main, vars(sys.modules["__main__"]))

        self.run(program)

    def run_module(self, name: str) -> None:
        import runpy

        run_code = runpy._run_code

        def record_main(code, *arguments, **keywords):
            self.main, runpy._run_code = code, run_code
            return run_code(code, *arguments, **keywords)

        runpy._run_code = record_main
        self.run(lambda: runpy._run_module_as_main(name, name != "__main__"))

    def run(self, program) -> None:
        """Runs the main program, and raises `SystemExit` so that Python does not run it again."""
        code = None
        sys.setrecursionlimit(sys.getrecursionlimit() + OWN_FRAMES)
        try:
            program()
        except SystemExit as stop:
            code = stop.code
            if status_of(code) == 0 and self.is_early(stop):
                self.fault = ENDED_EARLY
        except BaseException as error:
            code = self.status = 130 if isinstance(error, KeyboardInterrupt) else 1
            traceback = error.__traceback__
            while traceback and traceback.tb_frame.f_code.co_filename == __file__:
                traceback = traceback.tb_next
            try:
                sys.excepthook(type(error), error.with_traceback(traceback), traceback)
            except SystemExit as stop:
                # An exception hook may set the status, unless that would hide a failed test.
                code = code if self.runs_tests() else stop.code
        if status_of(code) == 0 and os.getpid() == self.pid:
            self.fault = self.fault or self.replaced_reporter()
            if self.fault:
                code = self.report(self.fault)
        self.status = status_of(code)
        raise SystemExit(code)

    def before_exit(self, status: int) -> None:
        """Checks an exit that raises no exception: `os._exit`, `os.exec*` or C's `exit`."""
        if status != 0 or os.getpid() != self.pid:
            return
        if self.status is not None:
            if self.status != 0 and self.runs_tests():
                self.real_exit(self.status)
            return
        frames, is_candidate_thread = stack(sys._getframe()), False
        if get_ident() != self.main_thread:
            is_candidate_thread = all(self.kind(code, line) != TEST for code, line, _ in frames)
            frames = (
                stack(sys._current_frames().get(self.main_thread))
                if is_candidate_thread
                else frames
            )
        if self.fault or self.cuts_a_test_short(frames, ends_in_candidate=is_candidate_thread):
            self.real_exit(self.report(self.fault or ENDED_EARLY))

    def report(self, fault: str) -> int:
        with open(os.path.join(FOLDER, "../faults"), "a") as faults:
            faults.write(f"{fault}.\n")
        return 1

    def record_source(self, source: object, _name: object) -> None:
        self.compiled = source if isinstance(source, bytes) else b""

    def record_code(self, code) -> None:
        name = getattr(code, "co_filename", "<frozen>")
        if not name.startswith("<"):
            self.paths.setdefault(name, os.path.abspath(name))
        elif not name.startswith("<frozen"):
            nested = [code]
            for each in nested:
                self.sources[each] = self.compiled
                nested += [inner for inner in each.co_consts if isinstance(inner, type(code))]
        # These classes are wrapped once the program has imported their modules.
        for module, name, patch in list(self.pending_patches):
            if found := getattr(sys.modules.get(module), name, None):
                self.pending_patches = [
                    each for each in self.pending_patches if each[:2] != (module, name)
                ]
                patch(found)

    def patch_process(self, process_class: type) -> None:
        """Guards `multiprocessing` children, since a test may look only at their exit codes."""
        run = process_class.run

        def run_in_child(process) -> None:
            self.pid, self.main_thread, self.status = os.getpid(), get_ident(), None
            try:
                run(process)
            except SystemExit as stop:
                if status_of(stop.code) == 0 and self.is_early(stop):
                    self.report(ENDED_EARLY)
                raise
            finally:
                self.pid = process._parent_pid

        process_class.run = run_in_child

    def patch_skip(self, exception: type) -> None:
        """Records a fault if the candidate creates this exception, which makes a runner skip."""
        initialise = exception.__init__

        def patched_init(error, *arguments, **keywords) -> None:
            initialise(error, *arguments, **keywords)
            is_under_test = is_from_candidate = False
            for code, line, _ in stack(sys._getframe()):
                kind = TEST if self.path(code) in self.added else self.kind(code, line)
                if kind in (TEST, CANDIDATE):
                    is_from_candidate = kind == CANDIDATE and is_under_test
                is_under_test = is_under_test or kind in (TEST, RUNNER)
            if is_from_candidate:
                self.fault = self.fault or "the code under test skipped or stopped the tests"

        exception.__init__ = patched_init

    def replaced_reporter(self) -> str:
        """Returns a fault if the candidate has replaced a function that reports test failures."""
        if not self.runs_tests():
            return ""
        functions = {"sys.exit": sys.exit, "os._exit": os._exit}
        functions["exit"] = getattr(builtins, "exit", None)
        unittest = sys.modules.get("unittest")
        functions["unittest.main"] = getattr(unittest, "main", None)
        for class_name in UNITTEST_CLASSES:
            members = getattr(getattr(unittest, class_name, None), "__dict__", {})
            functions.update({f"unittest.{class_name}.{name}": members[name] for name in members})
        for name, function in functions.items():
            code = getattr(function, "__code__", None)
            if code and self.kind(code, code.co_firstlineno) == CANDIDATE:
                return f"the code under test replaced {name}"
        return ""

    def is_early(self, stop: SystemExit) -> bool:
        """Whether this exit cut a test short, or hides one that did, as a `finally` block may."""
        if self.cuts_a_test_short(traceback_frames(stop.__traceback__)):
            return True
        hidden = stop.__context__
        frames = traceback_frames(hidden.__traceback__) if isinstance(hidden, SystemExit) else []
        return bool(frames) and not expects_exit(frames[0][0]) and self.cuts_a_test_short(frames)

    def cuts_a_test_short(self, frames: list, ends_in_candidate: bool = False) -> bool:
        """Whether the candidate is among these frames, and was called by a test with more to do."""
        is_waiting = has_coroutine = False
        for code, line, instruction in frames:
            kind = self.kind(code, line)
            if kind == CANDIDATE:
                return is_waiting or (code.co_name == "<module>" and self.has_test_after(code))
            if kind == RUNNER or (kind == TEST and not is_last_call(code, instruction)):
                is_waiting = True
            # A test's coroutine waits in the event loop, where it is not among these frames.
            has_coroutine = has_coroutine or (kind == TEST and defines_coroutine(code))
            is_waiting = is_waiting or (has_coroutine and "/asyncio/" in code.co_filename)
        return is_waiting and ends_in_candidate

    def path(self, code) -> str:
        return self.paths.get(code.co_filename, code.co_filename)

    def runs_tests(self) -> bool:
        """Whether the main program is a test or a test runner, and not the candidate itself."""
        main = self.main
        return main is not None and (self.kind(main, 1) != CANDIDATE or self.has_test_after(main))

    def kind(self, code, line: int) -> str:
        path = self.path(code)
        if path in self.tests:
            return TEST
        if path in self.added:
            # A test that the agent wrote may end itself, but not a run of the given tests.
            is_main = self.main is not None and path == self.path(self.main)
            return TEST if is_main or not self.tests else CANDIDATE
        is_installed = path.startswith("/") and not path.startswith(self.writable)
        if is_installed or "/site-packages/" in path or path.startswith(("<frozen", __file__)):
            return RUNNER if any(runner in path for runner in RUNNERS) else LIBRARY
        before, candidate, _ = self.split(code)
        if candidate:
            first = before.count(b"\n") + 1
            return CANDIDATE if first <= (line or 0) <= first + candidate.count(b"\n") else TEST
        is_inline = path.startswith("<") and self.sources.get(self.main) == before
        return TEST if is_inline or before.strip() in self.texts("tests") else CANDIDATE

    def has_test_after(self, code) -> bool:
        return bool(self.split(code)[2].strip())

    def split(self, code) -> tuple:
        """Splits source that may join the candidate to a test into (before, candidate, after)."""
        source = self.sources.get(code, b"")
        if os.path.isfile(self.path(code)):
            with open(self.path(code), "rb") as file:
                source = file.read()
        contained = [text for text in self.texts("candidates") if text in source]
        return source.partition(max(contained, key=len)) if contained else (source, b"", b"")

    def texts(self, which: str) -> list:
        self.loaded_texts = self.loaded_texts or load("texts")
        return [text.strip() for text in self.loaded_texts[which] if text.strip()]


Guard().install()
