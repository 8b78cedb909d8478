"""Who may join a cluster, and what an operator is told when one cannot."""

import json
import shutil
import subprocess

from harness import node, skip_or_fail, table, until
from scripted import vote


def nats_check(ghost):
    checks = json.loads(ghost.run("doctor", "--json").stdout)["checks"]
    [finding] = [check for check in checks if check["check"] == "NATS"]
    return finding["status"], finding["message"]


def test_a_worker_needs_a_cluster_config_and_opens_no_port_by_default(ghost, cluster, model):
    for tables, advice in [
        ([node(model)], "needs `[cluster]`"),
        ([cluster.table(), table("[swarm]", workers=0)], "`swarm.workers` above 0"),
    ]:
        ghost.configure(*tables)
        refused = ghost.run("worker")
        assert refused.returncode == 2 and advice in refused.stderr

    del ghost.env["GHOST_PORT"]
    worker = cluster.start(node(model))
    assert worker.url is None
    until(lambda: "no server answers" in worker.log)
    assert nats_check(worker)[0] == "warning"


def test_a_command_without_a_server_works_under_a_coordinators_config(ghost, cluster, model):
    model.script = vote(42)
    ghost.configure(node(model), table("[swarm]", workers=0), cluster.table())
    assert "42" in ghost.run("ask", "--swarm", "vote", "6 * 7?").stdout


def test_each_side_refuses_a_protocol_that_it_does_not_know(ghost, cluster, model):
    future = {"protocol": 99, "body": {"hello": {"name": "new", "workers": 4}}}
    server = cluster.nats.client().subscribe("ghostswarm.next.server")
    worker = cluster.start(node(model), name="next")
    words, _ = server.next()
    server.publish(words[3], future)
    until(lambda: "it speaks protocol 99, and this ghostswarm speaks 4" in worker.log)
    assert worker.health().status_code == 503

    cluster.serve(model)
    cluster.join(node(model))
    newer = cluster.nats.client().subscribe("inbox")
    newer.publish("ghostswarm.default.server", future, "inbox")
    assert json.loads(newer.next()[1]) == {"protocol": 4, "body": "unreadable"}
    assert ghost.status()["workers"]["remote"] == 2


def test_servers_share_a_nats_only_under_different_names(ghost, cluster, model, models):
    cluster.serve(model)
    cluster.join(node(models(vote("ours"))))
    other, tables = cluster.new_worker(), (node(model), table("[swarm]", workers=0))
    other.serve(*tables, cluster.table())
    until(lambda: "another server has this `cluster.name`" in str(other.status()["cluster"]))
    assert ghost.job(wait=True)["answer"] == "ours"

    other.stop()
    other.serve(*tables, cluster.table(name="other"))
    cluster.start(node(models(vote("theirs"))), name="other")
    assert other.job(wait=True)["answer"] == "theirs"
    assert ghost.job(wait=True)["answer"] == "ours" and len(cluster.known_workers()) == 1


def certificates(folder):
    """Makes a CA and one certificate for 127.0.0.1, which both client and server use."""
    if not shutil.which("openssl"):
        skip_or_fail("there is no openssl")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    for command in [
        f"{new} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=end -keyout end.key -out end.pem -CA ca.pem -CAkey ca.key {leaf}",
    ]:
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return [str(folder / name) for name in ["ca.pem", "end.pem", "end.key"]]


def test_a_password_and_mutual_tls_come_from_the_config(ghost, cluster, model, tmp_path):
    model.script = vote(42)
    ca, certificate, key = certificates(tmp_path)
    tls = ["--tlsverify", "--tlscacert", ca, "--tlscert", certificate, "--tlskey", key]
    cluster.nats.stop()
    cluster.nats.start("--user", "ghost", "--pass", "right-word", *tls)
    ghost.env["NATS_PASSWORD"] = "right-word"
    files = {"ca_file": ca, "cert_file": certificate, "key_file": key}
    right = files | {"user": "ghost", "password_env": "NATS_PASSWORD"}
    cluster.serve(model, **right)
    worker = cluster.join(node(model), **right)
    assert ghost.job(wait=True)["answer"] == "42"
    status, message = nats_check(worker)
    assert status == "ok" and "2 remote workers" in message

    for wrong, advice, cause in [
        (files | {"user": "ghost", "password": "wrong-word"}, "the credentials", "authorization"),
        ({"user": "ghost", "password": "right-word"}, "for TLS", "certificate"),
    ]:
        worker = cluster.start(node(model), **wrong)
        until(lambda worker=worker, advice=advice: advice in worker.log)
        status, message = nats_check(worker)
        assert status == "failed" and cause in message and "-word" not in message + worker.log


def test_a_credentials_file_that_is_not_one_is_refused_at_start(ghost, cluster, model):
    (ghost.home / "user.creds").write_text("not a credentials file")
    ghost.configure(node(model), cluster.table(credentials_file="user.creds"))
    for command in ["serve", "worker"]:
        refused = ghost.run(command)
        assert refused.returncode == 2 and "`cluster.credentials_file`" in refused.stderr


def test_a_nats_without_jetstream_is_named_as_the_cause(ghost, cluster, model):
    cluster.nats.stop()
    cluster.nats.start(jetstream=False)
    cluster.serve(model)
    until(lambda: "needs JetStream" in ghost.status()["cluster"]["error"])
    status, message = nats_check(ghost)
    assert status == "failed" and "needs JetStream" in message


def test_the_documented_permissions_are_enough_for_a_nats_user(ghost, cluster, model, tmp_path):
    rights = ["ghostswarm.default.>", "_INBOX.>", "$JS.API.>", "$JS.ACK.>"]
    rights.append("$O.ghostswarm_default.>")
    user = {"user": "a", "password": "b"}
    allowed = user | {"permissions": {"publish": rights, "subscribe": rights}}
    (file := tmp_path / "nats.conf").write_text(f"authorization {json.dumps({'users': [allowed]})}")
    cluster.nats.stop(), cluster.nats.start("-c", file)
    model.script = vote(1)
    cluster.serve(model, **user), cluster.join(node(model), **user)
    job = ghost.job(samples=1, tools=["read_file"], files={"big": "x" * 500_000}, wait=True)
    assert job["status"] == "done" and "Violation" not in ghost.log


def test_a_worker_leaves_others_files_in_its_data_folder_alone(ghost, cluster, model):
    worker = cluster.new_worker()
    files = [worker.home / name for name in ["workers/email/main.py", "commands/deploy.sh"]]
    for file in files:
        file.parent.mkdir(parents=True), file.write_text("mine")
    worker.start(node(model), cluster.table(), table("[sandbox]", enabled=False))
    assert [file.read_text() for file in files] == ["mine", "mine"]
