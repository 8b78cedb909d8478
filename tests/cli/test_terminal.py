"""`chat`, `ask --swarm` and `completions`, in a pseudo-terminal and in pipes."""

import json
import signal
import subprocess
import termios

import pexpect
import pyte
import pytest
from harness import BINARY, node, results, table, until
from scripted import HANG, Gate, Response, by_turn, calling, delta, in_turn, refuse, say, vote

ROWS, COLUMNS = 60, 100
UP, LEFT, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x03", "\x04"
WRITE = ("write_file", {"path": "a.txt", "content": "alpha"})
NO_MEMORY = table("[memory]", enabled=False)


class Terminal:
    """The binary, and the screen that a person would see."""

    def __init__(self, ghost, *arguments, **variables):
        env = {name: value for name, value in ghost.env.items() if "COLOR" not in name}
        env |= {"TERM": "xterm"} | variables
        options = {"env": env, "dimensions": (ROWS, COLUMNS), "encoding": "utf-8"}
        self.child = pexpect.spawn(BINARY, list(arguments), **options)
        self.screen, self.raw = pyte.Screen(COLUMNS, ROWS), ""
        self.stream = pyte.Stream(self.screen)

    def read_screen(self):
        try:
            while text := self.child.read_nonblocking(4096, 0):
                self.raw += text
                self.stream.feed(text)
        except (pexpect.TIMEOUT, pexpect.EOF):
            pass
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait(self, condition):
        try:
            until(lambda: condition(self.read_screen()))
        except AssertionError:
            pytest.fail(f"the screen stays at:\n{self.read_screen()}")

    def shows(self, text):
        self.wait(lambda screen: text in screen)

    def prompts(self):
        self.wait(lambda screen: screen.endswith("\n>"))

    def enter(self, keys):
        """Types a line at the prompt, and waits until it has left the prompt."""
        self.prompts()
        row = self.screen.cursor.y
        self.child.send(keys + "\r")
        self.wait(lambda _: self.screen.cursor.y > row)

    def leave(self):
        self.prompts()
        self.child.send(CTRL_D)
        return self.status()

    def status(self):
        self.wait(lambda _: not self.child.isalive())
        self.read_screen()
        return self.child.exitstatus

    def is_coloured(self):
        cells = (cell for row in self.screen.buffer.values() for cell in row.values())
        return any(cell.fg != "default" or cell.bold for cell in cells) or "[2m" in self.raw


@pytest.fixture
def terminal(ghost):
    opened = []

    def start(*arguments, **variables):
        opened.append(Terminal(ghost, *arguments, **variables))
        return opened[-1]

    yield start
    for each in opened:
        each.child.close(force=True)


def said(call):
    return [each["content"] for each in call["messages"] if each["role"] != "system"]


def test_lines_are_edited_and_kept_in_a_private_history(ghost, model, terminal):
    model.script = in_turn(say("Hel", "lo"), say("Fine"))
    ghost.configure(node(model))
    chat = terminal("chat")
    chat.enter(f"H there{LEFT * 6}i")
    chat.shows("> Hi there\nHello\nUsed 15 tokens in 1 call")
    chat.enter(" a secret")
    assert chat.leave() == 0 and chat.is_coloured()
    assert said(model.calls[1])[:2] == ["Hi there", "Hello"]
    history = ghost.home / "chat_history"
    assert history.stat().st_mode & 0o777 == 0o600 and "secret" not in history.read_text()

    ghost.configure(node(model), NO_MEMORY)
    chat = terminal("chat", NO_COLOR="1")
    chat.enter(f"{UP}\\\ragain")
    chat.enter("\x1b[200~two\nlines\x1b[201~")
    assert chat.leave() == 0 and not chat.is_coloured()
    assert said(model.calls[-1]) == ["Hi there\nagain", "Fine", "two\nlines"]


def test_ctrl_c_stops_the_turn_and_an_error_does_not_end_the_chat(ghost, model, terminal):
    script = Response([delta(content="Once upon"), HANG]), refuse(401, "no"), say("Back")
    model.script = in_turn(*script)
    ghost.serve(node(model), NO_MEMORY)
    chat = terminal("chat")
    chat.enter("A story")
    chat.shows("Once upon")
    chat.child.send(CTRL_C)
    chat.shows("Stopped.")
    [run] = ghost.get("/api/runs")["data"]
    assert ghost.ended(run["id"])["status"] == "cancelled"
    chat.enter("Shorter")
    chat.shows("error: ")
    chat.enter("/retry")
    chat.shows("Back")
    assert said(model.calls[-1]) == ["A story", "Once upon", "Shorter"]
    chat.prompts()
    chat.child.send(f"never mind{CTRL_C}")
    chat.shows("> never mind\n>")
    assert chat.leave() == 0 and len(model.calls) == 3


def test_tool_steps_show_and_approvals_are_asked_in_place(ghost, model, terminal):
    model.script = by_turn(calling(WRITE), say("Done"))
    ghost.serve(node(model), table("[tools]", approve=["write_file"]))
    chat = terminal("chat")

    def is_asked():
        chat.enter("Write it")
        chat.wait(lambda screen: screen.endswith('"alpha"\n}\nAllow this call? [y/N]'))

    is_asked()
    chat.child.send("yes, but elsewhere\r")
    chat.enter("/new")
    assert "but elsewhere" in results(model.calls[-1])[0] and not ghost.files()
    is_asked()
    [approval] = ghost.get("/api/approvals")["data"]
    ghost.post(f"/api/approvals/{approval['id']}", approve=False)
    chat.enter("/new")
    is_asked()
    chat.child.send("y\r")
    chat.shows("write_file gave")
    assert chat.leave() == 0 and ghost.files() == ["a.txt"]
    assert "Made a.txt" in chat.read_screen() and "POST" not in chat.read_screen()


def test_a_models_escape_sequences_do_not_reach_the_terminal(ghost, model, terminal):
    hostile = "\x1b]52;c;AAAA\x07\x1b[2J\x9b2J\rgone"
    thinking = Response([delta(reasoning_content=hostile), *say(hostile).parts])
    model.script = in_turn(calling((hostile, {})), thinking, refuse(401, hostile))
    ghost.configure(node(model))
    chat = terminal("chat")
    chat.enter("One")
    chat.enter("Two")
    assert chat.leave() == 0 and chat.read_screen().count("gone") >= 3
    assert not any(piece in chat.raw for piece in ["\x1b]", "\x07", "\x1b[2J", "\x9b", "\rgone"])


@pytest.mark.slow
def test_slash_commands(ghost, model, terminal, tmp_path):
    model.script = vote("Paris")
    ghost.serve(node(model)).tell("My cat is called Miso", user="ann")
    (file := tmp_path / "my #1.csv").write_text("a,b")
    (seeds := tmp_path / "seeds.txt").write_text("beans")
    chat = terminal("chat", "--user", "ann")
    for line, shown in [
        ("/he\t", "/retry"),
        ("/nope", "no command /nope"),
        ("/memory", "write it as /memory QUERY"),
        ("/memory cat", "My cat is called Miso"),
        (f"/upload {file}", "can now read my #1.csv"),
        ("/project new Garden", "Garden"),
        (f"/upload {seeds}", "can now read seeds.txt"),
        ("/model gpt", "the models are: ghost"),
        ("/swarm Capital of France?", "3  ███  Paris"),
        ("/usage", "/usage\nUsed 45 tokens"),
    ]:
        chat.enter(line)
        chat.shows(shown)
    chat.enter("/quit")
    assert chat.status() == 0 and len(model.calls) == 3
    assert ghost.files(user="ann") == ["my #1.csv"]
    [project] = ghost.get("/api/projects", user="ann")["data"]
    assert project["name"] == "Garden" and ghost.files(project=project["id"]) == ["seeds.txt"]


def test_a_signal_at_the_prompt_leaves_the_terminal_as_it_was(ghost, model, terminal):
    ghost.configure(node(model))
    chat = terminal("chat")
    chat.prompts()
    chat.child.kill(signal.SIGTERM)
    assert chat.status() == 1 and termios.tcgetattr(chat.child.child_fd)[3] & termios.ECHO


def test_from_a_pipe_each_line_is_a_turn_and_a_failure_ends_it(ghost, model):
    model.script = in_turn(say("One"), say("Two\n"), say("Three"), refuse(401, "no"))
    ghost.configure(node(model), NO_MEMORY)
    done = ghost.run("chat", "--system", "Be brief.", stdin="a\n\n/etc/hosts is?")
    assert (done.returncode, done.stdout) == (0, "One\nTwo\n") and "\x1b" not in done.stderr
    assert said(model.calls[1]) == ["a", "One", "/etc/hosts is?"]
    assert "Be brief." in model.calls[1]["messages"][0]["content"]
    done = ghost.run("chat", "--json", stdin="a\nb\nc\n")
    assert (done.returncode, json.loads(done.stdout)["text"], len(model.calls)) == (1, "Three", 4)
    assert ghost.run("chat", "--agent", "nobody").returncode == 2
    assert not (ghost.home / "chat_history").exists()


def test_the_tally_updates_in_place_and_is_replaced_by_the_answer(ghost, model, terminal):
    gate, votes = Gate(None), in_turn(vote("Lyon"), vote("Paris"))
    model.script = lambda body: gate(body) or votes(body)
    ghost.configure(node(model))
    ask = terminal("ask", "--swarm", "vote", "--samples", "5", "Capital?")
    gate.release(1)
    ask.shows("1 replied\n    1  █  Lyon")
    gate.release(2)
    ask.shows("3 replied\n    2  ██  Paris\n    1  █   Lyon")
    assert ask.read_screen().count("Lyon") == 1
    gate.release()
    assert ask.status() == 0 and "replied" not in ask.read_screen()
    assert (
        "\nParis\n\nVotes (4 drawn, decided):\n    3  ███  Paris\n    1  █    Lyon"
        in ask.read_screen()
    )


def test_bash_completes_commands_and_their_values(ghost):
    script = ghost.run("completions", "bash").stdout

    def completed(*words):
        words = ["ghostswarm", *words]
        line = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}"
        line += f"; _ghostswarm ghostswarm {words[-1]} {words[-2]}; echo ${{COMPREPLY[@]}}"
        return subprocess.check_output(["bash"], input=f"{script}\n{line}", text=True).split()

    assert completed("ch") == ["chat"] and completed("ask", "--swarm", "ve") == ["verify"]
    assert "#compdef ghostswarm" in ghost.run("completions", "zsh").stdout
