"""deploy/compose.cluster.yaml, on real Docker."""

import collections
import re
import subprocess

import httpx
import pytest
from docker_images import Compose, has_image, host_address, output
from harness import IMAGE, KEY, asked, table, until
from local_cluster import nats_server
from scripted import Gate, vote


def nats_image(folder):
    name = "ghostswarm-test-nats:1"
    if not has_image(name):
        folder.mkdir()
        subprocess.run(["cp", nats_server(), folder], check=True)
        recipe = f'FROM {IMAGE}\nCOPY nats-server /\nENTRYPOINT ["/nats-server"]\n'
        (folder / "Dockerfile").write_text(recipe)
        output("docker", "build", "-t", name, folder)
    return name


@pytest.mark.nats
@pytest.mark.slow
def test_200_jobs_on_the_compose_file_survive_every_fault(ghost, models, server_image, tmp_path):
    jobs, samples, budget = 200, 3, 3000
    gate = Gate(None)

    def number(call):
        return int(re.search(r"Job (\d+)", asked(call))[1])

    def script(call):
        gate(call)
        return vote(number(call))

    model = models(script, host=host_address())
    variables = {
        "GHOST_IMAGE": server_image,
        "NATS_IMAGE": nats_image(tmp_path / "nats"),
        "GHOST_API_KEY": KEY,
        "NATS_TOKEN": "0123-token",
        "GHOST_LISTEN": "127.0.0.1:",
        "GHOST_UPSTREAM_URL": f"http://host.docker.internal:{model.server_port}/v1",
    }

    def workers():
        try:
            return [each["busy"] for each in ghost.status()["cluster"]["workers"]]
        except httpx.TransportError:
            return None

    def advance(processes):
        """Lets some calls through, and returns with every worker in the middle of one."""
        calls = len(model.calls) + 50
        gate.release(100)
        until(lambda: len(model.calls) >= calls and workers() == [8] * processes, 60)

    with Compose(tmp_path, "compose.cluster.yaml", **variables) as compose:
        for name in ["coordinator", "worker"]:
            with (compose.folder / f"config/{name}.toml").open("a") as config:
                config.write('lost_after = "4s"\n' + table("[sandbox]", enabled=False))
                config.write(table("[memory]", embedder="none"))
                url = variables["GHOST_UPSTREAM_URL"]
                config.write(table("[[nodes]]", url=url, pool="swarm", max_output_tokens=100))
        compose("up", "-d", "--no-build", "--scale", "worker=3")
        (killed, cut_off, _), (nats,) = compose.containers("worker"), compose.containers("nats")
        (server,) = compose.containers("ghostswarm")
        networks = "{{range $name, $_ := .NetworkSettings.Networks}}{{$name}}{{end}}"
        network = output("docker", "inspect", "-f", networks, cut_off)
        ghost.connect(compose.url("ghostswarm"))
        until(lambda: workers() == [0, 0, 0], 60)
        fields = {"samples": samples, "stop": "never", "budget": {"tokens": budget}}
        ids = [ghost.job(task=f"Job {n}", **fields)["id"] for n in range(jobs)]

        advance(3)
        output("docker", "kill", killed)
        advance(2)
        output("docker", "network", "disconnect", network, cut_off)
        advance(1)
        output("docker", "network", "connect", network, cut_off)
        advance(2)
        output("docker", "restart", "-t", "0", nats)
        advance(2)
        assert ghost.status()["runs"]["unfinished"] > 0
        output("docker", "kill", server)
        output("docker", "start", server)
        ghost.connect(compose.url("ghostswarm"))
        gate.release()
        until(lambda: workers() and ghost.status()["runs"]["unfinished"] == 0, 120)

        runs = [ghost.get(f"/api/runs/{id}") for id in ids]
        made = collections.Counter(map(number, model.calls))
        for n, run in enumerate(runs):
            assert run["votes"] == [{"answer": str(n), "count": samples}], run
            assert made[n] <= run["usage"]["calls"] and run["usage"]["total_tokens"] <= budget
        charged = sum(run["usage"]["calls"] for run in runs)
        # Each fault costs at most the calls that were in flight.
        assert jobs * samples < charged <= jobs * samples + 8 + 8 + 16 + 16
        assert ghost.get("/api/usage")["total"]["calls"] == charged
