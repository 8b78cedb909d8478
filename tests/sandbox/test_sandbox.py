"""Code in real Docker containers, through the real binary."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import IMAGE, node, offered, results, table, until
from scripted import by_turn, calling, say, vote

SCRIPT = """import csv
rows = list(csv.DictReader(open("sales.csv")))
bars = "".join(f'<rect height="{row["amount"]}"/>' for row in rows)
open("chart.svg", "w").write(f"<svg>{bars}</svg>")
"""


def sandbox(**fields):
    return table("[sandbox]", image=IMAGE, **{"warm": 1} | fields)


def bash(code):
    return ("execute_code", {"language": "bash", "code": code})


def test_a_model_writes_a_script_reads_its_error_fixes_it_and_the_chart_is_downloaded(
    ghost, model, docker
):
    model.script = by_turn(
        calling(("write_file", {"path": "plot.py", "content": SCRIPT}), bash("python3 plot.py")),
        calling(
            ("edit_file", {"path": "plot.py", "old": "amount", "new": "sales"}),
            bash("python3 plot.py"),
        ),
        say("Here is chart.svg."),
    )
    ghost.serve(node(model), sandbox()).put("sales.csv", "month,sales\nJan,3\nFeb,5\n")
    reply = ghost.chat("Plot sales by month").json()
    assert "KeyError: 'amount'" in results(model.calls[1])[1]
    urls = {artifact["path"]: artifact["url"] for artifact in reply["ghost"]["artifacts"]}
    assert set(urls) == {"chart.svg", "plot.py"}
    assert (
        ghost.http.get(urls["chart.svg"]).text == '<svg><rect height="3"/><rect height="5"/></svg>'
    )


def test_with_everything_on_the_prompt_is_small_and_the_same_each_turn(ghost, model, docker):
    model.script = by_turn(calling(bash("true")), say("Done"))
    ghost.serve(node(model), sandbox(), table("[search]", provider="searxng", url=model.url))
    ghost.answer("One", user="ann")
    ghost.crash_and_restart()
    ghost.answer("Two", user="bob")
    [fixed] = {json.dumps([call["messages"][0], call["tools"]]) for call in model.calls}
    assert {"execute_code", "web_search"} <= set(offered(model.calls[0]))
    assert len(fixed) < 1500 * 2.5, "no common tokenizer needs a token for every 2.5 bytes of this"


@pytest.mark.parametrize(
    "code, field, note",
    [
        (
            "import time\nend = time.time() + 40\nwhile time.time() < end: pass",
            "timed_out",
            "out of time",
        ),
        ("held = [b'x' * 10**7 for _ in range(80)]", "out_of_memory", "out of memory"),
        ("for _ in range(1000): print('y' * 100_000)\nprint('END')", "truncated", "END"),
        (
            "import subprocess\nfor _ in range(300): subprocess.Popen(['sleep', '30'])",
            "exit_code",
            "limit on processes",
        ),
    ],
)
def test_code_that_hits_a_limit_ends_with_a_clear_result_while_others_go_on(
    ghost, model, docker, code, field, note
):
    # On a busy machine, 100 MB of output can take longer than the short limit.
    timeout = "50s" if field == "truncated" else "8s"
    ghost.serve(node(model), sandbox(warm=2, timeout=timeout, memory="200MB", processes=32))

    def peak_kilobytes():
        status = Path(f"/proc/{ghost.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    before = peak_kilobytes()
    with ThreadPoolExecutor() as pool:
        greedy = pool.submit(
            ghost.tool, "execute_code", user="greedy", language="python", code=code
        )
        assert ghost.tool("execute_code", language="bash", code="echo fine")["output"] == "fine\n"
    result = greedy.result()
    assert result[field] and note in result["output"] and len(result["output"]) < 40_000
    assert ghost.tool("execute_code", user="greedy", language="bash", code="true")["ok"]
    assert peak_kilobytes() - before < 50_000, (
        "100 MB of output must not pass through the server's memory"
    )


def test_no_container_is_left_after_a_shutdown_or_a_crash_and_a_restart(ghost, model, docker):
    model.script = by_turn(calling(bash("sleep 40")), vote("ok"))
    job = ghost.serve(node(model), sandbox()).job(samples=1, tools=["execute_code"])
    until(lambda: ghost.status()["sandbox"]["busy"])
    ghost.stop(signal.SIGKILL)
    left = docker()
    assert left and ghost.serve().ended(job["id"])["answer"] == "ok"
    assert "outcome is unknown" in results(model.calls[-1])[0]
    until(lambda: docker() and not docker() & left)
    assert ghost.stop() == 0 and not docker()


def test_ask_runs_code_and_leaves_no_container_even_if_killed(ghost, model, docker):
    ghost.configure(node(model), sandbox())
    model.script = calling(bash("sleep 40"))
    asking = ghost.spawn("ask", "Wait")
    until(lambda: model.calls and docker())
    asking.kill()
    asking.wait()
    model.script = by_turn(calling(bash("echo $((6 * 7))")), say("Done"))
    assert ghost.run("ask", "Count").stdout == "Done\n" and "42" in results(model.calls[-1])[0]
    assert not docker()


def test_cancelling_a_job_removes_its_workers_containers(ghost, model, docker):
    model.script = calling(bash("sleep 40"))
    job = ghost.serve(node(model), sandbox(warm=0)).job(tools=["execute_code"])
    until(lambda: ghost.status()["sandbox"]["busy"] == 3)
    ghost.http.post(f"/api/runs/{job['id']}/cancel")
    until(lambda: not docker())
