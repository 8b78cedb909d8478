# A server that only coordinates, NATS, and any number of workers. docs/guides/cluster.md explains it.
# In this folder:
#
#   export GHOST_API_KEY=$(openssl rand -hex 24) NATS_TOKEN=$(openssl rand -hex 24)
#   export DOCKER_GID=$(stat -c %g /var/run/docker.sock)
#   export GHOST_UPSTREAM_URL=http://host.docker.internal:11434/v1
#   docker compose -f compose.cluster.yaml up -d --scale worker=3

x-hardened: &hardened
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-environment: &environment
  NATS_TOKEN: ${NATS_TOKEN:?set it to a secret for NATS}
  GHOST_UPSTREAM_URL: ${GHOST_UPSTREAM_URL:?set it to your model server}
  GHOST_UPSTREAM_KEY: ${GHOST_UPSTREAM_KEY:-}
  GHOST_MODEL: ${GHOST_MODEL:-}

services:
  nats:
    <<: *hardened
    image: ${NATS_IMAGE:-nats:2}
    user: "10001"
    # No data in NATS has to survive a restart, so its store is on a tmpfs.
    command: [--jetstream, --store_dir=/tmp, "--auth=${NATS_TOKEN}"]

  ghostswarm:
    extends:
      file: compose.yaml
      service: ghostswarm
    environment:
      <<: *environment
      GHOST_CONFIG: /etc/ghostswarm/coordinator.toml

  worker:
    <<: *hardened
    # Workers use the image that the service `ghostswarm` builds.
    image: ${GHOST_IMAGE:-ghostswarm}
    pull_policy: never
    command: [worker]
    environment:
      <<: *environment
      GHOST_CONFIG: /etc/ghostswarm/worker.toml
    extra_hosts:
      - host.docker.internal:host-gateway
    volumes:
      - ./config:/etc/ghostswarm:ro
      # Access to this socket is root access to the host. To turn off code execution, delete this
      # mount and `group_add`, and set `sandbox.enabled = false`.
      - /var/run/docker.sock:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?set it to the number of the group that owns /var/run/docker.sock}
    # This must exceed `cluster.drain`, and leave time to remove the sandbox's containers.
    stop_grace_period: 45s

volumes:
  data:
  cache:
