"""The shared fixtures, and the rules that mark tests and spread them over pytest-xdist workers."""

import hashlib
import os
import subprocess

import pytest
from collector import Collector
from docker_images import build_server_image, require_engine
from harness import Ghost
from local_cluster import Cluster
from ports import release_ports
from scripted import Model, say

pytest_plugins = ["browser", "slack_app"]

# A test that uses one of these fixtures, directly or through another fixture, gets the marker.
FIXTURE_MARKERS = {
    "chromium": "browser",
    "cluster": "nats",
    "docker_engine": "docker",
    "server_image": "docker",
}


def xdist_group(item):
    """Returns the name of the group in which the test must run one at a time, if there is one."""
    # Chromium aborts its requests when a network interface appears or disappears, which happens
    # whenever Compose starts or stops a container.
    if {"chromium", "server_image"} & set(item.fixturenames):
        return "network"
    # A real model uses every core, so two at once would only slow down all other tests.
    if item.get_closest_marker("models"):
        return "models"
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Runs before `-m` selects tests, so that the markers added here count."""
    for item in items:
        for fixture in FIXTURE_MARKERS.keys() & item.fixturenames:
            item.add_marker(FIXTURE_MARKERS[fixture])
        if group := xdist_group(item):
            item.add_marker(pytest.mark.xdist_group(group))
    if hasattr(config, "workerinput"):
        # Slow tests start first, so that no worker is left alone with one at the end.
        items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(autouse=True)
def reserved_ports():
    yield
    release_ports()


@pytest.fixture
def ghost(request, tmp_path):
    """The binary with an empty data folder. The test fails if its server panics or stops badly."""
    ghost = Ghost(tmp_path, real_models=bool(request.node.get_closest_marker("models")))
    yield ghost
    if ghost.process:
        if ghost.process.poll() is None:
            assert ghost.stop() == 0
        assert "panicked" not in ghost.log


@pytest.fixture
def personal(ghost):
    """Makes requests that name no user count as one person's, as the command line's do."""
    ghost.headers["X-Ghost-Personal"] = "true"


@pytest.fixture
def other_ghost(tmp_path):
    """The binary with a second data folder, which does not exist yet."""
    (tmp_path / "other").mkdir()
    other_ghost = Ghost(tmp_path / "other")
    other_ghost.home.rmdir()
    yield other_ghost
    if other_ghost.process and other_ghost.process.poll() is None:
        assert other_ghost.stop() == 0


@pytest.fixture
def models():
    """A function that starts a scripted model server. It is unrelated to the marker `models`."""
    started = []

    def start(script=None, **options):
        started.append(Model(script or say("Hi"), **options))
        return started[-1]

    yield start
    for model in started:
        model.close()


@pytest.fixture
def model(models):
    """A scripted model server, which answers "Hi" until the test sets its `script`."""
    return models()


@pytest.fixture
def collector():
    collector = Collector()
    yield collector
    collector.close()


@pytest.fixture(scope="session")
def docker_engine():
    require_engine()


@pytest.fixture
def docker(request, ghost, docker_engine):
    """Lets `ghost` reach the real Docker engine. Returns a function that lists its containers."""
    # `request.getfixturevalue` hides this fixture from the rule that adds markers.
    assert request.node.get_closest_marker("docker"), "this test needs the marker `docker`"
    ghost.env = {name: value for name, value in ghost.env.items() if name != "DOCKER_HOST"}
    ghost.env |= {name: os.environ[name] for name in ["DOCKER_HOST"] if name in os.environ}

    def containers(of=ghost):
        """The label depends on the data folder, so other tests' containers are never listed."""
        folder = (of.home / "instance.id").read_bytes() + bytes(of.home.resolve())
        label = '{{.Label "ghostswarm.instance"}} {{.ID}}'
        lines = subprocess.check_output(["docker", "ps", "-a", "--format", label], text=True)
        ours = hashlib.sha256(folder).hexdigest()[:16]
        return {line for line in lines.splitlines() if line.startswith(ours)}

    return containers


@pytest.fixture(scope="session")
def server_image(docker_engine):
    """The name of a Docker image that holds the binary under test."""
    return build_server_image()


@pytest.fixture
def cluster(ghost, tmp_path):
    """A running NATS server. The test starts `ghost` as the coordinator, and adds workers."""
    cluster = Cluster(ghost, tmp_path)
    cluster.nats.start()
    yield cluster
    cluster.close()
