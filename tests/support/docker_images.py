"""Builds the server's image from the binary under test, and runs the Compose files."""

import functools
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from harness import BINARY, IMAGE, ROOT, skip_or_fail

SERVER_IMAGE = "ghostswarm-test-server"
BUILD_BASE = "ghostswarm-test-build:1"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
SOCKET = Path("/var/run/docker.sock")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def has_image(name):
    return subprocess.run(["docker", "image", "inspect", name], capture_output=True).returncode == 0


def require_engine():
    if not shutil.which("docker") or not has_image(IMAGE):
        skip_or_fail("there is no Docker engine with the test image; run scripts/sandbox-image")


def build_server_image():
    """Returns the image's name. Both bases are the sandbox's test image, so nothing is pulled."""
    binary, dockerfile = Path(BINARY).resolve(), ROOT / "deploy/Dockerfile"
    # Each checkout has its own repository, which holds only the image of its newest binary.
    repository = f"{SERVER_IMAGE}-{uuid.uuid5(uuid.NAMESPACE_URL, str(binary)).hex[:8]}"
    name = f"{repository}:{binary.stat().st_mtime_ns}-{dockerfile.stat().st_mtime_ns}"
    if has_image(name):
        return name
    for stale in output("docker", "images", "-q", "--filter", f"label=of={repository}").split():
        subprocess.run(["docker", "rmi", "-f", stale], capture_output=True)
    with tempfile.TemporaryDirectory() as folder:
        context = Path(folder)
        if not has_image(BUILD_BASE):
            shutil.copy(CERTIFICATES, context)
            recipe = f"FROM {IMAGE}\nCOPY ca-certificates.crt {CERTIFICATES}\n"
            (context / "Dockerfile").write_text(recipe)
            output("docker", "build", "-t", BUILD_BASE, folder)
        shutil.copy(ROOT / ".dockerignore", context)
        output("strip", "-o", context / "ghostswarm", binary)
        given = {"BUILD_BASE": BUILD_BASE, "RUNTIME_BASE": IMAGE, "BINARY": "ghostswarm"}
        build = ["docker", "build", "-f", dockerfile, "--label", f"of={repository}"]
        build += [f"--build-arg={argument}={value}" for argument, value in given.items()]
        # The first stage is labelled too, so that its layers do not pile up.
        output(*build, "--target", "build", folder)
        output(*build, "-t", name, folder)
    return name


@functools.cache
def compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            if subprocess.run([*command, "version"], capture_output=True).returncode == 0:
                return command
    return skip_or_fail("there is no Docker Compose")


class Compose:
    """A Compose project in a copy of deploy/, whose `config` folder a test may change.

    As a context manager it removes the project's containers, networks and volumes at the end.
    """

    def __init__(self, folder, file, **variables):
        self.folder = Path(shutil.copytree(ROOT / "deploy", folder / "deploy"))
        self.command = [*compose_command(), "-p", f"ghost{uuid.uuid4().hex[:10]}", "-f", file]
        self.env = {name: value for name, value in os.environ.items() if "GHOST_" not in name}
        self.env |= {"DOCKER_GID": str(SOCKET.stat().st_gid if SOCKET.exists() else 0)} | variables

    def __call__(self, *arguments):
        return output(*self.command, *arguments, cwd=self.folder, env=self.env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self("down", "--volumes", "--timeout", "10")

    def containers(self, service):
        return self("ps", "-q", service).split()

    def url(self, service, port=8000):
        return "http://" + output("docker", "port", self.containers(service)[0], str(port))


def host_address():
    """Returns the address of this machine that containers reach as `host.docker.internal`."""
    gateway = "{{(index .IPAM.Config 0).Gateway}}"
    return output("docker", "network", "inspect", "bridge", "--format", gateway)
