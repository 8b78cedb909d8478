"""Keys, config, logs and the API's own description."""

import json
import re

import httpx
import jsonschema
import pytest
from harness import KEY, ROOT, as_key, error_of, key, node, table
from scripted import HANG, Response, refuse


def test_every_documented_route_exists_and_needs_a_key(ghost, model):
    ghost.serve(node(model))
    text = httpx.get(f"{ghost.url}/openapi.json").text
    spec = json.loads(text)
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', text)) <= set(
        spec["components"]["schemas"]
    )
    files = [
        path
        for path in (ROOT / "crates/server/src/http").rglob("*.rs")
        if path.name != "openapi.rs"
    ]
    source = "".join(path.read_text() for path in files)
    routed = re.findall(r'resource\("([^"]+)"\)', source)
    assert set(spec["paths"]) == {re.sub(r":\.[*+]", "", route) for route in routed}
    for path, operations in spec["paths"].items():
        for method in operations:
            for headers in [{}, {"X-Ghost-Key": "wrong-secret"}]:
                response = httpx.request(method, ghost.url + path, headers=headers, verify=False)
                # A link's own signature takes the place of a key.
                keyless = {"/health": 200, "/links/{token}/{name}": 404}
                assert response.status_code == keyless.get(path, 401), path
                assert "wrong-secret" not in response.text


def test_a_run_matches_its_documented_schema_in_every_state(ghost, model):
    ghost.serve(node(model))
    ghost.answer(), ghost.job(wait=True)
    model.script = refuse(400, "no")
    ghost.chat()
    model.script = Response([HANG])
    ghost.job()
    runs, spec = ghost.get("/api/runs"), ghost.get("/openapi.json")
    assert spec["info"]["title"] == "ghostswarm"
    assert {"done", "failed"} < {run["status"] for run in runs["data"]}
    jsonschema.validate(runs, spec | {"$ref": "#/components/schemas/List_Run"})
    for run in runs["data"]:
        if run["status"] == "done":
            jsonschema.validate(run, spec | {"$ref": "#/components/schemas/Output"})


def test_the_docs_page_needs_no_other_host(ghost, model):
    ghost.serve(node(model))
    page = httpx.get(f"{ghost.url}/docs", follow_redirects=True)
    links = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert len(links) > 2
    for link in links:
        assert link.startswith(("./", "index")) and httpx.get(page.url.join(link)).is_success


def test_a_first_start_makes_a_private_key_that_lasts_and_is_never_shown(ghost, model):
    ghost.serve(node(model), flags=["--log-level", "debug"])
    file = ghost.home / "admin.key"
    made = file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600 and len(made) > 40
    ghost.stop()
    ghost.serve(node(model), key("alice"), flags=[])
    assert ghost.answer(headers={"X-Ghost-Key": made}) == "Hi"
    assert made not in ghost.log


def test_a_key_sees_only_its_own_runs_and_an_admin_sees_all(ghost, model):
    ghost.serve(node(model), key("a"), key("b"))
    ids = [ghost.job(as_key("a"), wait=True, user=user)["id"] for user in ["x", "y", "x"]]
    for suffix in ["", "/events", "/messages", ".w0000"]:
        error_of(ghost.http.get(f"/api/runs/{ids[0]}{suffix}", headers=as_key("b")), 404)
    error_of(ghost.http.post(f"/api/runs/{ids[0]}/cancel", headers=as_key("b")), 404)
    error_of(ghost.http.get("/api/usage?key=a", headers=as_key("b")), 404)
    assert ghost.get("/api/runs", as_key("b"), parent=ids[0])["data"] == []
    assert ghost.get("/api/runs", as_key("b"))["data"] == []
    assert len(ghost.get("/api/runs", as_key("a"), user="x")["data"]) == 2
    first = ghost.get("/api/runs", limit=2)
    rest = ghost.get("/api/runs", cursor=first["next"])
    assert [run["id"] for run in first["data"] + rest["data"]] == ids[::-1] and rest["next"] is None


def test_a_rate_limit_binds_only_its_key(ghost, model):
    ghost.serve(node(model), key("a", requests_per_minute=2))
    *allowed, refused = (ghost.chat(headers=as_key("a")) for _ in range(3))
    assert all(response.is_success for response in [*allowed, ghost.chat()])
    assert error_of(refused, 429) and 1 <= int(refused.headers["Retry-After"]) <= 60


def test_cors_is_off_unless_configured(ghost, model):
    def allowed(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return httpx.options(f"{ghost.url}/api/chat", headers=headers).headers.get(
            "Access-Control-Allow-Origin"
        )

    ghost.serve(node(model))
    assert allowed("https://app.example") is None
    ghost.stop()
    ghost.serve(node(model), table("[server]", cors_origins=["https://app.example/"]))
    assert [allowed(f"https://{host}.example") for host in ["app", "other"]] == [
        "https://app.example",
        None,
    ]


def test_saving_changes_keys_and_a_bad_or_missing_file_changes_nothing(ghost, model):
    ghost.serve(node(model), key("old"))
    ghost.reconfigure(node(model), key("new"))
    error_of(ghost.chat(headers=as_key("old")), 401)

    ghost.reconfigure("[swarm]\nworkrs = 3")
    assert re.search(r"ghostswarm.toml:2: .*`workers`", ghost.status()["config_error"])
    assert ghost.answer(headers=as_key("new")) == "Hi"
    at_start = ghost.run("serve")
    assert at_start.returncode == 2 and "ghostswarm.toml:2:" in at_start.stderr

    ghost.reconfigure(node(model))
    assert ghost.status()["config_error"] is None


def test_json_logs_carry_the_runs_id_and_no_prompt(ghost, model):
    model.script = refuse(400, "cannot parse: my private question")
    ghost.serve(node(model), flags=["--api-key", KEY, "--log-format", "json"])
    run_id = ghost.chat("my private question").headers["X-Ghost-Run"]
    lines = [json.loads(line) for line in ghost.log.splitlines()]
    about_run = [line["message"] for line in lines if run_id in str(line)]
    assert about_run == ["a model call failed", "run ended"]
    assert "private" not in ghost.log and KEY not in ghost.log


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config").glob("*.toml")), ids=lambda path: path.name
)
def test_each_example_config_loads(ghost, path):
    for name in re.findall(r'key_env = "(\w+)"', path.read_text()):
        ghost.env[name] = f"{name}-value"
    ghost.serve(flags=["--config", str(path), "--api-key", KEY])
    assert len(ghost.status()["nodes"]) == len(re.findall(r"^\[\[nodes]]", path.read_text(), re.M))
