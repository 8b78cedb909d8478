"""The files in deploy/, on real Docker."""

import json
import re
import shutil
import socket
import ssl
import subprocess

import httpx
import pytest
from docker_images import Compose, host_address, output
from harness import (
    BINARY,
    IMAGE,
    KEY,
    ROOT,
    error_of,
    node,
    program,
    results,
    skip_or_fail,
    table,
    until,
    user,
)
from ports import reserve_port
from scripted import HANG, Response, by_turn, calling, delta, say


@pytest.mark.slow
def test_the_compose_file_serves_runs_code_and_is_restored_from_a_backup(
    ghost, models, server_image, tmp_path
):
    code = {"language": "bash", "code": "id -u; ls /var/run/docker.sock; echo 42 > out.txt"}
    model = models(by_turn(calling(("execute_code", code)), say("Done")), host=host_address())
    variables = {
        "GHOST_IMAGE": server_image,
        "GHOST_API_KEY": KEY,
        "GHOST_LISTEN": "127.0.0.1:",
        "GHOST_UPSTREAM_URL": f"http://host.docker.internal:{model.server_port}/v1",
    }
    with Compose(tmp_path, "compose.yaml", **variables) as compose:
        with (compose.folder / "config/server.toml").open("a") as config:
            config.write(table("[sandbox]", image=IMAGE, warm=0))
            config.write(table("[memory]", embedder="none"))

        def start():
            compose("up", "-d", "--no-build")
            (container,) = compose.containers("ghostswarm")
            check = output(
                "docker", "inspect", "-f", "{{json .Config.Healthcheck.Test}}", server_image
            )
            check = [container, *json.loads(check)[1:]]
            until(lambda: subprocess.run(["docker", "exec", *check]).returncode == 0)
            assert subprocess.run(["docker", "exec", "-e", "GHOST_PORT=1", *check]).returncode
            ghost.connect(compose.url("ghostswarm"))
            return container

        container = start()
        assert output("docker", "exec", container, "id", "-u") == "10001"
        assert ghost.answer("Write the answer to a file", user="ann") == "Done"
        (result,) = results(model.calls[-1])
        assert "65534" in result and "No such file" in result

        def piped(command, **options):
            command = [*compose.command, *command.split()]
            where = {"cwd": compose.folder, "env": compose.env}
            return subprocess.check_output(command, **where, **options)

        backup = piped("exec -T ghostswarm ghostswarm backup -")
        compose("down", "--volumes")
        piped("run --rm -T ghostswarm restore -", input=backup)
        start()
        assert ghost.http.get("/api/files/out.txt?user=ann").text == "42\n"
        assert [run["status"] for run in ghost.get("/api/runs", kind="chat")["data"]] == ["done"]


@pytest.mark.docker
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


@pytest.mark.slow
def test_systemd_accepts_the_unit_and_rates_it_as_confined(tmp_path):
    if not shutil.which("systemd-analyze"):
        skip_or_fail("there is no systemd-analyze")
    unit = tmp_path / "ghostswarm.service"
    text = (ROOT / "deploy" / unit.name).read_text()
    # `verify` looks for the programs that a unit runs.
    text = text.replace("/usr/local/bin/ghostswarm", shutil.which(BINARY))
    unit.write_text(text.replace("/bin/kill", shutil.which("true")))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr, verified.stderr
    rating = output("systemd-analyze", "security", "--offline=true", unit)
    assert float(re.search(r"level for \S+: ([\d.]+)", rating)[1]) <= 2.0, rating


@pytest.mark.slow
def test_nginx_adds_tls_passes_streams_and_keeps_each_user_on_one_server(
    ghost, other_ghost, model, tmp_path
):
    nginx, port = program("nginx"), reserve_port()
    other_ghost.home.mkdir()
    servers = [each.serve(node(model)) for each in (ghost, other_ghost)]
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
    output("openssl", *request.split(), *files.split(), cwd=tmp_path)
    site = (ROOT / "deploy/nginx.conf").read_text().replace("/etc/ssl/ghostswarm", str(tmp_path))
    line = re.search(r"server 127.0.0.1:8000 .*", site)[0]
    lines = "".join(line.replace("127.0.0.1:8000", each.url[7:]) for each in servers)
    site = site.replace(line, lines).replace("listen 443", f"listen 127.0.0.1:{port}")
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    own = "".join(f"{kind}_temp_path temp;" for kind in kinds)
    whole = f"daemon off; pid nginx.pid; events {{}} http {{ access_log off; {own} {site} }}"
    (tmp_path / "nginx.conf").write_text(whole)

    def is_listening():
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", port)) == 0

    def chat(name, **fields):
        body, headers = {"messages": user("Hi")} | fields, {"X-Ghost-User": name}
        return client.stream("POST", "/v1/chat/completions", json=body, headers=headers)

    def status_of(name):
        with chat(name) as response:
            return response.status_code

    trusted = ssl.create_default_context(cafile=tmp_path / "fullchain.pem")
    options = {"verify": trusted, "trust_env": False, "headers": {"X-Ghost-Key": KEY}}
    client = httpx.Client(base_url=f"https://127.0.0.1:{port}", timeout=30, **options)
    proxy = subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
    try:
        until(is_listening)
        names = [f"user {number}" for number in range(24)]
        assert {status_of(name) for name in names * 2} == {200}
        here, there = (
            {run["user"] for run in each.get("/api/runs", limit=100)["data"]} for each in servers
        )
        assert here and there and sorted([*here, *there]) == sorted(names)
        other_ghost.stop()
        assert {status_of(name) for name in there} == {502}, "not moved to a server without them"

        model.script = Response([delta(content="The first words"), HANG])
        with chat(min(here), stream=True) as response:
            assert any("The first words" in line for line in response.iter_lines())
        until(lambda: model.hangups == 1)
    finally:
        proxy.terminate()
        proxy.wait()
