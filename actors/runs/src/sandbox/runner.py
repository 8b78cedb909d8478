"""Process 1 of a sandbox container. It keeps the workspace in sync with the server, and runs code.

Requests arrive on standard input and responses leave on standard output, each as a line of JSON
that raw bytes may follow. `connection.rs` is the other end. Because the runner is process 1, it
cannot be killed from inside and it inherits every orphan. When the server disconnects, the runner
exits and the container stops.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import stat
import struct
import sys
import time
from typing import Any, NoReturn

WORKSPACE = "/workspace"
PROGRAMS = {"python": ("python3", "/code/main.py"), "bash": ("bash", "/code/main.sh")}
CHUNK = 1 << 16
PR_SET_DUMPABLE = 4
# Each counter's file under cgroup v2, then under v1.
OOM_KILLS = ("oom_kill", ("memory.events", "memory/memory.oom_control"))
REFUSED_FORKS = ("max", ("pids.events", "pids/pids.events"))
# Events of inotify: modified or closed after writing; moved out or in, created or deleted.
WRITTEN, RENAMED, OVERFLOW = 0x00A, 0x3C0, 0x4000
EVENT = struct.Struct("iIII")

requests, responses, libc = sys.stdin.buffer, sys.stdout.buffer, ctypes.CDLL(None)


class Output:
    """The first and the last bytes of a stream of any length."""

    def __init__(self, limit: int) -> None:
        self.half = limit // 2
        self.head = b""
        self.tail = b""
        self.total = 0

    def read_from(self, pipe: int) -> bool:
        """Reads what is waiting in the pipe, and returns whether there was anything."""
        try:
            chunk = os.read(pipe, CHUNK)
        except BlockingIOError:
            return False
        room = self.half - len(self.head)
        self.head += chunk[:room]
        tail = self.tail + chunk[room:]
        self.tail = tail[max(len(tail) - self.half, 0) :]
        self.total += len(chunk)
        return bool(chunk)


class Guard:
    """Notices when a file is written to, or it or a folder around it is moved, even for a moment.

    A file's times cannot tell a change of mode from a write that was undone, and say nothing of
    its folders. So times are used only when the kernel has no inotify watches left.
    """

    def __init__(self, paths: list[str]) -> None:
        self.versions = {path: version(os.lstat(path)) for path in paths}
        self.events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if paths else -1
        # Maps an event's watch descriptor and name to the guarded path.
        self.watched: dict[tuple[int, bytes], str] = {}
        for path in paths:
            parts = os.fsencode(path).split(b"/")
            self.watched[libc.inotify_add_watch(self.events, b"/".join(parts), WRITTEN), b""] = path
            for depth, name in enumerate(parts):
                folder = b"/".join([b".", *parts[:depth]])
                self.watched[libc.inotify_add_watch(self.events, folder, RENAMED), name] = path

    def altered(self) -> str | None:
        """Stops watching, and returns a guarded path that was altered, if there is one."""
        events = b""
        if self.events >= 0:
            with contextlib.suppress(BlockingIOError):
                while True:
                    events += os.read(self.events, CHUNK)
            os.close(self.events)
        at = 0
        while at < len(events):
            watch, kind, _, length = EVENT.unpack_from(events, at)
            at += EVENT.size + length
            if kind & OVERFLOW:
                return next(iter(self.versions))
            if path := self.watched.get((watch, events[at - length : at].rstrip(b"\0"))):
                return path
        if any(watch < 0 for watch, _ in self.watched):
            for path, before in self.versions.items():
                if not os.path.lexists(path) or version(os.lstat(path)) != before:
                    return path
        return None


def respond(message: object, *raw: bytes) -> None:
    responses.writelines([json.dumps(message).encode(), b"\n", *raw])
    responses.flush()


def counter(name: str, files: tuple[str, ...]) -> int:
    for file in files:
        with contextlib.suppress(OSError), open(f"/sys/fs/cgroup/{file}") as lines:
            return int(dict(line.split() for line in lines).get(name, 0))
    return 0


def scan(longest_path: int) -> dict[str, os.stat_result]:
    """Lists the workspace, and restores read permission wherever the code removed it."""
    found: dict[str, os.stat_result] = {}
    os.chmod(WORKSPACE, 0o755)
    folders = [""]
    while folders:
        folder = folders.pop()
        for name in os.listdir(folder or "."):
            path = folder + name
            status = os.lstat(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            needed = 0o700 if is_folder else 0o400
            if status.st_mode & needed != needed:
                os.chmod(path, status.st_mode | needed)
                status = os.lstat(path)
            found[path] = status
            if is_folder and len(os.fsencode(path)) <= longest_path:
                folders.append(path + "/")
    return found


def version(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return ()
    return (status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns, status.st_ctime_ns)


def changes(before: dict[str, os.stat_result], after: dict[str, os.stat_result]) -> object:
    removed = [
        path
        for path, old in before.items()
        if path not in after or stat.S_IFMT(after[path].st_mode) != stat.S_IFMT(old.st_mode)
    ]
    added: dict[str, object] = {}
    unsupported = []
    for path, new in after.items():
        if path in before and version(before[path]) == version(new):
            continue
        text = os.fsencode(path).decode(errors="replace")
        if text == path and stat.S_ISDIR(new.st_mode):
            added[path] = "folder"
        elif text == path and stat.S_ISREG(new.st_mode):
            added[path] = {"file": {"size": new.st_size, "executable": bool(new.st_mode & 0o100)}}
        else:
            unsupported.append(text)
    return {"removed": removed, "added": added, "unfit": unsupported}


def exec_program(program: tuple[str, str], pipe: int) -> NoReturn:
    """Replaces the forked child with the program that runs the code."""
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(pipe, 1)
        os.dup2(pipe, 2)
        os.setsid()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        # When processor time or memory runs short, the code must be starved, not the runner.
        os.nice(10)
        libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        paths = filter(None, [WORKSPACE, os.environ.get("PYTHONPATH")])
        os.execvpe(program[0], program, {**os.environ, "PYTHONPATH": ":".join(paths)})
    except OSError as error:
        os.write(2, f"cannot start {program[0]}: {error}\n".encode())
    finally:
        os._exit(127)


def watch(child: int, pipe: int, exits: int, output: Output, seconds: float) -> int | None:
    """Collects output until the child ends. Returns its exit code, or None on a time-out."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        ready = select.select([requests.fileno(), pipe, exits], [], [], left)[0]
        if requests.fileno() in ready:
            sys.exit()  # The server sends nothing while code runs, so it has disconnected.
        if pipe in ready:
            output.read_from(pipe)
        if exits in ready:
            os.read(exits, CHUNK)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code
    return None


def kill_all_others() -> None:
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        while True:
            os.kill(-1, signal.SIGKILL)
            os.wait()


def run(request: dict[str, Any], exits: int) -> None:
    before = scan(request["longest_path"])
    oom_kills, refused_forks = counter(*OOM_KILLS), counter(*REFUSED_FORKS)
    output, guard = Output(request["output_bytes"]), Guard(request["guarded"])
    pipe, write_end = os.pipe()
    os.set_blocking(pipe, False)
    child = os.fork()
    if child == 0:
        exec_program(PROGRAMS[request["language"]], write_end)
    exit_code = watch(child, pipe, exits, output, request["seconds"])
    kill_all_others()
    while output.read_from(pipe):
        pass
    os.close(pipe)
    os.close(write_end)
    result = {
        "exit_code": exit_code,
        "out_of_memory": counter(*OOM_KILLS) > oom_kills,
        "out_of_processes": counter(*REFUSED_FORKS) > refused_forks,
        "altered": guard.altered(),
        "head": len(output.head),
        "tail": len(output.tail),
        "total": output.total,
    }
    respond(result, output.head, output.tail)
    respond(changes(before, scan(request["longest_path"])))


def set_modified(path: str, modified_ns: int) -> None:
    """Dates a file between two ticks of the kernel's coarse clock, so that any write shows."""
    os.utime(path, ns=(modified_ns, modified_ns - 1))


def put(request: dict[str, Any]) -> None:
    mode = 0o755 if request["executable"] else 0o644
    with open(os.open(request["path"], os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        for offset in range(0, request["size"], CHUNK):
            file.write(requests.read(min(CHUNK, request["size"] - offset)))
    set_modified(request["path"], request["modified_ns"])


def get(paths: list[str]) -> None:
    for path in paths:
        with open(path, "rb") as file:
            while chunk := file.read(CHUNK):
                responses.write(chunk)
        set_modified(path, os.stat(path).st_mtime_ns)
    responses.flush()


def handle(request: dict[str, Any], exits: int) -> None:
    kind = request["order"]
    if kind == "remove":
        (os.rmdir if os.path.isdir(request["path"]) else os.unlink)(request["path"])
    elif kind == "make_folder":
        os.mkdir(request["path"])
    elif kind == "put":
        put(request)
    elif kind == "load":
        with open(PROGRAMS[request["language"]][1], "wb") as file:
            file.write(request["code"].encode())
        respond("ready")
    elif kind == "run":
        run(request, exits)
    elif kind == "get":
        get(request["paths"])


def main() -> None:
    if os.getpid() != 1:
        sys.exit("the runner kills every process that it can see, so it must be process 1")
    # The code runs as the same user. This keeps it from the runner's memory and pipes.
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    # Process 1 gets only the signals that it has a handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
    exits, on_exit = os.pipe()
    os.set_blocking(on_exit, False)
    signal.set_wakeup_fd(on_exit, warn_on_full_buffer=False)
    os.chdir(WORKSPACE)
    respond("ready")
    for line in requests:
        handle(json.loads(line), exits)


if __name__ == "__main__":
    main()
