"""The files in deploy/, on real Docker."""

import json
import re
import shutil
import subprocess

from harness import BINARY, IMAGE, KEY, ROOT, error_of, lacking, results, table, until
from images import Compose, host_address, output, server_image
from scripted import by_turn, calling, say


def test_the_compose_file_serves_runs_code_and_keeps_its_data(ghost, models, tmp_path):
    image = server_image()
    code = {"language": "bash", "code": "id -u; ls /var/run/docker.sock; echo 42 > out.txt"}
    model = models(by_turn(calling(("execute_code", code)), say("Done")), host=host_address())
    variables = {
        "GHOST_IMAGE": image,
        "GHOST_API_KEY": KEY,
        "GHOST_LISTEN": "127.0.0.1:",
        "GHOST_UPSTREAM_URL": f"http://host.docker.internal:{model.server_port}/v1",
    }
    with Compose(tmp_path, "compose.yaml", **variables) as compose:
        with (compose.folder / "config/server.toml").open("a") as config:
            config.write(table("[sandbox]", image=IMAGE, warm=0))
            config.write(table("[memory]", embedder="none"))

        def start(*flags):
            compose("up", "-d", "--no-build", *flags)
            (container,) = compose.containers("ghostswarm")
            check = output("docker", "inspect", "-f", "{{json .Config.Healthcheck.Test}}", image)
            check = [container, *json.loads(check)[1:]]
            until(lambda: subprocess.run(["docker", "exec", *check]).returncode == 0)
            assert subprocess.run(["docker", "exec", "-e", "GHOST_PORT=1", *check]).returncode
            ghost.connect(compose.url("ghostswarm"))
            return container

        container = start()
        assert output("docker", "exec", container, "id", "-u") == "10001"
        assert ghost.answer("Write the answer to a file") == "Done"
        (result,) = results(model.calls[-1])
        assert "65534" in result and "No such file" in result

        start("--force-recreate")
        assert ghost.http.get("/api/files/out.txt").text == "42\n"
        assert [run["status"] for run in ghost.get("/api/runs", kind="chat")["data"]] == ["done"]


def test_the_household_file_gives_each_user_of_open_webui_their_own_memory(ghost, model, tmp_path):
    keys = {"GHOST_API_KEY": KEY, "WEBUI_GHOST_KEY": "webui-secret"}
    resolved = Compose(tmp_path, "compose.ollama.yaml", **keys)("config")
    settings = dict(re.findall(r"^ +([A-Z_]+): ['\"]?(.*?)['\"]?$", resolved, re.MULTILINE))
    assert settings["ENABLE_FORWARD_USER_INFO_HEADERS"] == "true"
    assert settings["GHOST_CONFIG"] == "/etc/ghostswarm/family.toml"

    ghost.env["WEBUI_GHOST_KEY"] = settings["WEBUI_GHOST_KEY"]
    flags = ("--api-key", KEY, "--upstream-url", model.url)
    ghost.serve((ROOT / "deploy/config/family.toml").read_text(), flags=flags)
    webui = {"Authorization": f"Bearer {settings['OPENAI_API_KEY']}"}
    refusal = error_of(ghost.chat(headers=webui), 400)
    assert "ENABLE_FORWARD_USER_INFO_HEADERS" in refusal["message"]
    assert ghost.answer(headers=webui | {"X-OpenWebUI-User-Id": "ann"}) == "Hi"


def test_systemd_accepts_the_unit_and_rates_it_as_confined(tmp_path):
    if not shutil.which("systemd-analyze"):
        lacking("there is no systemd-analyze")
    unit = tmp_path / "ghostswarm.service"
    text = (ROOT / "deploy" / unit.name).read_text()
    # `verify` looks for the programs that a unit runs.
    text = text.replace("/usr/local/bin/ghostswarm", shutil.which(BINARY))
    unit.write_text(text.replace("/bin/kill", shutil.which("true")))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr, verified.stderr
    rating = output("systemd-analyze", "security", "--offline=true", unit)
    assert float(re.search(r"level for \S+: ([\d.]+)", rating)[1]) <= 2.0, rating
