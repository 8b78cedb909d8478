"""Commands must print no key or password, because their output often ends up in a log."""

import re

import httpx
import pytest
from harness import error_of, node, table, until
from ports import reserve_port
from scripted import refuse

SECRET = "hunter2-0123456789"


@pytest.mark.parametrize("flags", [[], ["--json"], ["--api-key", SECRET]])
def test_the_log_of_a_server_holds_no_key_and_its_link_works_once(ghost, model, flags):
    ghost.configure(node(model))
    with ghost.log_file.open("w") as log:
        ghost.process = ghost.spawn("serve", "--log-level=debug", *flags, stdout=log, stderr=log)
    url, code = until(
        lambda: re.search(r"(http://\S+?)/#code=(\w+)", ghost.log.split('"page"')[-1])
    ).groups()
    with httpx.Client(base_url=url, trust_env=False) as http:

        def opens(key):
            return http.get("/api/status", headers={"X-Ghost-Key": key}).is_success

        assert not any(map(opens, re.findall(r"[\w-]{8,}", ghost.log)))
        error_of(http.post("/api/sign-in", json={"code": "0" * 32}), 401)
        key = http.post("/api/sign-in", json={"code": code}).json()["key"]
        assert opens(key) and key != SECRET and key not in ghost.log
        assert (
            error_of(http.post("/api/sign-in", json={"code": code}), 401)["code"] == "invalid_code"
        )


@pytest.mark.slow
def test_no_command_prints_the_credentials_in_a_url(ghost, model):
    closed = f"ann:{SECRET}@127.0.0.1:{reserve_port()}"
    model.script = refuse(401, f"no access to /v1/chat/completions?key={SECRET} for {SECRET}")
    ghost.env["DOCKER_HOST"] = f"tcp://{closed}"
    ghost.configure(
        table("[[nodes]]", url=f"{model.url}?key={SECRET}"),
        table("[[nodes]]", url=f"http://{closed}/v1", pool="swarm"),
        table("[[mcp_servers]]", name="a", url=f"http://{closed}/mcp?token={SECRET}"),
        table("[traces]", url=f"http://{closed}"),
    )
    for command in [
        ["doctor"],
        ["doctor", "--json"],
        ["ask", "Hi", "--log-level=debug"],
        ["ask", "Hi", "--json"],
        ["ask", "Hi", "--api-key", SECRET, "--url", f"http://{closed}"],
        ["ask", "Hi", "--upstream-url", model.url.replace("//", f"//ann:{SECRET}@")],
    ]:
        done = ghost.run(*command)
        assert done.returncode == 1 and SECRET not in done.stdout + done.stderr, command
