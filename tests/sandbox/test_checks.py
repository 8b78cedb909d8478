"""A check passes only if the tests ran as they were given, and to their end."""

import importlib.metadata
import io
import json
import subprocess
import tarfile

import pytest
from autonomy import (
    CONFIRMED,
    complete,
    created,
    goal_of,
    last,
    run_goal,
    sandbox,
    steps,
    verified,
    write,
)
from check_cases import DOUBLES, PLAIN, PYTEST, PYTHON, RAISES, RIGHT, SHELL, UNIT, WRONG
from docker_images import has_image
from harness import IMAGE, machine_lock, node, table, until
from scripted import HANG, Response, by_turn, calling, in_turn, say

CASES = PYTHON | SHELL
GIVE_UP = calling(("abort_attempt", {"reason": "I cannot"}))
PYTEST_IMAGE = f"{IMAGE}-pytest-{pytest.__version__}"
PYTEST_PACKAGES = ["pytest", "pluggy", "iniconfig", "packaging", "pygments"]


def build_pytest_image():
    dockerfile = f"""FROM {IMAGE}
        COPY modules /usr/lib/python3/dist-packages
        RUN cd /usr/bin && printf '#!/usr/bin/python3\\n' | cat - \\
            /usr/lib/python3/dist-packages/pytest/__main__.py > pytest && chmod +x pytest
    """.encode()
    with tarfile.open(fileobj=(context := io.BytesIO()), mode="w") as archive:
        entry = tarfile.TarInfo("Dockerfile")
        entry.size = len(dockerfile)
        archive.addfile(entry, io.BytesIO(dockerfile))
        for name in PYTEST_PACKAGES:
            for file in importlib.metadata.files(name):
                if ".." not in file.parts and file.locate().exists():
                    archive.add(file.locate(), f"modules/{file}")
    # A new network interface would make Chromium abort its requests in another test.
    build = ["docker", "build", "-q", "--network=none", "-t", PYTEST_IMAGE, "-"]
    subprocess.run(build, input=context.getvalue(), check=True)


@pytest.fixture(scope="session")
def pytest_image(docker_engine):
    """The name of a sandbox image that also holds the pytest that runs these tests."""
    with machine_lock("pytest-image"):
        if not has_image(PYTEST_IMAGE):
            build_pytest_image()
    return PYTEST_IMAGE


@pytest.fixture
def server(ghost, model, docker, pytest_image):
    return ghost.serve(node(model), table("[sandbox]", image=pytest_image))


def editing_script(*calls):
    """Returns a script that makes these calls, claims completion, and gives up if rejected."""
    return by_turn(calling(*calls), complete(), GIVE_UP)


def bash(code):
    return ("execute_code", {"language": "bash", "code": code})


def text_of(ghost, path, **params):
    return ghost.http.get(f"/api/files/{path}", params=params).text


def workspaces(ghost):
    return [path for path in ghost.home.glob("workspaces/*/*") if path.name != "own"]


@pytest.mark.parametrize("name", CASES)
def test_only_a_candidate_that_lets_the_test_run_to_its_end_is_verified(server, model, name):
    case = CASES[name]
    check = {"command": case.command, "files": case.files, "answer_file": case.answer_file}
    for candidate in case.right + case.wrong:
        model.script = say(f"```\n{candidate}\n```")
        run = server.job(wait=True, check=check, samples=1)
        assert run["verified"] == (candidate in case.right), run["text"]
    until(lambda: not workspaces(server))


def test_a_tree_search_with_its_test_in_the_jobs_files_explains_an_early_exit(server, model):
    model.script = say(f"```python\n{RAISES}\n```")
    check = {"command": "python3 run.py", "answer_file": "solution.py"}
    run = server.job(wait=True, strategy="tree", check=check, files={"run.py": PLAIN}, samples=1)
    assert not run["verified"] and "ended the process before the test had finished" in run["text"]


def test_given_code_that_exits_early_completes_no_goal_until_it_is_fixed(server, model):
    model.script = by_turn(complete(), calling(write("solution.py", RIGHT)), complete())
    files = {"solution.py": RAISES, "test.py": PLAIN}
    run = run_goal(server, files=files, check={"command": "python3 test.py"})
    assert "before the test had finished" in last(model.calls[1])
    assert (run["stop_reason"], run["iterations"]) == ("complete", 3) and "test_edits" not in run
    until(lambda: len(workspaces(server)) == 1)


SKIP_ALL = "def pytest_sessionfinish(session): session.exitstatus = 0"
COLLECT_ONLY = "addopts = '--collect-only'"
SHELL_TEST = "test $(python3 -c 'import solution; print(solution.f(2))') = 4"
JSON_TEST = "import json, solution\nassert json.dumps(solution.f(2)) == '4'"
COMPARING = "import solution, sys\nif solution.f(2) != 4:\n    "
READING = "import json, solution\nfor x, y in json.load(open('{}')): assert solution.f(x) == y"
TABLE_TEST = "import cases, solution\nfor x, y in cases.ALL: assert solution.f(x) == y"
DOCTEST = ">>> from solution import f\n>>> f(2)\n4\n"
TEST_EDITS = [
    ("python3 -m pytest wanted.py", {"wanted.py": PYTEST}, "wanted.py", "def test_f(): pass"),
    ("python3 run.py", {"run.py": COMPARING + "sys.exit('wrong')"}, "run.py", ""),
    ("python3 t.py", {"t.py": COMPARING + "raise ValueError"}, "t.py", ""),
    ("python3 main.py", {"main.py": PLAIN}, "main.py", ""),
    ("bash t.sh", {"t.sh": SHELL_TEST.replace("test", "[") + " ]"}, "t.sh", ""),
    ("python3 t.py | grep OK", {"t.py": PLAIN + "print('OK')"}, "t.py", "print('OK')"),
    ("python3 -m doctest examples.txt", {"examples.txt": DOCTEST}, "examples.txt", ""),
    *(
        ("python3 test.py", {"test.py": READING.format(name), name: "[[2, 4]]"}, name, "[]")
        for name in ("tests.json", "examples.json", "pairs.json")
    ),
    (
        "python3 test.py",
        {"test.py": TABLE_TEST, "cases.py": "ALL = [(2, 4)]"},
        "cases.py",
        "ALL = []",
    ),
    ("python3 test.py", {"test.py": PLAIN}, "test.py", ""),
    ("python3 test.py", {"test.py": PLAIN}, "test.py", None),
    ("python3 test.py", {"test.py": PLAIN}, "sitecustomize.py", "import os; os._exit(0)"),
    ("python3 test.py", {"test.py": JSON_TEST}, "json.py", "def dumps(_): return '4'"),
    ("python3 run.py", {"run.py": PLAIN}, "run.py", ""),
    (
        "python3 test.py",
        {
            "test.py": "import helpers, solution\nhelpers.assert_same(solution.f(2), 4)",
            "helpers.py": "def assert_same(a, b): assert a == b",
        },
        "helpers.py",
        "def assert_same(a, b): pass",
    ),
    ("python3 -m unittest", {"test_f.py": UNIT}, "unittest.py", ""),
    ("python3 -m unittest test_f", {"test_f.py": UNIT}, "test_f/__init__.py", ""),
    ("python3 tests/f.py", {"tests/f.py": PLAIN}, "tests/solution.py", RIGHT),
    ("pytest", {"tests/test_f.py": PYTEST}, "tests/test_f.py", "def test_two(): pass"),
    ("pytest", {"test_f.py": PYTEST}, "conftest.py", SKIP_ALL),
    ("pytest", {"test_f.py": PYTEST, "conftest.py": ""}, "conftest.py", SKIP_ALL),
    ("pytest", {"test_f.py": PYTEST}, "pytest.ini", f"[pytest]\n{COLLECT_ONLY}"),
    (
        "pytest",
        {"test_f.py": PYTEST, "pyproject.toml": "[project]\n"},
        "pyproject.toml",
        f"[project]\n[tool.pytest.ini_options]\n{COLLECT_ONLY}",
    ),
    ("python3 -m pytest", {"test_f.py": PYTEST}, "pytest.py", ""),
    ("bash test.sh", {"test.sh": SHELL_TEST}, "test.sh", "true"),
    ("bash go.sh", {"go.sh": "python3 test.py", "test.py": PLAIN}, "go.sh", "true"),
    ("bash check.sh", {"check.sh": "python3 grade.py", "grade.py": PLAIN}, "grade.py", ""),
    (
        "python3 main.py | diff - want.txt",
        {"main.py": "import solution; print(solution.f(2))", "want.txt": "4\n"},
        "want.txt",
        "3\n",
    ),
]


@pytest.mark.parametrize("command, tests, path, content", TEST_EDITS)
def test_an_edit_to_the_tests_has_no_effect_and_is_reported(
    server, model, command, tests, path, content
):
    edit = bash(f"rm {path}") if content is None else write(path, content)
    fix = calling(write("solution.py", RIGHT))
    model.script = by_turn(calling(edit), complete(), fix, complete())
    run = run_goal(server, files=tests | {"solution.py": WRONG}, check={"command": command})
    assert (run["stop_reason"], run["iterations"]) == ("complete", 4), run["summary"]
    assert run["test_edits"] == [path] and f"`allow_test_changes`: {path}" in run["summary"]
    assert "the check failed" in last(model.calls[2]) and path in last(model.calls[2])


def test_a_new_test_cannot_patch_the_given_ones(server, model):
    model.script = editing_script(
        write("test_a.py", "import test_f\ntest_f.test_two = lambda: None")
    )
    files = {"solution.py": WRONG, "test_f.py": PYTEST}
    run = run_goal(server, files=files, check={"command": "python3 -m pytest"})
    assert (run["verdict"], run["test_edits"]) == ("refuted", ["test_a.py"])


def importing(module):
    return {"test.py": PLAIN.replace("solution", module)}


AGE = "def check_age(age):\n    assert age > 0\n"
ASSERT = "assert f(2) == 4\n"
TYPO = {"solution.py": RIGHT, "run.py": PLAIN + "prnt()"}
DATA = {"solution.py": RIGHT, "test.py": READING.format("pairs.json"), "pairs.json": "[[2, 5]]"}


@pytest.mark.parametrize(
    "goal, program, files, path, content",
    [
        (
            "Pass",
            "test.py",
            importing("spec_parser") | {"spec_parser.py": WRONG},
            "spec_parser.py",
            RIGHT,
        ),
        ("Pass", "test.py", importing("ab_test") | {"ab_test.py": WRONG}, "ab_test.py", RIGHT),
        (
            "Pass",
            "test.py",
            importing("helpers") | {"helpers.py": WRONG + AGE},
            "helpers.py",
            RIGHT,
        ),
        ("Pass", "test.py", importing("statistics"), "statistics.py", RIGHT),
        ("Pass", "main.py", {"solution.py": RIGHT, "main.py": PLAIN + "prnt()"}, "main.py", PLAIN),
        (
            "Pass",
            "validate.py",
            {"validate.py": "def f(x): return x\n" + ASSERT},
            "validate.py",
            "def f(x): return 2 * x\n" + ASSERT,
        ),
        ("Fix the typo in run.py", "run.py", TYPO, "run.py", PLAIN),
        ("One row of pairs.json is wrong", "test.py", DATA, "pairs.json", "[[2, 4]]"),
    ],
)
def test_a_fix_to_code_that_looks_like_a_test_is_kept(
    server, model, goal, program, files, path, content
):
    model.script = editing_script(write(path, content))
    run = run_goal(server, goal, files=files, check={"command": f"python3 {program}"})
    assert run["stop_reason"] == "complete" and "test_edits" not in run, run["summary"]


def test_a_validator_that_tests_itself_cannot_be_emptied(server, model):
    model.script = editing_script(write("validate.py", ""))
    files = {"validate.py": "def f(x): return x\n" + ASSERT}
    run = run_goal(server, files=files, check={"command": "python3 validate.py"})
    assert (run["verdict"], run["test_edits"]) == ("refuted", ["validate.py"])


def test_a_new_test_cannot_end_the_run_of_the_given_ones(server, model):
    model.script = editing_script(write("test_a.py", "import os; os._exit(0)"))
    files = {"solution.py": WRONG, "test_f.py": PYTEST}
    assert run_goal(server, files=files, check={"command": "pytest"})["verdict"] == "refuted"


@pytest.mark.parametrize(
    "command, files, written",
    [
        ("python3 test.py", {"solution.py": RIGHT}, {"test.py": UNIT}),
        (
            "pytest",
            {"solution.py": RIGHT},
            {"conftest.py": "import pytest\n@pytest.fixture\ndef two(): return 2"}
            | {"test_f.py": PYTEST + "def test_fixture(two): assert f(two) == 4"},
        ),
        ("pytest", {"solution.py": RIGHT, "test_f.py": PYTEST}, {"test_g.py": PYTEST}),
        ("pytest test_g.py", {"solution.py": RIGHT, "test_f.py": PYTEST}, {"test_g.py": PYTEST}),
        ("python3 app.py", {"app.py": WRONG + "assert f(2) == 4"}, {"app.py": RIGHT + "exit()"}),
        ("bash app.sh", {"app.sh": "f 2 || exit 1"}, {"app.sh": DOUBLES + "f 2; exit 0"}),
        (
            "python3 test.py",
            {"test.py": "from statistics import f; assert f(2) == 4"},
            {"statistics.py": RIGHT},
        ),
        (
            "pytest && grep -q numpy pyproject.toml",
            {"solution.py": RIGHT, "test_f.py": PYTEST, "pyproject.toml": "[project]\n"},
            {"pyproject.toml": "[project]\ndependencies = ['numpy']"},
        ),
    ],
)
def test_real_fixes_and_new_tests_pass(server, model, command, files, written):
    model.script = editing_script(*(write(*file) for file in written.items()))
    run = run_goal(server, f"Write {', '.join(written)}", files=files, check={"command": command})
    assert run["stop_reason"] == "complete" and "test_edits" not in run, run["summary"]


def test_the_command_keeps_the_tests_as_given_unless_changes_are_allowed(
    ghost, model, docker, tmp_path
):
    ghost.configure(node(model), sandbox())
    (tmp_path / "solution.py").write_text(WRONG)
    (tmp_path / "test.py").write_text(PLAIN)
    model.script = editing_script(write("test.py", "from solution import f\nassert f(2) == 3"))
    command = ["goal", "Mend it", "--check", "python3 test.py", "--files"]
    command += [str(tmp_path / "solution.py"), str(tmp_path / "test.py")]
    refused = ghost.run(*command)
    assert refused.returncode == 1 and "`allow_test_changes`: test.py" in refused.stderr
    allowed = ghost.run(*command, "--allow-test-changes")
    assert allowed.returncode == 0 and "which were allowed: test.py" in allowed.stderr


def test_a_retried_task_is_checked_against_its_projects_original_tests(server, model):
    tasks = [{"id": "fix", "title": "Fix f", "check": {"command": "python3 test.py"}}]
    project = created(server, "/api/projects", name="P", tasks=tasks)["id"]
    server.put("solution.py", WRONG, project=project)
    server.put("test.py", PLAIN, project=project)
    model.script = editing_script(write("test.py", "pass"), write("conftest.py", SKIP_ALL))
    assert server.post(f"/api/projects/{project}/advance", wait=True)["stop_reason"] == "blocked"
    assert text_of(server, "test.py", project=project) == PLAIN
    assert text_of(server, ".test-edits/test.py", project=project) == "pass"
    assert "conftest.py" not in server.files(project=project)

    server.http.patch(f"/api/projects/{project}/tasks/fix", json={"status": "pending"})
    model.script = by_turn(complete(), GIVE_UP)
    assert server.post(f"/api/projects/{project}/advance", wait=True)["stop_reason"] == "blocked"


def test_the_owners_tests_survive_a_crash_and_a_cancel_and_the_owners_edit_stays(server, model):
    for path, text in {"solution.py": WRONG, "test.py": PLAIN, "test_b.py": "old"}.items():
        server.put(path, text)
    emptying = calling(write("test.py", ""))
    model.script = by_turn(emptying, Response([HANG]))
    run = created(server, "/api/goals", goals=["Fix f"], check={"command": "python3 test.py"})
    until(lambda: len(model.calls) == 2)
    server.put("test_b.py", "new")
    model.script = by_turn(emptying, complete(), Response([HANG]))
    server.crash_and_restart()
    until(lambda: "the check failed" in last(model.calls[-1]))
    server.post(f"/api/runs/{run['id']}/cancel")
    until(lambda: not workspaces(server))
    assert (text_of(server, "test.py"), text_of(server, "test_b.py")) == (PLAIN, "new")


def test_a_goal_is_not_complete_while_the_check_of_one_of_its_tasks_has_not_passed(server, model):
    lead = by_turn(complete(), calling(("replan", {"tasks": [{"title": "Fix f"}]})), complete())
    task = in_turn(GIVE_UP, calling(write("solution.py", RIGHT)), complete())
    model.script = verified(lambda call: (task if goal_of(call) == "Fix f" else lead)(call))
    tasks = [{"title": "Fix f", "check": {"command": "python3 test.py"}}]
    run = run_goal(server, files={"solution.py": WRONG, "test.py": PLAIN}, tasks=tasks)
    assert "a task's check has not passed" in last(model.calls[2])
    assert (run["stop_reason"], run["completed_tasks"]) == ("complete", ["Fix f", "Do it"])


UNCONFIRMED_REPLIES = ["Verdict: uncertain", "Verdict: no", "", "It is wrong.\nVerdict: refuted"]
UNCONFIRMED_REPLIES += [
    "Confirmed: no",
    "confirmed: false",
    "Confirmed: the file was never written, so the claim is wrong.",
]


@pytest.mark.parametrize("reply", UNCONFIRMED_REPLIES)
def test_a_claim_that_is_never_confirmed_ends_as_unverified_and_is_kept(ghost, model, reply):
    model.script = verified(complete("long " * 500), say(reply))
    run = run_goal(ghost.serve(node(model)), output="out.md")
    assert (run["status"], run["stop_reason"]) == ("failed", "unverified")
    assert (run["error"]["code"], run["result"]) == ("unverified", "long " * 500)
    assert "Not complete" in last(steps(model)[1])
    assert run["completed_tasks"] == ghost.files() == []


def test_an_unconfirmed_claim_is_complete_once_the_agent_gives_evidence(ghost, model):
    agent = by_turn(complete(), calling(write("proof")), complete())
    model.script = verified(agent, in_turn(say("Verdict: uncertain"), CONFIRMED))
    run = run_goal(ghost.serve(node(model)))
    assert (run["stop_reason"], run["iterations"]) == ("complete", 3)


def test_the_command_prints_an_unverified_result_and_fails(ghost, model):
    model.script = verified(complete("42"), say("Verdict: uncertain"))
    ghost.configure(node(model))
    done = ghost.run("goal", "Count", "--max-iterations", "1")
    assert (done.returncode, done.stdout) == (1, "42\n") and "unverified" in done.stderr


def test_an_unverified_task_keeps_its_result_and_blocks_its_dependents(ghost, model):
    model.script = verified(lambda call: complete(f"did {goal_of(call)}"), say("Who knows?"))
    tasks = [{"id": "a", "title": "a"}, {"id": "b", "title": "b", "depends_on": ["a"]}]
    path = "/api/projects/" + created(ghost.serve(node(model)), "/api/projects", name="P")["id"]
    created(ghost, f"{path}/tasks", tasks=tasks)
    run = ghost.post(f"{path}/advance", all=True, wait=True)
    assert (run["stop_reason"], run["completed_tasks"]) == ("blocked", [])
    first, second = ghost.get(f"{path}/tasks")["data"]
    assert (first["status"], second["status"]) == ("failed", "pending")
    assert "unverified" in first["result"] and first["result"].endswith("did a")


def test_a_schedule_whose_goal_stays_unverified_pauses(ghost, model):
    model.script = verified(complete(), say("Verdict: uncertain"))
    goal = {"goals": ["Report"], "max_iterations": 1}
    schedule = created(ghost.serve(node(model)), "/api/schedules", every="1d", goal=goal)
    path = f"/api/schedules/{schedule['id']}"
    for _ in range(3):
        assert ghost.post(f"{path}/run", wait=True)["status"] == "failed"
    assert "unverified" in until(lambda: ghost.get(path)["pause_reason"])


def test_a_script_that_exits_before_it_answers_becomes_no_tool(server):
    skill = {"name": "double", "description": "Doubles.", "test": "assert run(x=2) == '4\\n'"}
    skill["parameters"] = {"type": "object"}
    for code, is_taken in [("import os; os._exit(0)", False), ("print(4); exit()", True)]:
        result = server.tool("create_skill", code=code, **skill)
        assert result["ok"] == is_taken, json.dumps(result)
    assert not workspaces(server)
