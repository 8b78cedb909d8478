import hashlib
import os
import shutil
import subprocess

import pytest
from collector import Collector
from harness import IMAGE, Ghost, lacking
from local_cluster import Cluster
from scripted import Model, say

pytest_plugins = ["browser", "slack_app"]


@pytest.fixture
def ghost(tmp_path):
    ghost = Ghost(tmp_path)
    yield ghost
    if ghost.process:
        if ghost.process.poll() is None:
            assert ghost.stop() == 0
        assert "panicked" not in ghost.log


@pytest.fixture
def personal(ghost):
    """Makes the test's requests personal, as the command line's are, for a story of one person."""
    ghost.headers["X-Ghost-Personal"] = "true"


@pytest.fixture
def heir(tmp_path):
    """A second data folder, which does not exist yet."""
    (tmp_path / "heir").mkdir()
    heir = Ghost(tmp_path / "heir")
    heir.home.rmdir()
    yield heir
    if heir.process and heir.process.poll() is None:
        assert heir.stop() == 0


@pytest.fixture
def models():
    made = []

    def make(script=None, **options):
        made.append(Model(script or say("Hi"), **options))
        return made[-1]

    yield make
    for model in made:
        model.die()


@pytest.fixture
def model(models):
    return models()


@pytest.fixture
def collector():
    collector = Collector()
    yield collector
    collector.close()


@pytest.fixture
def docker(ghost):
    """Lets `ghost` reach the real engine. Gives a function that lists its containers."""
    inspect = ["docker", "image", "inspect", IMAGE]
    if not shutil.which("docker") or subprocess.run(inspect, capture_output=True).returncode:
        lacking("there is no Docker engine with the test image; run scripts/sandbox-image")
    ghost.env = {name: value for name, value in ghost.env.items() if name != "DOCKER_HOST"}
    ghost.env |= {name: os.environ[name] for name in ["DOCKER_HOST"] if name in os.environ}

    def containers(of=ghost):
        folder = (of.home / "instance.id").read_bytes() + bytes(of.home.resolve())
        label = '{{.Label "ghostswarm.instance"}} {{.ID}}'
        lines = subprocess.check_output(["docker", "ps", "-a", "--format", label], text=True)
        ours = hashlib.sha256(folder).hexdigest()[:16]
        return {line for line in lines.splitlines() if line.startswith(ours)}

    return containers


@pytest.fixture
def cluster(ghost, tmp_path):
    """A running NATS, to which a test adds `ghost` as the server, and workers."""
    cluster = Cluster(ghost, tmp_path)
    cluster.nats.start()
    yield cluster
    cluster.close()
