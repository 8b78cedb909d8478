# One server, with the sandbox. docs/guides/deploy.md explains it. In this folder:
#
#   export GHOST_API_KEY=$(openssl rand -hex 24) DOCKER_GID=$(stat -c %g /var/run/docker.sock)
#   GHOST_UPSTREAM_URL=http://host.docker.internal:11434/v1 docker compose up -d

services:
  ghostswarm:
    image: ${GHOST_IMAGE:-ghostswarm}
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    environment:
      GHOST_API_KEY: ${GHOST_API_KEY:?set it to the admin key that you want}
      GHOST_CONFIG: /etc/ghostswarm/server.toml
      GHOST_UPSTREAM_URL: ${GHOST_UPSTREAM_URL:-}
      GHOST_UPSTREAM_KEY: ${GHOST_UPSTREAM_KEY:-}
      GHOST_MODEL: ${GHOST_MODEL:-}
    ports:
      - ${GHOST_LISTEN:-127.0.0.1:8000}:8000
    extra_hosts:
      - host.docker.internal:host-gateway
    volumes:
      - data:/data
      - cache:/cache
      - ./config:/etc/ghostswarm:ro
      # Access to this socket is root access to the host. To turn off code execution, delete this
      # mount and `group_add`, and set `sandbox.enabled = false`.
      - /var/run/docker.sock:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?set it to the number of the group that owns /var/run/docker.sock}
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # This must exceed `server.drain`, and leave time to remove the sandbox's containers.
    stop_grace_period: 30s

volumes:
  data:
  cache:
