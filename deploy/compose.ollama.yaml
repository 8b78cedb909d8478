# An assistant for several users: Open WebUI is the server's client, and Ollama runs the model.
# docs/guides/deploy.md explains it. In this folder:
#
#   export GHOST_API_KEY=$(openssl rand -hex 24) WEBUI_GHOST_KEY=$(openssl rand -hex 24)
#   export DOCKER_GID=$(stat -c %g /var/run/docker.sock)
#   docker compose -f compose.ollama.yaml up -d
#   docker compose -f compose.ollama.yaml exec ollama ollama pull qwen3

services:
  ghostswarm:
    extends:
      file: compose.yaml
      service: ghostswarm
    environment:
      GHOST_CONFIG: /etc/ghostswarm/family.toml
      GHOST_UPSTREAM_URL: http://ollama:11434/v1
      GHOST_MODEL: ${GHOST_MODEL:-qwen3}
      WEBUI_GHOST_KEY: ${WEBUI_GHOST_KEY:?set it to a key for Open WebUI, other than the admin key}
    depends_on: [ollama]

  ollama:
    image: ${OLLAMA_IMAGE:-ollama/ollama}
    restart: unless-stopped
    environment:
      # Ollama silently truncates a prompt that exceeds this length, and its default is small.
      OLLAMA_CONTEXT_LENGTH: ${OLLAMA_CONTEXT_LENGTH:-16384}
    volumes:
      - ollama:/root/.ollama

  open-webui:
    image: ${WEBUI_IMAGE:-ghcr.io/open-webui/open-webui:main}
    restart: unless-stopped
    environment:
      OPENAI_API_BASE_URL: http://ghostswarm:8000/v1
      OPENAI_API_KEY: ${WEBUI_GHOST_KEY}
      # Open WebUI then names the user in each request, so each user has separate memory and files.
      ENABLE_FORWARD_USER_INFO_HEADERS: "true"
      # Open WebUI sends tools of its own, so it must ask for the agent's tools for files and code.
      OPENAI_API_CONFIGS: '{"0": {"headers": {"X-Ghost-File-Tools": "true"}}}'
      ENABLE_OLLAMA_API: "false"
    ports:
      - ${WEBUI_LISTEN:-127.0.0.1:3000}:8080
    volumes:
      - open-webui:/app/backend/data
    depends_on:
      ghostswarm:
        condition: service_healthy

volumes:
  data:
  cache:
  ollama:
  open-webui:
